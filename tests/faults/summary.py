"""What a run that kept every promise went through."""

import re
from collections import Counter
from collections.abc import Iterator
from statistics import fmean

from tests.faults.campaign import Campaign

_FIGURES = re.compile(r"GPU-[-0-9a-f]+|[0-9a-f]{8}-[-0-9a-f]+|\S*/\S*/\S*|\d[\d.]*")


def summary(run: Campaign) -> Iterator[str]:
    faults, evidence = run.faults, run.rig.witness.evidence
    pods = evidence.pods.values()
    overlapping = sum(
        any(other.began < fault.began < other.began + (other.seconds or 0) for other in faults)
        for fault in faults
    )
    yield f"Seed {run.seed}: every promise was kept for {run.seconds:.0f} s."
    yield f"{len(faults)} faults struck, {overlapping} of them while another lasted:"
    yield from _table(Counter(fault.kind.name for fault in faults))
    yield f"{len(pods)} pods were sent:"
    fates = Counter[str]()
    for pod in pods:
        if pod.has_started and pod.had_no_chance:
            fates["ran, until a restarted kubelet gave the agent no time to register"] += 1
        elif pod.has_started:
            fates["ran"] += 1
        elif not pod.uid:
            fates["refused by the API server, or it was away"] += 1
        elif pod.failed_admission:
            fates[_FIGURES.sub("_", pod.failure)[:150]] += 1
        else:
            fates["deleted before they had started"] += 1
    yield from _table(fates)
    failed = sum(pod.failed_admission for pod in pods)
    bound = sum(pod.bound for pod in pods)
    yield f"{failed} of the {bound} that reached a node failed admission: {failed / bound:.1%}."
    yield f"The last advice had a figure for {len(evidence.advice)} workloads."
    yield f"On average {fmean(run.rig.traffic.fullness):.0%} of the GPUs' memory was assigned."
    shares = (
        sum(day.totals.seconds for day in evidence.records[pod.name, pod.node].days)
        / (evidence.recorded[pod.uid].time - pod.created)
        for pod in run.residents
    )
    yield f"History has at least {min(shares):.1%} of each resident's running time."


def _table(counts: Counter[str]) -> Iterator[str]:
    return (f"{count:6}  {name}" for name, count in counts.most_common())
