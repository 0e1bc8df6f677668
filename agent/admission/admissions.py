"""What admitting a pod leaves behind: its assignment in the API, and its quota on the node."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from gpufence.agent.pods import name_of, uid_of, unfinished_on
from gpufence.agent.quota.outline import pod_to_save
from gpufence.agent.quota.store import PodStore
from gpufence.core import names
from gpufence.core.assignment import Assignment
from gpufence.core.gpu import Gpu
from gpufence.core.raw import annotations_of
from gpufence.kube.client import Client
from gpufence.kube.resources import NAMESPACES, PODS, Object
from gpufence.shim.quota import GpuQuota, Quota

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Admissions:
    client: Client
    node: str
    kubelet_dir: Path
    store: PodStore
    audit: bool = False  # For every namespace.
    welcome: Callable[[Object, Assignment], None] = lambda pod, assignment: None

    async def list_pods(self) -> list[Object]:
        return await self.client.list(PODS, fields=unfinished_on(self.node))

    async def record(self, pod: Object, assignment: Assignment) -> None:
        """Through the status subresource, a right that cannot change what any pod runs."""
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        metadata = {"uid": uid_of(pod), "annotations": {names.ASSIGNMENT: assignment.encode()}}
        changes = {"metadata": metadata}
        await self.client.patch(PODS, name, namespace, changes=changes, subresource="status")

    async def set_quota(self, pod: Object, assignment: Assignment, gpus: Iterable[Gpu]) -> None:
        namespace = await self.client.get(NAMESPACES, pod["metadata"]["namespace"])
        audit = self.audit or annotations_of(namespace).get(names.MODE) == "audit"
        estimates = {gpu.uuid: gpu.context_estimate for gpu in gpus}
        limits = (
            GpuQuota(each.uuid, each.memory, estimates[each.uuid]) for each in assignment.portions
        )
        quota, saved_pod = Quota(tuple(limits), audit=audit), pod_to_save(pod, assignment)
        await asyncio.to_thread(self.store.create, uid_of(pod), quota, saved_pod)
        log.info("admitted a pod", extra={"pod": name_of(pod), "assignment": assignment.encode()})
