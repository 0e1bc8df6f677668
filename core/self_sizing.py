"""Tells whether a program sizes itself to what it is given, so that its peak is not its need.

One run can only raise the suspicion, since ordinary libraries read the free memory too. It takes
two quotas to settle it.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from gpufence.core.quantity import MIB, humanize
from gpufence.core.usage_days import Day

# A cache that is sized from what the weights left free can be a small part of the peak.
_LEAST_PART_AFTER_LOOK = 0.05
# CUDA's runtime reads the total for every program, so that alone means little.
_LEAST_PART_IN_ONE_GO = 0.5
_LEAST_SIZE = 32 * MIB  # An allocator's first block is no sign, even in a tiny program.
_NOISE = 0.04  # Peaks that differ by less than this part are the same.
_MOST_TRIALS = 8


@dataclass(frozen=True, slots=True)
class Trial:
    """What a program took of each GPU under one quota."""

    quota: int
    peak: int
    usual_peak: float  # That of the median day.
    context: int

    @property
    def part_taken(self) -> float:
        return (self.peak - self.context) / max(1, self.quota - self.context)


def suspicion(days: Sequence[Day]) -> str:
    """What suggests that it does, in words, or nothing."""
    for day in reversed(days):
        seen, allocated = day.evidence, day.gpu_peak - day.context_estimate
        if seen.after_look > max(_LEAST_SIZE, _LEAST_PART_AFTER_LOOK * allocated):
            return f"it read its free memory and then took {humanize(seen.after_look)}"
        if seen.in_one_go > max(_LEAST_SIZE, _LEAST_PART_IN_ONE_GO * allocated):
            return f"it read its total memory and then took {humanize(seen.in_one_go)} in one go"
    return ""


def proof(days: Sequence[Day]) -> tuple[Trial, Trial] | None:
    """A smaller quota and a larger, where it took less of the smaller without being refused."""
    is_suspect = bool(suspicion(days))
    for low, high in combinations(_trials(days)[-_MOST_TRIALS:], 2):
        took_less = low.peak < high.usual_peak * (1 - _NOISE)
        same_part = abs(high.part_taken - low.part_taken) < _NOISE * low.part_taken
        if took_less and (is_suspect or same_part):
            return low, high
    return None


def describe(low: Trial, high: Trial) -> str:
    return (
        f"it sizes itself: it took {humanize(high.peak)} of {humanize(high.quota)}, "
        f"and {humanize(low.peak)} of {humanize(low.quota)}"
    )


def _trials(days: Sequence[Day]) -> list[Trial]:
    """By quota, smallest first. A program that ran into its quota took less for another reason."""
    by_quota: dict[int, list[Day]] = {}
    for day in days:
        if day.quota and day.gpu_peak and not day.setbacks:
            by_quota.setdefault(day.quota // day.gpus, []).append(day)
    return [
        Trial(
            quota,
            max(day.gpu_peak for day in rows),
            statistics.median(day.gpu_peak for day in rows),
            max(day.context_estimate for day in rows),
        )
        for quota, rows in sorted(by_quota.items())
        if not any(day.refusals or day.evidence.recovered or day.peak > day.quota for day in rows)
    ]
