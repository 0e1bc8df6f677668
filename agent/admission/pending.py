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

from gpufence.agent.admission.admissions import Admissions
from gpufence.agent.admission.device_ids import uuids_by_id
from gpufence.agent.admission.kubelet import DeviceIds, holdings
from gpufence.agent.hardware.gpus import Hardware
from gpufence.agent.pods import name_of, reference_to, uid_of
from gpufence.core import nvidia_placed, reasons
from gpufence.core.assignment import Assignment
from gpufence.core.containers import Role
from gpufence.core.errors import GpufenceError, UserError
from gpufence.core.quantity import MIB
from gpufence.core.raw import quoted
from gpufence.core.request import Request, read_request
from gpufence.kube.events import Events
from gpufence.kube.resources import Object

log = logging.getLogger(__name__)

QUIET_SECONDS = 10  # For how long a quota may be pending before its pod is told why.

_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 5
_CENSUS_SECONDS = 5  # Only capacities and estimates are needed of it.


class PendingQuotas:
    def __init__(self, admissions: Admissions, hardware: Hardware, events: Events) -> None:
        self._admissions = admissions
        self._hardware = hardware
        self._events = events
        self._news = asyncio.Event()
        self._tell_at: dict[str, float] = {}  # By UID.

    def wake(self) -> None:
        self._news.set()

    async def run(self) -> None:
        await self._hardware.settled.wait()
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
                async with asyncio.timeout(pause if self._admissions.store.pending() else None):
                    await self._news.wait()
                pause = _FIRST_PAUSE
                await asyncio.sleep(pause)  # For the kubelet to call the other plugin.

    async def complete(self) -> None:
        """One try at each pending pod."""
        now, pending = time.monotonic(), self._admissions.store.pending()
        self._tell_at = {uid: self._tell_at.get(uid, now + QUIET_SECONDS) for uid in pending}
        if not pending:
            return
        # In this order: the kubelet gives only names, and a UID that outlasts its list was in it.
        held = await holdings(self._admissions.kubelet_dir)
        for pod in await self._admissions.list_pods():
            if (uid := uid_of(pod)) not in pending:
                continue
            try:
                await self._complete(pod, held.get(name_of(pod), {}))
            except (GpufenceError, OSError) as error:
                if now >= self._tell_at[uid]:
                    self._tell_at[uid] = math.inf
                    self._tell(pod, error)

    async def _complete(self, pod: Object, held: dict[str, DeviceIds]) -> None:
        if not (request := read_request(pod)):
            raise UserError("the pod asks for no quota", "Delete it.")
        assignment = nvidia_placed.assign(request, self._uuids(request, held))
        gpus = (await self._hardware.survey((), within=_CENSUS_SECONDS)).gpus
        capacities = {gpu.uuid: max(MIB, gpu.capacity) for gpu in gpus}
        if lost := {each.uuid for each in assignment.portions} - capacities.keys():
            raise UserError(f"this node has lost {lost.pop()}", "Delete the pod.")
        assignment = Assignment(
            tuple(
                replace(each, memory=min(each.memory, capacities[each.uuid]))
                for each in assignment.portions
            )
        )
        # The quota comes last, as it ends the pending. A waiting process asks the socket at once.
        await self._admissions.record(pod, assignment)
        self._admissions.welcome(pod, assignment)
        await self._admissions.set_quota(pod, assignment, gpus)

    def _uuids(self, request: Request, held: dict[str, DeviceIds]) -> dict[str, list[str]]:
        """By container."""
        found = {}
        for container in request.containers:
            if container.role is Role.INIT:
                continue
            if not (ids := held.get(container.name, {}).get(request.nvidia)):
                raise UserError(
                    f"the kubelet shows no {request.nvidia} for container {quoted(container.name)}",
                    "Check NVIDIA's device plugin, and delete the pod.",
                )
            uuids = uuids_by_id(ids, self._hardware.devices)
            if unknown := [each for each in ids if each not in uuids]:
                raise UserError(
                    f"it was given the device {quoted(unknown[0])}, which is no GPU that NVML "
                    "lists",
                    f"A quota needs NVIDIA's or GKE's plugin behind {request.nvidia}.",
                )
            found[container.name] = list(uuids.values())
        return found

    def _tell(self, pod: Object, error: Exception) -> None:
        log.warning("a quota is still pending", extra={"pod": name_of(pod), "error": error})
        message = f"This pod has no quota yet, and the library refuses CUDA without one: {error}"
        self._events.post(reference_to(pod), reasons.PENDING, message, warning=True)
