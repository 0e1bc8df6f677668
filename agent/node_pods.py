"""The node's unfinished pods, each read once for everything that the agent wants to know of it."""

import time
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime

from gpufence.agent.pods import (
    Owner,
    Subject,
    controller_of,
    limits_by_container,
    restarts_of,
    unfinished_on,
)
from gpufence.core import names
from gpufence.core.assignment import Assignment, Portion
from gpufence.core.placement.bookings import Booking
from gpufence.core.placement.reading import read_booking
from gpufence.core.quantity import MAX_MEMORY
from gpufence.core.raw import annotations_of, as_text
from gpufence.core.translated import asks_another_tool
from gpufence.core.usage_samples import AskingContainer, Template, Workload
from gpufence.kube.client import Client
from gpufence.kube.mirror import Mirror
from gpufence.kube.resources import PODS, Object

_MOST_REMEMBERED = 512


@dataclass(frozen=True, slots=True)
class NodePod:
    subject: Subject
    booking: Booking | None  # None if it asks for no GPU memory.
    portions: dict[str, Portion]  # The booking's, by GPU UUID. Empty with no assignment.
    resources: frozenset[str]  # Every one of which it has any.
    enforcement: str  # As its annotation stands.
    containers: dict[str, str]  # Names, by the runtime's id.
    has_started: bool
    terminating: bool
    grace_seconds: int
    restarts: int
    priority: int
    seen: float = field(default_factory=time.monotonic, compare=False)  # When it was read.

    @property
    def requested(self) -> int:
        """Bytes, over all its GPUs."""
        return (self.booking and self.booking.request.memory) or self.subject.template.quota


class NodePods:
    def __init__(self, client: Client, node: str) -> None:
        self.by_uid: dict[str, NodePod] = {}  # By UID.
        self._client = client
        self._fields = unfinished_on(node)
        self._remembered: OrderedDict[str, NodePod] = OrderedDict()
        self.mirror = Mirror(
            client, PODS, fields=self._fields, read=read_node_pod, on_change=self._changed
        )

    def assigned(self) -> dict[str, NodePod]:
        return {uid: node_pod for uid, node_pod in self.by_uid.items() if node_pod.portions}

    def find(self, uid: str) -> NodePod | None:
        """Also one that has just gone, or that the watch has yet to bring with its assignment."""
        watched = self.by_uid.get(uid)
        return watched if watched and watched.portions else self._remembered.get(uid, watched)

    def remember(self, node_pod: NodePod) -> None:
        self._remembered[node_pod.subject.uid] = node_pod
        if len(self._remembered) > _MOST_REMEMBERED:
            self._remembered.popitem(last=False)

    async def fresh(self) -> dict[str, NodePod]:
        """From the API server itself: a watch can be silently behind."""
        return self.read(await self._client.list(PODS, fields=self._fields))

    def read(self, pods: Iterable[Object]) -> dict[str, NodePod]:
        """By UID."""
        return {it.subject.uid: it for it in map(self.mirror.record_of, pods) if it}

    def _changed(self, old: NodePod | None, new: NodePod | None) -> None:
        if new:
            self.by_uid[new.subject.uid] = new
        elif old and self.by_uid.pop(old.subject.uid).portions:
            self.remember(old)


def read_node_pod(pod: Object, assignment: Assignment | None = None) -> NodePod:
    metadata, status = pod["metadata"], pod.get("status", {})
    booking = read_booking(pod)
    if booking and assignment:
        booking = replace(booking, assignment=assignment)
    portions = booking.portions if booking else {}
    # No patch can resize a request that is written in another tool's terms.
    is_resizable = portions and not asks_another_tool(pod)
    asking = booking.request.containers if booking and is_resizable and not booking.problem else ()
    template = Template(
        int(datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()),
        min(sum(each.request for each in portions.values()), MAX_MEMORY),
        len(portions) or 1,
        tuple(AskingContainer(each.name, each.role, each.memory) for each in asking),
        metadata.get("labels") or {},
    )
    owner = controller_of(pod) or Owner(Workload("v1", "Pod", metadata["name"]))
    containers = {
        state["containerID"].rpartition("/")[2]: state["name"]
        for key in ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")
        for state in status.get(key, ())
        if state.get("containerID")
    }
    grace_seconds = pod["spec"].get("terminationGracePeriodSeconds", 30)
    return NodePod(
        Subject(metadata["uid"], metadata["name"], metadata["namespace"], owner, template),
        booking,
        portions,
        frozenset().union(*limits_by_container(pod).values()),
        as_text(annotations_of(pod).get(names.ENFORCEMENT, "")),
        containers,
        "startTime" in status,
        "deletionTimestamp" in metadata,
        metadata.get("deletionGracePeriodSeconds", grace_seconds),
        restarts_of(pod),
        pod["spec"].get("priority", 0),
    )
