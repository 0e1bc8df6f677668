"""The seam between back ends on the node, and the steps that they have in common."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from gpufence.agent.admission.edits import ContainerEdits
from gpufence.agent.hardware.gpus import Hardware, Survey
from gpufence.agent.namespaces import Namespaces
from gpufence.agent.node_pods import NodePod, NodePods
from gpufence.agent.pods import name_of, uid_of, unfinished_on
from gpufence.agent.quota.reconciler import Reconciler
from gpufence.core import names
from gpufence.core.assignment import Assignment
from gpufence.core.errors import UnavailableError
from gpufence.core.exclusion import exclude
from gpufence.core.gpu import Gpu
from gpufence.core.placement.bookings import Booking, Bookings
from gpufence.core.placement.placer import Placer
from gpufence.kube.client import Client
from gpufence.kube.events import Events
from gpufence.kube.resources import PODS, Object
from gpufence.shim.quota import GpuQuota, Quota

log = logging.getLogger(__name__)

_NODE_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Arrival:
    """A pod that the kubelet is admitting."""

    pod: Object
    booking: Booking
    # Gives the GPUs now, with the admitted pods booked. With True, also those on their way.
    look: Callable[[bool], Awaitable[tuple[Survey, Bookings]]]


class Backend(ABC):
    serves: ClassVar[type[Placer]]  # The pods that are placed by one of these.

    @abstractmethod
    async def prepare(self, arrival: Arrival) -> ContainerEdits:
        """Gives the pod its quota, unless it has one, and says how its containers get the GPUs.

        Each of its containers comes here, and so may a pod that is admitted again.
        """

    @abstractmethod
    async def amend(self, survey: Survey, node: Object, pods: Collection[NodePod]) -> None:
        """Marks the GPUs that are this back end's, and those that it cannot grant."""

    def report(self, node: Object, gpus: Sequence[Gpu]) -> None:  # noqa: B027
        """Posts Events about the GPUs that were just published. `node` is from before that."""

    async def run(self) -> None:  # noqa: B027
        """Whatever work it has between admissions."""


@dataclass(frozen=True)
class Host:
    """The node as every back end sees it, and the two writes that admit a pod."""

    client: Client
    events: Events
    node: str
    kubelet_dir: Path
    hardware: Hardware
    node_pods: NodePods
    namespaces: Namespaces
    reconciler: Reconciler
    our_node: Callable[[], Object | None]  # As last seen.
    audit: bool = False  # For every namespace.

    async def list_pods(self) -> list[Object]:
        return await self.client.list(PODS, fields=unfinished_on(self.node))

    async def record(self, pod: Object, assignment: Assignment) -> None:
        """Through the status subresource, a right that cannot change what any pod runs."""
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        metadata = {"uid": uid_of(pod), "annotations": {names.ASSIGNMENT: assignment.encode()}}
        changes = {"metadata": metadata}
        await self.client.patch(PODS, name, namespace, changes=changes, subresource="status")

    async def set_quota(self, pod: Object, assignment: Assignment, gpus: Iterable[Gpu]) -> None:
        # Any read since the pod was seen is new enough, so one serves a whole burst of pods.
        seen = self.node_pods.read([pod])[uid_of(pod)].seen
        namespace = await self.namespaces.read_after(pod["metadata"]["namespace"], seen)
        audit = self.audit or namespace.audits
        estimates = {gpu.uuid: gpu.context_estimate for gpu in gpus}
        parts = (
            GpuQuota(it.uuid, it.request, estimates.get(it.uuid, 0)) for it in assignment.portions
        )
        await self.reconciler.admit(pod, assignment, Quota(tuple(parts), audit))
        log.info("admitted a pod", extra={"pod": name_of(pod), "assignment": assignment.encode()})


@dataclass(frozen=True)
class Offer:
    """The node's GPUs as pods can have them: the hardware, as each back end amends it."""

    host: Host
    backends: Sequence[Backend]

    async def survey(
        self, pods: Collection[NodePod], ours: Collection[str], within: float = 0
    ) -> Survey:
        """As `Hardware.survey`. What any pod but `ours` uses is foreign."""
        survey = await self.host.hardware.survey(ours, within)
        if not (node := self.host.our_node()):
            raise NotYetError("the agent has not seen its Node", "Check --node.", _NODE_SECONDS)
        for backend in self.backends:
            await backend.amend(survey, node, pods)
        exclude(survey.gpus, node)
        for gpu in survey.gpus:
            gpu.has_turns = bool(self.host.reconciler.turns)
        return survey


class NotYetError(UnavailableError):
    """A failed admission ends its pod for good, and a slow one holds up every other pod.

    So each passing fault says how long it is worth waiting for.
    """

    def __init__(self, cause: str, remedy: str, seconds: float) -> None:
        super().__init__(cause, remedy)
        self.seconds = seconds  # Counted from the first attempt.
