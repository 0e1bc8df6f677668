"""The default back end: gpufence picks a pod's GPUs, and grants them itself."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass

from gpufence.agent.admission.backend import Arrival, Backend, Host
from gpufence.agent.admission.edits import ContainerEdits
from gpufence.agent.admission.grants import Granter
from gpufence.agent.hardware.gpus import Survey
from gpufence.agent.node_pods import NodePod
from gpufence.agent.pods import uid_of
from gpufence.core import names
from gpufence.core.assignment import Assignment
from gpufence.core.errors import UserError
from gpufence.core.gpu import Gpu
from gpufence.core.placement.by_gpufence import GpufencePlacer
from gpufence.kube.resources import Object


@dataclass(frozen=True)
class GpufenceBackend(Backend):
    serves = GpufencePlacer

    host: Host
    granter: Granter

    async def prepare(self, arrival: Arrival) -> ContainerEdits:
        assignment = arrival.booking.assignment
        if not (assignment and uid_of(arrival.pod) in self.host.reconciler.admitted):
            assignment = await self._admit(arrival)
        minors = {device.uuid: device.minor for device in self.host.hardware.devices}
        uuids = [portion.uuid for portion in assignment.portions]
        if missing := set(uuids) - minors.keys():
            raise UserError(f"this node has lost {missing.pop()}", "Delete the pod.")
        return await asyncio.to_thread(self.granter.grant, {uuid: minors[uuid] for uuid in uuids})

    async def amend(self, survey: Survey, node: Object, pods: Collection[NodePod]) -> None:
        """It comes after every other back end, and has the GPUs that they leave."""
        await asyncio.to_thread(self._amend, survey)

    def _amend(self, survey: Survey) -> None:
        for gpu, card in zip(survey.gpus, survey.cards, strict=True):
            if not gpu.owner:
                gpu.fault = gpu.fault or self._why_not_grantable(gpu, card.device.minor)
        cards = {each.uuid: each.minor for each in self.host.hardware.devices if not each.parent}
        self.granter.prepare(cards)

    def _why_not_grantable(self, gpu: Gpu, minor: int) -> str:
        if gpu.parent and not self.granter.way.grants_mig_instances:
            return f"agent.grant={self.granter.way} cannot grant a MIG instance"
        if missing := self.granter.missing_devices(minor):
            return f"the node lacks {missing[0]}; run nvidia-modprobe -u -c {minor} on it"
        return ""

    async def _admit(self, arrival: Arrival) -> Assignment:
        placer, assignment = GpufencePlacer(arrival.booking.request), arrival.booking.assignment
        # Of two pods given the same memory, the first to be admitted keeps it. But a pod that
        # has been given none must also leave room for those that are on their way.
        survey, bookings = await arrival.look(not assignment)
        if owner := max((gpu.owner for gpu in survey.gpus), default=""):
            theirs = max(gpu.resource for gpu in survey.gpus) or names.NVIDIA_GPU
            raise UserError(
                f"{owner} owns this node's GPUs ({survey.why_owned})",
                f"Ask for {theirs} beside {names.MEMORY}, or use another node.",
            )
        if assignment:
            placer.check(assignment, bookings)
        else:
            await self.host.record(arrival.pod, assignment := placer.assignment_on(bookings))
        await self.host.set_quota(arrival.pod, assignment, survey.gpus)
        return assignment
