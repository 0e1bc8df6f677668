"""A token bucket, for whatever a pod could otherwise make the agent do without end."""

import math


class RateLimit:
    def __init__(self, per_second: float, burst: int) -> None:
        self._spacing = 1 / per_second
        self._burst = burst
        self._full_at = -math.inf

    def wait(self, now: float) -> float:
        """The seconds until one more may be spent."""
        return max(0, self._full_at - now - (self._burst - 1) * self._spacing)

    def spend(self, now: float) -> None:
        self._full_at = max(self._full_at, now) + self._spacing

    def is_full(self, now: float) -> bool:
        return self._full_at <= now
