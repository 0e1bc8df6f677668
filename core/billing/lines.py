"""One line of a bill, and the ways in which lines are added up with no total lost."""

import dataclasses
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date
from typing import NamedTuple

from gpufence.core.quantity import MIB
from gpufence.core.usage_days import Day
from gpufence.core.usage_samples import GpuSample, Workload

MOST_LINES = 1000  # For one namespace, on one day or in one month.
MIXED = "*"  # The value of a label that has been merged away. No real label can have it.
OTHERS = Workload("", "Other", MIXED)
CARD = 1000  # A whole card for one second, in `Figures.booked`.

Labels = tuple[tuple[str, str], ...]  # Sorted.


class Key(NamedTuple):
    date: date
    namespace: str
    workload: Workload
    model: str  # Empty if it is not known.
    labels: Labels


class Figures(NamedTuple):
    seconds: int = 0  # Of pods.
    asked: int = 0  # MiB-seconds, as are the next three.
    used: int = 0
    wasted: int = 0
    overhead: int = 0
    busy: int = 0  # Percent-seconds of utilization,
    busy_known: int = 0  # over this many of the seconds.
    booked: int = 0  # The share of a card that was booked or borrowed, summed over time.
    refusals: int = 0
    pods: int = 0  # That ran on the day.
    finished: int = 0
    borrowed: int = 0  # MiB-seconds, of those used.
    recalled: int = 0  # Pods.
    compute: int = 0  # Percent-seconds of a GPU's time that were booked,
    waited: int = 0  # and waited for.
    peak: int = 0  # Bytes, of any one pod. It alone is no sum.

    @property
    def unasked(self) -> int:
        """Used past a quota, or with none."""
        return self.used - self.borrowed + self.wasted - self.asked

    @property
    def is_empty(self) -> bool:
        """Whether every sum is zero. A pod sampled only once adds to some, but not to `seconds`."""
        *sums, _ = self
        return not any(sums)

    def plus(self, other: "Figures") -> "Figures":
        *sums, _ = map(operator.add, self, other)
        return Figures._make((*sums, max(self.peak, other.peak)))

    def beyond(self, other: "Figures") -> "Figures":
        *rests, _ = (max(0, ours - theirs) for ours, theirs in zip(self, other, strict=True))
        return Figures._make((*rests, self.peak)).with_its_waste()

    def with_its_waste(self) -> "Figures":
        return self._replace(wasted=max(0, self.asked + self.borrowed - self.used))

    def on_a_card_of(self, capacity: int) -> "Figures":
        had = (self.asked + self.borrowed) * MIB
        return self._replace(booked=had * CARD // capacity if capacity else 0)


Line = tuple[Key, Figures]
Lines = dict[Key, Figures]


def figures_of(day: Day) -> Figures:
    return Figures(
        **dataclasses.asdict(day.totals),
        refusals=day.refusals,
        pods=day.pods,
        finished=day.finished,
        recalled=day.evidence.recalled,
        peak=day.peak,
    ).with_its_waste()


def by_model(figures: Figures, gpus: Iterable[GpuSample]) -> Iterator[tuple[str, Figures]]:
    """One pod's figures, shared out among its GPUs in the ratio of its quotas."""
    listed = list(gpus) or [GpuSample("", 0, 0, 0)]
    weights = [gpu.quota for gpu in listed] if any(it.quota for it in listed) else [1] * len(listed)
    whole, start = sum(weights), 0
    for gpu, weight in zip(listed, weights, strict=True):
        *parts, _ = (each * (start + weight) // whole - each * start // whole for each in figures)
        part = Figures._make((*parts, figures.peak))
        # Rounding must not set a pod's end apart from the pod, or waste apart from its two terms.
        counts = (figures.pods, figures.finished) if weight and not start else (0, 0)
        part = part._replace(pods=counts[0], finished=counts[1]).with_its_waste()
        start += weight
        if weight:
            yield gpu.model, part.on_a_card_of(gpu.whole)


def summed(lines: Iterable[Line]) -> Lines:
    sums: Lines = {}
    for key, figures in lines:
        sums[key] = sums[key].plus(figures) if key in sums else figures
    return sums


def rekeyed(lines: Mapping[Key, Figures], change: Callable[[Key], Key]) -> Lines:
    return summed((change(key), figures) for key, figures in lines.items())


def bounded(lines: Mapping[Key, Figures], most: int = MOST_LINES) -> Lines:
    """With at most that many for each namespace and date, unless it has more models than that.

    The smallest workloads are merged first. Then labels are, from the one with the most values, so
    that one like `team` is the last to go.
    """
    groups: defaultdict[tuple[date, str], Lines] = defaultdict(dict)
    for key, figures in lines.items():
        groups[key.date, key.namespace][key] = figures
    return {key: each for group in groups.values() for key, each in _shortened(group, most).items()}


def _shortened(lines: Lines, most: int) -> Lines:
    if len(lines) <= most:
        return lines
    named = set(
        sorted(lines, key=lambda key: (-lines[key].asked, -lines[key].used, key))[: most // 2]
    )
    lines = rekeyed(lines, lambda key: key if key in named else key._replace(workload=OTHERS))
    while len(lines) > most and (varied := _most_varied_label(lines.keys() - named)):

        def merged(key: Key, varied: str = varied) -> Key:
            labels = ((name, MIXED if name == varied else value) for name, value in key.labels)
            return key if key in named else key._replace(labels=tuple(labels))

        lines = rekeyed(lines, merged)
    if len(lines) > most:  # They differ in which labels they have.
        bare = ((MIXED, MIXED),)
        lines = rekeyed(lines, lambda key: key if key in named else key._replace(labels=bare))
    return lines


def _most_varied_label(keys: Iterable[Key]) -> str:
    values = defaultdict(set)
    for key in keys:
        for name, value in key.labels:
            values[name].add(value)
    most = max(values, key=lambda name: (len(values[name]), name), default="")
    return most if len(values.get(most, ())) > 1 else ""
