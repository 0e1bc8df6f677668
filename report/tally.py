"""Adds up records by group and by day, in one pass that keeps none of them."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date
from typing import Self

from gpufence.core.errors import UserError
from gpufence.core.raw import quoted
from gpufence.core.usage import GpuUsage
from gpufence.core.usage_days import Day
from gpufence.core.usage_samples import Workload
from gpufence.report.selector import LABEL_KEY


@dataclass(frozen=True, slots=True)
class Grouping:
    by: str  # namespace, workload or label.
    label: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(f"namespace|workload|label={LABEL_KEY}", text):
            raise UserError(f"{quoted(text)} is not namespace, workload or label=KEY")
        return cls(*text.split("="))

    def key(self, usage: GpuUsage) -> tuple[str, ...]:
        """Ends with the name to show. A workload's tells two groups' kinds of one name apart."""
        if self.label:
            return (usage.template.labels.get(self.label, ""),)
        if self.by == "namespace":
            return (usage.namespace,)
        return usage.namespace, usage.workload.group, str(usage.workload)

    def __str__(self) -> str:
        return f"label={self.label}" if self.label else self.by


@dataclass(slots=True)
class Tally:
    """Use is in MiB-seconds. One pod's excess never hides the waste of another request or day."""

    asked: int = 0
    used: int = 0
    wasted: int = 0
    overhead: int = 0
    seconds: int = 0
    busy: int = 0
    busy_known: int = 0
    peak: int = 0
    refusals: int = 0
    pods: int = 0
    workloads: set[tuple[str, Workload]] = field(default_factory=set)

    @property
    def unasked(self) -> int:
        """Used past a quota, or with none."""
        return self.used + self.wasted - self.asked

    def add_day(self, day: Day) -> None:
        totals = day.totals
        self.asked += totals.asked
        self.used += totals.used
        self.wasted += max(0, totals.asked - totals.used)
        self.overhead += totals.overhead
        self.seconds += totals.seconds
        self.busy += totals.busy
        self.busy_known += totals.busy_known
        self.peak = max(self.peak, day.peak)
        self.refusals += day.refusals

    def add(self, other: "Tally") -> None:
        self.asked += other.asked
        self.used += other.used
        self.wasted += other.wasted
        self.overhead += other.overhead
        self.seconds += other.seconds
        self.busy += other.busy
        self.busy_known += other.busy_known
        self.peak = max(self.peak, other.peak)
        self.refusals += other.refusals
        self.pods += other.pods
        self.workloads |= other.workloads


class Tallies:
    def __init__(self, grouping: Grouping) -> None:
        self.grouping = grouping
        self.total = Tally()
        self.groups: dict[tuple[str, ...], Tally] = defaultdict(Tally)
        self.namespaces: dict[str, Tally] = defaultdict(Tally)
        self.days: dict[date, Tally] = defaultdict(Tally)

    def add(self, usage: GpuUsage) -> None:
        tally = Tally(pods=_pods(usage.days), workloads={(usage.namespace, usage.workload)})
        for day in usage.days:
            tally.add_day(day)
            self.days[day.date].add_day(day)
        self.total.add(tally)
        self.groups[self.grouping.key(usage)].add(tally)
        self.namespaces[usage.namespace].add(tally)


def _pods(days: tuple[Day, ...]) -> int:
    """Each pod either finished on one of the days, or still ran on the last."""
    unfinished = sum(day.pods - day.finished for day in days if day.date == days[-1].date)
    return sum(day.finished for day in days) + max(0, unfinished)
