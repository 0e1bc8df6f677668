"""`GpuUsage`: one workload's history on one node, and its pods' latest figures.

The record remembers how far it has counted each pod. So folding in the same interval again, after
a write whose answer was lost or after a restart, changes nothing.
"""

import hashlib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Self

from gpufence.core.evidence import NO_EVIDENCE
from gpufence.core.usage_days import DAY, MAX_DAYS, Day, Key, add_day, cut_at_midnights, date_of
from gpufence.core.usage_samples import Interval, PodSample, Template, Workload

KEEP_DAYS = 90
MAX_RUNNING = 256
MAX_FINISHED = 64
MAX_LABELS = 32

# These differ from pod to pod, or from rollout to rollout.
_POD_LABELS = re.compile(
    r"(.*/)?(pod-template-hash|pod-template-generation|controller-revision-hash|controller-uid"
    r"|job-name|job-completion-index|pod-name|pod-index)"
)


@dataclass(frozen=True, slots=True)
class GpuUsage:
    namespace: str
    workload: Workload
    node: str
    template: Template = field(default_factory=Template)  # Of its newest pod.
    days: tuple[Day, ...] = ()  # Oldest first.
    pods: tuple[PodSample, ...] = ()  # Those running, and the latest that finished.
    settled: int = 0  # Up to this time, a pod that is not in `pods` has been counted.

    @property
    def name(self) -> str:
        return usage_name(self.workload, self.node)

    @property
    def running(self) -> list[PodSample]:
        return [pod for pod in self.pods if not pod.finished]

    def folded(self, intervals: Iterable[Interval]) -> Self:
        """With what these add. Of an interval that is partly counted, the rest counts pro rata."""
        days = {day.key: day for day in self.days}
        pods = {pod.uid: pod for pod in self.pods}
        templates = {}
        for interval in sorted(intervals, key=lambda each: each.last.time):
            uid, time = interval.last.uid, interval.last.time
            known = pods.get(uid)
            if time < known.time if known else time <= self.settled:
                continue
            pods[uid] = interval.last.after(known)
            templates[uid] = interval.template
            _count(days, replace(interval, last=pods[uid]), known, self.settled)
        if not templates:
            return self
        return self._with(days, pods.values(), _newest(self.template, templates, pods))

    def with_only_running(self, uids: Collection[str]) -> Self:
        """With every other pod finished: for those that left while no agent was looking."""
        return self.folded(
            Interval.of(self.template, pod.time, replace(pod, finished=True))
            for pod in self.running
            if pod.uid not in uids
        )

    def expired(self, now: int, keep_days: int = KEEP_DAYS) -> Self:
        """Without days that ended over `keep_days` ago. Delete a record that has none left."""
        first = date_of(now) - timedelta(days=min(keep_days, MAX_DAYS))
        return replace(self, days=tuple(day for day in self.days if day.date >= first))

    def _with(self, days: dict[Key, Day], pods: Collection[PodSample], template: Template) -> Self:
        latest = sorted(pods, key=lambda pod: (-pod.time, pod.uid))
        now = latest[0].time
        running = [pod for pod in latest if not pod.finished][:MAX_RUNNING]
        finished = [pod for pod in latest if pod.finished and pod.time > now - DAY][:MAX_FINISHED]
        kept = {pod.uid: pod for pod in running + finished}
        return replace(
            self,
            template=template,
            days=tuple(days[key] for key in sorted(days)),
            pods=tuple(kept[uid] for uid in sorted(kept)),
            settled=max([self.settled, *(pod.time for pod in latest if pod.uid not in kept)]),
        ).expired(now, MAX_DAYS)


def usage_name(workload: Workload, node: str) -> str:
    """A valid object name that any release derives alike. The owner's API version is no part."""
    identity = "\n".join((workload.group, workload.kind, workload.name, node))
    digest = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:16]
    readable = re.sub(r"[^a-z0-9]+", "-", f"{workload.kind}-{workload.name}".lower())
    return f"{readable[:46].strip('-')}-{digest}".lstrip("-")


def _count(days: dict[Key, Day], interval: Interval, known: PodSample | None, settled: int) -> None:
    pod, origin = interval.last, interval.start
    counted = known.time if known else settled
    refusals = pod.refusals - (known.refusals if known else 0)
    finished = pod.finished and not (known and known.finished)
    failed = pod.failed and not (known and known.failed)
    before = known.evidence if known else NO_EVIDENCE
    for start, end in cut_at_midnights(max(origin, counted), pod.time):
        today = date_of(start)
        last = today == date_of(pod.time)
        pods = int(not known or date_of(known.time) != today)
        seen = pod.evidence.since(before if last else pod.evidence)
        day = Day(
            today,
            pod.quota,
            max(1, len(pod.gpus)),
            interval.totals.part(start - origin, end - origin, pod.time - origin),
            pods=pods,
            finished=int(last and finished),
            peak=pod.peak,
            gpu_peak=max((gpu.peak for gpu in pod.gpus), default=0),
            context_estimate=max((gpu.context_estimate for gpu in pod.gpus), default=0),
            refusals=refusals if last else 0,
            largest_refused=pod.largest_refused if last and refusals else 0,
            failed=int(last and failed),
            evidence=replace(seen, observed=pods * pod.evidence.observed),
        )
        add_day(days, day)


def _newest(old: Template, offered: dict[str, Template], pods: dict[str, PodSample]) -> Template:
    """A running pod wins over a newer one that is gone, as after a rollback."""
    uid = max(offered, key=lambda uid: (not pods[uid].finished, offered[uid].created, uid))
    others_run = any(not pod.finished and pod.uid not in offered for pod in pods.values())
    if offered[uid].created < old.created and (others_run or pods[uid].finished):
        return old
    labels = offered[uid].labels
    keys = sorted(key for key in labels if not _POD_LABELS.fullmatch(key))[:MAX_LABELS]
    return replace(offered[uid], labels={key: labels[key] for key in keys})
