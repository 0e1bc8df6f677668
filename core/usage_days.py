"""The daily roll-ups of a workload on one node. Days are UTC."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime

from gpufence.core.evidence import NO_EVIDENCE, Evidence
from gpufence.core.usage_samples import Totals

DAY = 86_400
MAX_DAYS = 400
MAX_REQUESTS_A_DAY = 4


@dataclass(frozen=True, slots=True)
class Day:
    """The pods that ran with one request on one day, so a changed request starts a new row."""

    date: date
    quota: int  # Each pod's, over all its GPUs. Zero for pods that gpufence did not admit.
    gpus: int  # Zero in the one row that takes all requests past `MAX_REQUESTS_A_DAY`.
    totals: Totals = field(default_factory=Totals)
    pods: int = 0
    finished: int = 0
    peak: int = 0  # Of any one pod, since that pod started.
    gpu_peak: int = 0  # The same, on any one GPU.
    context_estimate: int = 0
    refusals: int = 0
    largest_refused: int = 0
    failed: int = 0  # Of the finished.
    evidence: Evidence = NO_EVIDENCE

    @property
    def key(self) -> "Key":
        return self.date, self.quota, self.gpus

    @property
    def is_observed(self) -> bool:
        """Whether every pod left evidence. If not, `refusals` includes those recovered from."""
        return self.evidence.observed >= max(1, self.pods)

    @property
    def setbacks(self) -> int:
        return self.failed + self.evidence.restarts

    def joined(self, other: "Day") -> "Day":
        return Day(
            *self.key,
            totals=self.totals + other.totals,
            pods=self.pods + other.pods,
            finished=self.finished + other.finished,
            peak=max(self.peak, other.peak),
            gpu_peak=max(self.gpu_peak, other.gpu_peak),
            context_estimate=max(self.context_estimate, other.context_estimate),
            refusals=self.refusals + other.refusals,
            largest_refused=max(self.largest_refused, other.largest_refused),
            failed=self.failed + other.failed,
            evidence=self.evidence + other.evidence,
        )


Key = tuple[date, int, int]


def date_of(time: int) -> date:
    return datetime.fromtimestamp(time, UTC).date()


def cut_at_midnights(start: int, end: int) -> Iterator[tuple[int, int]]:
    """Stretches that each start on their own day. The last is on the day of `end`."""
    start = max(start, end - MAX_DAYS * DAY)
    while (midnight := (start // DAY + 1) * DAY) <= end:
        yield start, midnight
        start = midnight
    yield start, end


def add_day(days: dict[Key, Day], day: Day) -> None:
    key = day.key
    if key not in days and sum(each[0] == day.date for each in days) >= MAX_REQUESTS_A_DAY:
        key = (day.date, 0, 0)
    days[key] = days.get(key, Day(*key)).joined(day)
