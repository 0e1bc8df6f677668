"""`GpuUsage`: one workload's history on one node, and its pods' latest figures."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Self

from gpufence.core.billing.lines import Key, Lines, bounded, figures_of, rekeyed, summed
from gpufence.core.counting import Counter, billing_labels, lines_of, telling_labels
from gpufence.core.gpu import Gpu
from gpufence.core.usage_days import MAX_DAYS, Day, add_day
from gpufence.core.usage_samples import Interval, PodSample, Template, Workload

KEEP_DAYS = 90
MAX_RUNNING = 256
MAX_FINISHED = 64
MAX_LINES = 64  # For one day.


@dataclass(frozen=True, slots=True)
class GpuUsage:
    namespace: str
    workload: Workload
    node: str
    template: Template = field(default_factory=Template)  # Of its newest pod.
    days: tuple[Day, ...] = ()  # Oldest first.
    pods: tuple[PodSample, ...] = ()  # Those running, and the latest that finished.
    settled: int = 0  # Up to this time, a pod that is not in `pods` has been counted.
    # The part of the latest `days` that is in the node's journal too. The first release's agent
    # adds to `days` alone, so the difference is exactly what no journal has.
    lines: Lines = field(default_factory=dict)

    @property
    def name(self) -> str:
        return usage_name(self.workload, self.node)

    @property
    def running(self) -> list[PodSample]:
        return [pod for pod in self.pods if not pod.finished]

    def folded(
        self,
        intervals: Iterable[Interval],
        now: int | None = None,
        namespace_labels: Mapping[str, str] | None = None,
    ) -> Self:
        """With what these add. Give the labels if, and only if, the journal has them too."""
        days, counter = {day.key: day for day in self.days}, Counter(self.pods, self.settled, now)
        templates, lines = {}, list(self.lines.items())
        for interval, day in counter.count(intervals):
            templates[interval.last.uid] = interval.template
            add_day(days, day)
            if namespace_labels is not None:
                lines += lines_of(interval, day, self.namespace, self.workload, namespace_labels)
        if not templates:
            return self
        pods, settled = counter.forget(MAX_RUNNING, MAX_FINISHED)
        # By their number and not by their age, so that no wrong clock can remove any.
        dates = set(sorted({day.date for day in days.values()})[-MAX_DAYS:])
        return replace(
            self,
            template=_newest(self.template, templates, counter.pods),
            days=tuple(days[key] for key in sorted(days) if key[0] in dates),
            pods=pods,
            settled=settled,
            lines=bounded(summed(lines), MAX_LINES),
        )

    def lines_in_no_journal(self, namespace_labels: Mapping[str, str], card: Gpu | None) -> Lines:
        """`card` stands for the node's GPUs, if they are known and all alike."""
        labels = billing_labels(self.template.labels, namespace_labels)
        blank = Key(date.min, self.namespace, self.workload, card.model if card else "", labels)
        journalled = rekeyed(self.lines, lambda key: blank._replace(date=key.date))
        rests = summed((blank._replace(date=day.date), figures_of(day)) for day in self.days)
        for key in rests.keys() & journalled:
            rests[key] = rests[key].beyond(journalled[key])
            if rests[key].is_empty:
                del rests[key]
        return {key: each.on_a_card_of(card.capacity if card else 0) for key, each in rests.items()}

    def with_only_running(self, uids: Collection[str]) -> Self:
        """With every other pod finished: for those that left while no agent was looking."""
        return self.folded(
            Interval.of(self.template, pod.time, replace(pod, finished=True))
            for pod in self.running
            if pod.uid not in uids
        )

    def expired(self, first_day: date, first_open_day: date) -> Self:
        """Without the days and the lines before those. Delete a record that has no day left."""
        lines = {key: each for key, each in self.lines.items() if key.date >= first_open_day}
        return replace(
            self, days=tuple(it for it in self.days if it.date >= first_day), lines=lines
        )


def usage_name(workload: Workload, node: str) -> str:
    """A valid object name that any release derives alike. The owner's API version is no part."""
    identity = "\n".join((workload.group, workload.kind, workload.name, node))
    digest = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:16]
    readable = re.sub(r"[^a-z0-9]+", "-", f"{workload.kind}-{workload.name}".lower())
    return f"{readable[:46].strip('-')}-{digest}".lstrip("-")


def _newest(old: Template, offered: dict[str, Template], pods: dict[str, PodSample]) -> Template:
    """A running pod wins over a newer one that is gone, as after a rollback."""
    uid = max(offered, key=lambda uid: (not pods[uid].finished, offered[uid].created, uid))
    others_run = any(not pod.finished and pod.uid not in offered for pod in pods.values())
    if offered[uid].created < old.created and (others_run or pods[uid].finished):
        return old
    return replace(offered[uid], labels=telling_labels(offered[uid].labels))
