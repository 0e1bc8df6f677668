"""The promises, as pure checks of the evidence. Each yields what it finds wrong.

Some hold at every moment. The others have to come true in each lull between faults.
"""

import signal
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from pathlib import PurePath

from gpufence.core.quantity import MIB
from gpufence.core.usage import GpuUsage
from tests.faults.evidence import Evidence, Pod
from tests.faults.shapes import BEREFT, CONTEXT, COUNTED_CLASS, REFUSALS_IN_A_FILL, TEAM_QUOTA

Check = Callable[[Evidence], Iterator[str]]

ROUNDING_SECONDS = 5  # History counts whole seconds, from one sample to the next.
MOST_FAILED_PERCENT = 3
FAILED_BY_CHANCE = 10  # Pods. One fault can fail several, which is a large share of a short run.
_CRASHES = {128 + each for each in (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL)}


class Promise(StrEnum):
    NOT_OVERBOOKED = "no GPU overbooked"
    CAPPED = "no pod silently uncapped"
    TEAM_QUOTA = "no team passes its ResourceQuota"
    HARMLESS = "the library harms no program"
    NOT_LOST = "no running container lost"
    NO_LEAK = "no reservation or file leaked"
    HISTORY = "no usage history lost"
    ADVICE = "advice is safe to follow"
    WORK = "work goes on"


class BrokenPromiseError(Exception):
    def __init__(self, promise: Promise, findings: Iterable[str]) -> None:
        self.promise = promise
        self.findings = list(findings)
        super().__init__("\n  ".join((f"Broken: {promise}", *self.findings[:20])))


def first_broken(evidence: Evidence, checks: dict[Check, Promise]) -> BrokenPromiseError | None:
    for check, promise in checks.items():
        if findings := list(check(evidence)):
            return BrokenPromiseError(promise, findings)
    return None


def assignments_fit(evidence: Evidence) -> Iterator[str]:
    booked = [pod for pod in evidence.pods.values() if pod.is_booked]
    for uuid, capacity in evidence.capacity.items():
        there = [pod for pod in booked if uuid in pod.assigned]
        if (memory := sum(pod.assigned[uuid] for pod in there)) > capacity:
            yield f"{uuid} has {capacity}Mi, and {memory}Mi are assigned: {_names(there)}"
        if (compute := sum(pod.compute for pod in there)) > 100:
            yield f"{compute}% of the compute of {uuid} is assigned: {_names(there)}"


def memory_is_there(evidence: Evidence) -> Iterator[str]:
    for uuid, peak in evidence.peaks.items():
        # While a loan is being recalled, its owner may already fill the headroom.
        if peak > evidence.capacity[uuid] and uuid != evidence.stage:
            yield f"{uuid} has {evidence.capacity[uuid]}Mi, and the driver has held {peak:g}Mi"
    for pod, line, excess in _odd_lines(evidence):
        if not excess:
            yield f"{pod} was refused inside its quota: it printed {line!r}"


def quotas_hold(evidence: Evidence) -> Iterator[str]:
    for pod in evidence.pods.values():
        is_due = pod.assigned or (pod.bound and not evidence.assigns_on_node)
        if is_due and list(pod.assigned.values()) != [pod.quota] * pod.shape.gpus:
            yield f"{pod} is bound with the assignment {pod.assigned}"
        for uuid, held in pod.held.items():
            # The books may show a pod before the watch has shown its assignment.
            if held > (pod.assigned.get(uuid, 0) if is_due else pod.quota) + pod.loan_limit:
                yield f"{pod} holds {held:g}Mi of {uuid}"
        if pod.enforcement not in ("", "library") and not pod.disturbed:
            yield f"{pod} has the library, and is shown as held by {pod.enforcement!r}"
    for pod, line, excess in _odd_lines(evidence):
        if excess:
            yield f"{pod} got {excess}Mi past its quota: it printed {line!r}"


def team_quota_holds(evidence: Evidence) -> Iterator[str]:
    """Kubernetes stops counting a pod that is being deleted."""
    pods = [pod for pod in evidence.pods.values() if pod.is_booked and not pod.terminating]
    counted = [pod for pod in pods if pod.shape.priority_class == COUNTED_CLASS]
    if (total := sum(sum(pod.assigned.values()) for pod in counted)) > TEAM_QUOTA:
        yield f"the team may have {TEAM_QUOTA}Mi, and has {total}Mi: {_names(counted)}"


def programs_are_unharmed(evidence: Evidence) -> Iterator[str]:
    for pod in evidence.pods.values():
        if pod.exit_code in _CRASHES:
            yield f"{pod} crashed, with status {pod.exit_code}"
        if pod.threads > 1 + pod.shape.launches:
            yield f"{pod} starts no thread itself, and has {pod.threads}"


def advice_covers_the_need(evidence: Evidence) -> Iterator[str]:
    for pod in evidence.pods.values():
        need = min(pod.most_held, pod.quota) if pod.loan_limit else pod.most_held
        if (advice := evidence.advice.get(pod.workload, need)) < need:
            yield f"{pod} has needed {need:g}Mi, and is advised to ask for {advice}Mi"


def enforcement_is_shown(evidence: Evidence) -> Iterator[str]:
    for pod in evidence.pods.values():
        if pod.held and pod.is_booked and not pod.enforcement:
            yield f"{pod} uses a GPU, and nothing says how it is held"


def containers_live(evidence: Evidence) -> Iterator[str]:
    for pod in evidence.pods.values():
        if pod.dismissed or pod.expendable or pod.had_no_chance:
            continue
        if pod.terminating or pod.gone:
            yield f"{pod} was deleted, and not by this run"
        elif pod.shape.ends_by_itself and pod.has_done_its_steps:
            continue
        elif pod.has_started and pod.failure:
            yield f"{pod} was running, and ended: {pod.failure}"
        elif pod.bound and pod.has_done_its_steps and len(pod.held) != pod.shape.gpus:
            yield f"{pod} was running, and the driver no longer has its process"


def nothing_is_left(evidence: Evidence) -> Iterator[str]:
    folders = {PurePath("pods", pod.uid) for pod in evidence.pods.values() if pod.is_booked}
    for file in sorted(evidence.files):
        if PurePath(file) not in folders:
            yield f"the agent's folder still has {file}"
    for replica, count in evidence.reservations.items():
        if count:
            yield f"{replica} still has {count} reservations"
    for uuid, why in evidence.closed_gpus.items():
        yield f"{uuid} is still shown with {why}"
    for pod in evidence.pods.values():
        if pod.dismissed and (pod.held or (pod.uid and not pod.gone)):
            yield f"{pod} was deleted, and is still there"


def history_only_grows(evidence: Evidence) -> Iterator[str]:
    for (workload, node), earlier in evidence.earlier_records.items():
        before, after = _totals(earlier), _totals(evidence.records.get((workload, node)))
        if any(after[name] < figure for name, figure in before.items()):
            yield f"the history of {workload} fell from {before} to {after}"


def history_is_whole(evidence: Evidence) -> Iterator[str]:
    for pod in evidence.pods.values():
        if not pod.disturbed and (fault := _misrecorded(pod, evidence)):
            yield f"{pod} {fault}"
    for (workload, node), record in evidence.records.items():
        if workload == BEREFT.name:
            continue
        pods = evidence.pods.values()
        uids = [pod.uid for pod in pods if (pod.workload, pod.node) == (workload, node)]
        entries = [evidence.recorded[uid] for uid in uids if uid in evidence.recorded]
        totals = _totals(record)
        for name in ("finished", "refusals"):
            if (figure := sum(getattr(entry, name) for entry in entries)) != totals[name]:
                yield f"the days of {workload} have {totals[name]} {name}, and its pods {figure}"


def running_time_is_counted(evidence: Evidence) -> Iterator[str]:
    """Of the pods that have a record to themselves."""
    for (name, _), record in evidence.records.items():
        if not (pod := evidence.pods.get(name)) or not pod.holding_since or not record.running:
            continue
        until, seconds = record.running[0].time, _totals(record)["seconds"]
        least = _uncovered(pod.holding_since, until, evidence.blind_spells) - ROUNDING_SECONDS
        most = until - pod.created + ROUNDING_SECONDS
        if not least <= seconds <= most:
            yield f"{pod} has {seconds} s of history, and should have {least:.0f} to {most:.0f}"


def services_stay_up(evidence: Evidence) -> Iterator[str]:
    yield from sorted(evidence.crashes)


def few_fail_admission(evidence: Evidence) -> Iterator[str]:
    bound = [pod for pod in evidence.pods.values() if pod.bound]
    failed = sum(pod.failed_admission for pod in bound)
    if failed > max(FAILED_BY_CHANCE, len(bound) * MOST_FAILED_PERCENT / 100):
        yield f"{failed} of the {len(bound)} pods that reached a node failed admission"


AT_EVERY_CHANGE: dict[Check, Promise] = {
    team_quota_holds: Promise.TEAM_QUOTA,
    assignments_fit: Promise.NOT_OVERBOOKED,
}
ALWAYS: dict[Check, Promise] = {
    quotas_hold: Promise.CAPPED,  # First: an uncapped pod also takes its neighbours' memory.
    **AT_EVERY_CHANGE,
    memory_is_there: Promise.NOT_OVERBOOKED,
    programs_are_unharmed: Promise.HARMLESS,
    containers_live: Promise.NOT_LOST,
    services_stay_up: Promise.WORK,
}
AT_EVERY_READING: dict[Check, Promise] = {history_only_grows: Promise.HISTORY}
NO_LEAKS: dict[Check, Promise] = {nothing_is_left: Promise.NO_LEAK}
IN_A_LULL: dict[Check, Promise] = {
    **NO_LEAKS,
    enforcement_is_shown: Promise.CAPPED,
    history_is_whole: Promise.HISTORY,
    running_time_is_counted: Promise.HISTORY,
}
OF_ADVICE: dict[Check, Promise] = {advice_covers_the_need: Promise.ADVICE}
AT_THE_END: dict[Check, Promise] = {few_fail_admission: Promise.WORK}


def _odd_lines(evidence: Evidence) -> Iterator[tuple[Pod, str, int]]:
    """Each line that a pod should not have printed, and by how much it shows the quota passed."""
    for pod in evidence.pods.values():
        for line in pod.output.keys() - pod.shape.output(pod.quota):
            step, _, figure = line.partition(" ")
            due = pod.quota - CONTEXT if step in ("fill", "churn") else None
            if not (due and due <= int(figure) <= due + pod.loan_limit):
                yield pod, line, max(0, int(figure) - due - pod.loan_limit) if due else 0


def _misrecorded(pod: Pod, evidence: Evidence) -> str:
    entry = evidence.recorded.get(pod.uid)
    if not entry:
        return "used a GPU, and is in no history" if pod.has_started or pod.most_held else ""
    if entry.finished != pod.has_ended:
        return f"has {'ended' if pod.has_ended else 'not ended'}, and its history says otherwise"
    if not entry.finished and entry.time < int(evidence.lull_began):
        return f"has a history that stopped {evidence.lull_began - entry.time:.0f} s ago"
    most = pod.shape.peak(pod.quota + pod.loan_limit) * pod.shape.gpus
    least = most if pod.has_done_its_steps and not pod.loan_limit else pod.most_held
    if not least <= entry.peak / MIB <= most:
        return f"had a peak of {least:g}Mi, and its history says {entry.peak / MIB:g}Mi"
    if pod.has_done_its_steps:
        due = REFUSALS_IN_A_FILL * (pod.shape.steps.count("fill") + pod.shape.loops)
        if entry.refusals < due or (entry.refusals > due and not pod.shape.loops):
            return f"was refused {due} times, and its history says {entry.refusals}"
        if entry.enforcement != "library":
            return f"was held by the library, and its history says {entry.enforcement!r}"
    return ""


def _totals(record: GpuUsage | None) -> dict[str, int]:
    days = record.days if record else ()
    return {
        "seconds": sum(day.totals.seconds for day in days),
        "used": sum(day.totals.used for day in days),
        "pods": sum(day.pods for day in days),
        "finished": sum(day.finished for day in days),
        "refusals": sum(day.refusals for day in days),
        "peak": max((day.peak for day in days), default=0),
    }


def _uncovered(start: float, end: float, spells: Iterable[tuple[float, float]]) -> float:
    """How much of the time from `start` to `end` lies in no spell."""
    total = 0.0
    for begins, ends in sorted(spells):
        total += max(0, min(begins, end) - start)
        start = max(start, ends)
    return total + max(0, end - start)


def _names(pods: Iterable[Pod]) -> str:
    return ", ".join(f"{pod.name} ({pod.quota}Mi)" for pod in pods)
