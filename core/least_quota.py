"""The search behind `gpufence run --fit`: which quota to try next, given how the others went.

It assumes that a program which succeeds under one quota succeeds under any larger one. The answer
is always a quota that was tried.
"""

import math
from dataclasses import dataclass

from gpufence.core.quantity import MIB

TOLERANCE_PERCENT = 5


@dataclass(slots=True)
class Search:
    too_small: int  # The largest quota that is known to fail.
    largest: int  # The most that there is to give.
    enough: int | None = None  # The least under which it has succeeded.
    peak: int = 0  # In that run.
    successes: int = 0

    def record(self, quota: int, succeeded: bool, peak: int) -> None:
        if succeeded:
            self.enough, self.peak, self.successes = quota, peak, self.successes + 1
        else:
            self.too_small = quota

    def next_quota(self) -> int | None:
        """None once the search is over."""
        if self.enough is None:
            return self.largest if self.too_small < self.largest else None
        if _just_under(self.enough) <= self.too_small:
            return None
        if self.too_small < self.peak <= self.enough:
            # Most programs need just their peak. Two runs show that: one under it, and one at it.
            if _just_under(self.peak) <= self.too_small:
                return self.peak
            if self.successes == 1:
                return _just_under(self.peak)
        # Halve the ratio between the two ends, but descend by no more than half at a time.
        top = self.peak if self.too_small < self.peak < self.enough else self.enough
        middle = max(math.isqrt(self.too_small * top), top // 2)
        return max(middle // MIB * MIB, self.too_small + MIB)


def _just_under(quota: int) -> int:
    """The least whole MiB that is within the tolerance of `quota`, and less than it."""
    return min(-(-quota * 100 // ((100 + TOLERANCE_PERCENT) * MIB)) * MIB, quota - MIB)
