"""The node's unfinished pods, each read once for everything that the agent wants to know of it."""

from collections import OrderedDict
from dataclasses import dataclass
from datetime import datetime

from gpufence.agent.history.backlog import Subject
from gpufence.agent.history.owners import Owner, controller_of
from gpufence.agent.pods import (
    assignment_of,
    holds_nvidia,
    request_of,
    restarts_of,
    uid_of,
    unfinished_on,
)
from gpufence.core import names
from gpufence.core.assignment import Assignment
from gpufence.core.quantity import MAX_MEMORY
from gpufence.core.raw import annotations_of
from gpufence.core.stored import as_text
from gpufence.core.translated import asks_another_tool
from gpufence.core.usage_samples import AskingContainer, Template, Workload
from gpufence.kube.cache import Cache
from gpufence.kube.client import Client
from gpufence.kube.resources import PODS, Object

_MOST_REMEMBERED = 512


@dataclass(frozen=True, slots=True)
class NodePod:
    subject: Subject
    quotas: dict[str, int]  # By GPU UUID. Empty for a pod with no assignment.
    injected: bool
    enforcement: str  # As its annotation stands.
    containers: dict[str, str]  # Names, by the runtime's id.
    terminating: bool
    grace_seconds: int
    requested: int = 0  # Bytes, over all its GPUs.
    holds_nvidia: bool = False  # One of NVIDIA's resources, with a quota or without.
    restarts: int = 0


class NodePods:
    def __init__(self, client: Client, node: str) -> None:
        self.by_uid: dict[str, NodePod] = {}  # By UID.
        self._client = client
        self._fields = unfinished_on(node)
        self._remembered: OrderedDict[str, NodePod] = OrderedDict()
        self.cache = Cache(client, PODS, fields=self._fields, trim=_trim, on_change=self._changed)

    def assigned(self) -> dict[str, NodePod]:
        return {uid: node_pod for uid, node_pod in self.by_uid.items() if node_pod.quotas}

    def recall(self, uid: str) -> NodePod | None:
        """Also one that has just gone, or that the watch has yet to bring."""
        return self.by_uid.get(uid) or self._remembered.get(uid)

    def remember(self, node_pod: NodePod) -> None:
        self._remembered[node_pod.subject.uid] = node_pod
        if len(self._remembered) > _MOST_REMEMBERED:
            self._remembered.popitem(last=False)

    async def fresh(self) -> dict[str, NodePod]:
        """From the API server itself: a watch can be silently behind."""
        pods = await self._client.list(PODS, fields=self._fields)
        return {uid_of(pod): read_node_pod(pod) for pod in pods}

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if new:
            self.by_uid[uid_of(new)] = new["node_pod"]
        elif old and (gone := self.by_uid.pop(uid_of(old))).quotas:
            self.remember(gone)


def read_node_pod(pod: Object, assignment: Assignment | None = None) -> NodePod:
    metadata, status = pod["metadata"], pod.get("status", {})
    assignment, request = assignment or assignment_of(pod), request_of(pod)
    quotas = {each.uuid: each.memory for each in assignment.portions} if assignment else {}
    # No patch can resize a request that is written in another tool's terms.
    asking = request.containers if request and assignment and not asks_another_tool(pod) else ()
    template = Template(
        int(datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()),
        min(sum(quotas.values()), MAX_MEMORY),
        len(quotas) or 1,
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
        quotas,
        bool(request and request.inject),
        as_text(annotations_of(pod).get(names.ENFORCEMENT, "")),
        containers,
        "deletionTimestamp" in metadata,
        metadata.get("deletionGracePeriodSeconds", grace_seconds),
        request.memory if request else 0,
        holds_nvidia(pod),
        restarts_of(pod),
    )


def _trim(pod: Object) -> Object:
    metadata = {
        key: pod["metadata"][key] for key in ("name", "namespace", "uid", "resourceVersion")
    }
    return {"metadata": metadata, "node_pod": read_node_pod(pod)}
