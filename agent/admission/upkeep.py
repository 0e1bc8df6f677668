"""The agent's rounds: publish the inventory, and look after pods' folders."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Sequence

from gpufence.agent.admission.allocator import Allocator
from gpufence.agent.admission.notices import Noticeboard, about_gpus, escapes
from gpufence.agent.admission.publisher import node_changes, published, withdrawn
from gpufence.agent.admission.retry import NotYetError
from gpufence.agent.node_pods import NodePods
from gpufence.core import reasons
from gpufence.core.errors import GpufenceError
from gpufence.core.gpu import Gpu
from gpufence.kube.errors import KubeError
from gpufence.kube.events import Events
from gpufence.kube.resources import NODES, Object
from gpufence.service.lifecycle import run_together

log = logging.getLogger(__name__)

ROUND_SECONDS = 2
_GOODBYE_SECONDS = 5


class Upkeep:
    def __init__(self, allocator: Allocator, node_pods: NodePods, events: Events) -> None:
        self.offering = False  # Whether the Node shows the GPUs as the driver has them.
        self._allocator = allocator
        self._admissions = allocator.admissions
        self._offer = allocator.offer
        self._node_pods = node_pods
        self._events = events
        self._noticeboard = Noticeboard(events)

    async def run(self, *first: asyncio.Event) -> None:
        for event in (*first, self._node_pods.cache.synced, self._offer.hardware.settled):
            await event.wait()
        try:
            await run_together(_repeat(self.publish), _repeat(self._tend_folders))
        finally:
            with contextlib.suppress(KubeError, TimeoutError):
                async with asyncio.timeout(_GOODBYE_SECONDS):
                    await self._withdraw("its agent has stopped")

    def report_fault(self, message: str) -> None:
        log.error("a GPU has failed", extra={"error": message})
        if node := self._offer.node():
            self._events.post(node, reasons.UNHEALTHY, message, warning=True)

    async def publish(self) -> None:
        if self._offer.ownership.why_nvidias:
            with contextlib.suppress(NotYetError):  # A kubelet that is restarting changes nothing.
                await self._offer.ask_kubelet()
        in_use = any(each.holds_nvidia for each in self._node_pods.by_uid.values())
        try:
            self._admissions.store.require_room()  # Or each pod bound here would fail.
            survey = await self._offer.survey(self._node_pods.assigned(), in_use, ROUND_SECONDS)
            devices = self._offer.hardware.devices
            self._allocator.granter.prepare({d.uuid: d.minor for d in devices if not d.parent})
        except (GpufenceError, OSError) as error:
            await self._withdraw(error.cause if isinstance(error, GpufenceError) else str(error))
            raise
        if node := self._offer.node():
            await self._write(node, survey.gpus)
            self.offering = True
            self._tell_of_new_owner(node)
            self._show_notices(node, survey.gpus)

    async def _withdraw(self, reason: str) -> None:
        self.offering = False
        if node := self._offer.node():
            await self._write(node, withdrawn(node, reason))

    async def _write(self, node: Object, gpus: Sequence[Gpu]) -> None:
        admitted = self._admissions.store.uids()
        promised = sum(
            each.requested or sum(each.quotas.values())
            for uid, each in self._node_pods.by_uid.items()
            if each.quotas or uid in admitted
        )
        if changes := node_changes(node, gpus, promised):
            name = self._admissions.node
            await self._admissions.client.patch(NODES, name, changes=changes, subresource="status")

    def _show_notices(self, node: Object, gpus: Sequence[Gpu]) -> None:
        store, pods = self._admissions.store, list(self._node_pods.by_uid.values())
        admitted = {*store.uids(), *store.lately_removed}
        self._noticeboard.show(
            (*about_gpus(node, gpus, self._offer.hardware.devices, pods), *escapes(pods, admitted))
        )

    def _tell_of_new_owner(self, node_before: Object) -> None:
        why = self._offer.ownership.why_nvidias
        if bool(why) != any(gpu.nvidia_owned for gpu in published(node_before)):
            message = (
                f"NVIDIA's device plugin owns this node's GPUs ({why}). gpufence only adds quotas."
                if why
                else "NVIDIA's device plugin is gone. gpufence places pods on this node's GPUs."
            )
            log.info("the GPUs have a new owner", extra={"why": message})
            self._events.post(node_before, reasons.OWNER_CHANGED, message)

    async def _tend_folders(self) -> None:
        store = self._admissions.store
        if store.uids() - self._node_pods.by_uid.keys():
            await self._allocator.sweep()
        for uid, node_pod in self._node_pods.by_uid.items():
            if store.restore_library(uid):
                message = (
                    "This pod's library was missing or empty, and has been restored. "
                    "Processes that started meanwhile are not held to the quota: restart them."
                )
                pod = node_pod.subject.reference
                self._events.post(pod, reasons.NOT_ENFORCED, message, warning=True)


async def _repeat(chore: Callable[[], Awaitable[None]]) -> None:
    complaint = ""
    while True:
        try:
            await chore()
            complaint = ""
        except (GpufenceError, OSError) as error:
            if str(error) != complaint:
                log.warning("will try again", extra={"error": error})
            complaint = str(error)
        await asyncio.sleep(ROUND_SECONDS)
