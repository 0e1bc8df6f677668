"""Who is on a GPU now: the agents' last figures, checked against the pods that exist."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from gpufence.core import names
from gpufence.core.assignment import Portion, read_assignment
from gpufence.core.raw import annotations_of, some
from gpufence.core.usage_samples import PodSample, Workload
from gpufence.kube.resources import PODS, Object
from gpufence.report.source import Source

STALE_SECONDS = 30 * 60

_ON_A_NODE = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


@dataclass(frozen=True, slots=True)
class Tenant:
    """A pod, or a program outside any pod."""

    namespace: str
    name: str
    node: str
    labels: Mapping[str, str]
    portions: tuple[Portion, ...]  # Empty for one that gpufence did not admit.
    enforcement: str
    workload: Workload | None = None
    sample: PodSample | None = None  # None until its agent has written one.

    @property
    def quota(self) -> int:
        return sum(portion.request for portion in self.portions)

    @property
    def is_pod(self) -> bool:
        return self.workload is None or self.workload != Workload.process(self.workload.name)

    def age(self, now: int) -> int | None:
        return max(0, now - self.sample.time) if self.sample else None

    def __str__(self) -> str:
        return f"pod {self.namespace}/{self.name}" if self.is_pod else f"process {self.name}"


async def tenants(source: Source, now: int) -> list[Tenant]:
    found = {
        pod.uid: Tenant(
            usage.namespace,
            pod.name,
            usage.node,
            usage.template.labels,
            tuple(Portion(gpu.uuid, gpu.quota) for gpu in pod.gpus if gpu.quota),
            pod.enforcement,
            usage.workload,
            pod,
        )
        async for usage in source.running()
        for pod in usage.running
    }

    def confirmed(pod: Object) -> Tenant | None:
        if measured := found.get(pod["metadata"]["uid"]):
            return replace(measured, labels=pod["metadata"].get("labels") or {})
        return _unmeasured(pod)

    pods = await source.read(PODS, confirmed, _ON_A_NODE)
    if pods is None:
        source.tell("you may not list pods, so this may miss new ones and show some that are gone.")
        pods = [each for each in found.values() if each.is_pod]
    # Nothing but its agent can say that a program has ended, and the node may be gone.
    programs = [
        each for each in found.values() if not each.is_pod and (each.age(now) or 0) <= STALE_SECONDS
    ]
    if stale := sorted({each.node for each in pods if (each.age(now) or 0) > STALE_SECONDS}):
        source.tell(f"the figures from {some(stale)} are old. Run gpufence doctor.")
    return sorted(pods + programs, key=lambda each: (each.namespace, each.name))


def _unmeasured(pod: Object) -> Tenant | None:
    if not (assignment := read_assignment(pod)):
        return None
    metadata = pod["metadata"]
    return Tenant(
        metadata["namespace"],
        metadata["name"],
        pod["spec"]["nodeName"],
        metadata.get("labels") or {},
        assignment.portions,
        annotations_of(pod).get(names.ENFORCEMENT, ""),
    )
