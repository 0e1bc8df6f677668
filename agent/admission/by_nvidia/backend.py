"""Admits pods whose GPUs NVIDIA's plugin grants. Their quotas follow once it has picked them."""

import asyncio
import contextlib
import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from gpufence.agent.admission.backend import Admitter, Arrival, Backend
from gpufence.agent.admission.by_nvidia.notices import (
    Noticeboard,
    about_gpus,
    escapes,
    holds_nvidia,
)
from gpufence.agent.admission.by_nvidia.ownership import Ownership
from gpufence.agent.admission.by_nvidia.pending import PendingQuotas
from gpufence.agent.admission.edits import ContainerEdits
from gpufence.agent.admission.retry import NotYetError
from gpufence.agent.hardware.gpus import Hardware, Survey
from gpufence.agent.node_pods import NodePod, NodePods
from gpufence.agent.pods import uid_of
from gpufence.core import reasons
from gpufence.core.errors import UserError
from gpufence.core.gpu import Gpu
from gpufence.core.inventory import published
from gpufence.core.placement.bookings import Booking
from gpufence.core.placement.by_nvidia import NvidiaPlacer
from gpufence.kube.events import Events
from gpufence.kube.resources import Object

log = logging.getLogger(__name__)


class NvidiaBackend(Backend):
    def __init__(
        self,
        admitter: Admitter,
        hardware: Hardware,
        node_pods: NodePods,
        events: Events,
        kubelet_dir: Path,
        extras: ContainerEdits,
    ) -> None:
        self.pending = PendingQuotas(admitter, kubelet_dir, hardware, events)
        self._ownership = Ownership(kubelet_dir)
        self._noticeboard = Noticeboard(events)
        self._reconciler = admitter.reconciler
        self._hardware = hardware
        self._node_pods = node_pods
        self._events = events
        self._extras = extras
        self._deciding = asyncio.Lock()

    def serves(self, booking: Booking) -> bool:
        return isinstance(booking.placer, NvidiaPlacer)

    async def prepare(self, arrival: Arrival) -> ContainerEdits:
        placer, uid = arrival.booking.placer, uid_of(arrival.pod)
        assert isinstance(placer, NvidiaPlacer)
        if uid not in self._reconciler.admitted:
            async with self._deciding:
                await self._ownership.ask_kubelet(self._hardware.devices)
            # The kubelet ignores a resource that no plugin offers, and would give the pod no GPU.
            if placer.resource not in self._ownership.resources_on_offer:
                raise UserError(
                    f"no device plugin offers {placer.resource} on this node",
                    "Remove it to let gpufence pick the GPU, or use another node.",
                )
            _, bookings = await arrival.look(False)
            placer.require_room(bookings)
            await self._reconciler.admit_pending(uid)
        self.pending.wake()
        return self._extras

    async def amend(self, survey: Survey, node: Object, pods: Collection[NodePod]) -> None:
        ownership, in_use = self._ownership, any(map(holds_nvidia, pods))
        async with self._deciding:
            if ownership.why_nvidias:
                with contextlib.suppress(NotYetError):  # A restarting kubelet changes nothing.
                    await ownership.ask_kubelet(self._hardware.devices)
            await asyncio.to_thread(ownership.decide, node, in_use)
            ownership.mark(survey.gpus)
            survey.why_owned = ownership.why_nvidias

    def report(self, node: Object, gpus: Sequence[Gpu]) -> None:
        why = self._ownership.why_nvidias
        if bool(why) != any(gpu.owner for gpu in published(node)):
            message = (
                f"NVIDIA's device plugin owns this node's GPUs ({why}). gpufence only adds quotas."
                if why
                else "NVIDIA's device plugin is gone. gpufence places pods on this node's GPUs."
            )
            log.info("the GPUs have a new owner", extra={"why": message})
            self._events.post(node, reasons.OWNER_CHANGED, message)
        pods = list(self._node_pods.by_uid.values())
        admitted = {*self._reconciler.uids, *self._reconciler.store.lately_removed}
        self._noticeboard.show(
            (*about_gpus(node, gpus, self._hardware.devices, pods), *escapes(pods, admitted))
        )

    async def run(self) -> None:
        await self.pending.run()
