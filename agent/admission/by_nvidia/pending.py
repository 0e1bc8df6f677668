"""Writes the quotas that Allocate had to leave pending.

The kubelet calls us and NVIDIA's plugin in no fixed order, so only afterwards does it know which
GPUs such a pod has. Its library waits meanwhile. The folder's marker is the only state, so an
agent that restarts carries on.
"""

import asyncio
import contextlib
import logging
import math
import time
from dataclasses import replace
from pathlib import Path

from gpufence.agent.admission.backend import Admitter
from gpufence.agent.admission.by_nvidia.ownership import uuids_by_id
from gpufence.agent.admission.kubelet.calls import DeviceIds, holdings
from gpufence.agent.hardware.gpus import Hardware
from gpufence.agent.pods import name_of, reference_to, uid_of
from gpufence.core import reasons
from gpufence.core.assignment import Assignment
from gpufence.core.containers import Role
from gpufence.core.errors import GpufenceError, UserError
from gpufence.core.placement.by_nvidia import NvidiaPlacer
from gpufence.core.placement.reading import read_booking
from gpufence.core.quantity import MIB
from gpufence.core.raw import quoted
from gpufence.kube.events import Events
from gpufence.kube.resources import Object

log = logging.getLogger(__name__)

QUIET_SECONDS = 10  # For how long a quota may be pending before its pod is told why.

_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 5
_CENSUS_SECONDS = 5  # Only capacities and estimates are needed of it.


class PendingQuotas:
    def __init__(
        self, admitter: Admitter, kubelet_dir: Path, hardware: Hardware, events: Events
    ) -> None:
        self._admitter = admitter
        self._kubelet_dir = kubelet_dir
        self._hardware = hardware
        self._events = events
        self._news = asyncio.Event()
        self._tell_at: dict[str, float] = {}  # By UID.

    def wake(self) -> None:
        self._news.set()

    async def run(self) -> None:
        await self._hardware.settled.wait()
        await self._admitter.reconciler.loaded.wait()
        pause = _FIRST_PAUSE
        while True:
            self._news.clear()
            try:
                await self.complete()
            except (GpufenceError, OSError) as error:
                level = logging.WARNING if pause >= 1 else logging.DEBUG
                log.log(level, "quotas are still pending", extra={"error": error})
            pause = min(pause * 2, _LONGEST_PAUSE)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause if self._admitter.reconciler.pending else None):
                    await self._news.wait()
                pause = _FIRST_PAUSE
                await asyncio.sleep(pause)  # For the kubelet to call the other plugin.

    async def complete(self) -> None:
        """One try at each pending pod."""
        now, pending = time.monotonic(), self._admitter.reconciler.pending
        self._tell_at = {uid: self._tell_at.get(uid, now + QUIET_SECONDS) for uid in pending}
        if not pending:
            return
        # In this order: the kubelet gives only names, and a UID that outlasts its list was in it.
        held = await holdings(self._kubelet_dir)
        for pod in await self._admitter.list_pods():
            if (uid := uid_of(pod)) not in pending:
                continue
            try:
                await self._complete(pod, held.get(name_of(pod), {}))
            except (GpufenceError, OSError) as error:
                if now >= self._tell_at[uid]:
                    self._tell_at[uid] = math.inf
                    self._tell(pod, error)

    async def _complete(self, pod: Object, held: dict[str, DeviceIds]) -> None:
        if not (booking := read_booking(pod)) or not isinstance(booking.placer, NvidiaPlacer):
            raise UserError("the pod's request cannot be read", "Delete it.")
        assignment = booking.placer.assignment_of(self._uuids(booking.placer, held))
        gpus = (await self._hardware.survey((), within=_CENSUS_SECONDS)).gpus
        capacities = {gpu.uuid: max(MIB, gpu.capacity) for gpu in gpus}
        if lost := {each.uuid for each in assignment.portions} - capacities.keys():
            raise UserError(f"this node has lost {lost.pop()}", "Delete the pod.")
        assignment = Assignment(
            tuple(
                replace(each, request=min(each.request, capacities[each.uuid]))
                for each in assignment.portions
            )
        )
        await self._admitter.record(pod, assignment)
        await self._admitter.set_quota(pod, assignment, gpus)

    def _uuids(self, placer: NvidiaPlacer, held: dict[str, DeviceIds]) -> dict[str, list[str]]:
        """By container."""
        found = {}
        for container in placer.request.containers:
            if container.role is Role.INIT:
                continue
            if not (ids := held.get(container.name, {}).get(placer.resource)):
                raise UserError(
                    f"the kubelet shows no {placer.resource} for container "
                    f"{quoted(container.name)}",
                    "Check NVIDIA's device plugin, and delete the pod.",
                )
            uuids = uuids_by_id(ids, self._hardware.devices)
            if unknown := [each for each in ids if each not in uuids]:
                raise UserError(
                    f"it was given the device {quoted(unknown[0])}, which is no GPU that NVML "
                    "lists",
                    f"A quota needs NVIDIA's or GKE's plugin behind {placer.resource}.",
                )
            found[container.name] = list(uuids.values())
        return found

    def _tell(self, pod: Object, error: Exception) -> None:
        log.warning("a quota is still pending", extra={"pod": name_of(pod), "error": error})
        message = f"This pod has no quota yet, and the library refuses CUDA without one: {error}"
        self._events.post(reference_to(pod), reasons.PENDING, message, warning=True)
