"""Experimental: has the driver itself hold each pod's cgroup to the pod's quota.

Nothing is stored: the reconciler says which quota is in force, and the limit is the driver's
until the cgroup goes. Each round reads the limit, and sets it only if it differs.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from gpufence.agent.hardware import kernel
from gpufence.agent.hardware.gpus import Hardware
from gpufence.agent.hardware.nvml import Nvml, NvmlError
from gpufence.agent.hardware.nvml_devices import Device
from gpufence.agent.quota.reconciler import InForce, Reconciler

log = logging.getLogger(__name__)


_TICK_SECONDS = 0.1  # A new pod's cgroup is looked for this often, to get there before its program.
_ROUND_SECONDS = 2
_CGROUP_SECONDS = 60


class Hold(IntEnum):
    """How far the driver is seen to hold a pod."""

    UNKNOWN = 0  # It has not been asked since the agent started.
    NONE = 1
    SET = 2  # The limit reads back on each of the pod's GPUs.
    COUNTING = 3  # And some memory, but no more, is charged against it: it reaches the pod.


@dataclass(slots=True)
class _Pod:
    first_seen: float
    due: float = -math.inf
    cgroup: Path | None = None
    hold: Hold = Hold.UNKNOWN


class DriverLimits:
    def __init__(
        self,
        hardware: Hardware,
        reconciler: Reconciler,
        tell: Callable[[str], None],
        hierarchy: Path = kernel.HIERARCHY,
    ) -> None:
        """`tell` gets each reason for which a limit could not be set, once."""
        self._hardware = hardware
        self._reconciler = reconciler
        self._tell = tell
        self._hierarchy = hierarchy
        self._kubepods: Path | None = None
        self._pods: dict[str, _Pod] = {}
        self._told: set[str] = set()
        self._possible = True

    def hold_on(self, uid: str) -> Hold:
        if not self._possible:
            return Hold.NONE
        return self._pods[uid].hold if uid in self._pods else Hold.UNKNOWN

    async def run(self) -> None:
        """Returns at once on a node that cannot have such limits."""
        nvml = await self._hardware.nvml()
        if lack := self._lack(nvml):
            self._possible = False
            self._say(lack)
            return
        thread = ThreadPoolExecutor(1, "limits")
        while True:
            now, in_force = time.monotonic(), self._reconciler.in_force
            self._pods = {uid: self._pods.get(uid) or _Pod(now) for uid in in_force}
            for uid, pod in self._pods.items():
                if pod.due <= now:
                    tending = thread.submit(self._tend, nvml, uid, pod, in_force[uid])
                    self._say(await asyncio.wrap_future(tending))
            await asyncio.sleep(_TICK_SECONDS)

    def _lack(self, nvml: Nvml) -> str:
        lacks = []
        if not nvml.has_cgroup_limits():
            lacks.append("driver 615 or later")
        if not kernel.is_v2(self._hierarchy):
            lacks.append(f"cgroup v2 at {self._hierarchy}")
        return f"this node lacks {' and '.join(lacks)}" if lacks else ""

    def _say(self, cause: str) -> None:
        if cause and cause not in self._told:
            self._told.add(cause)
            message = (
                f"agent.driverLimit is on, but {cause}. Pods without the driver's limit are still "
                "held by the library and the watchdog."
            )
            log.warning("no driver limit", extra={"error": message})
            self._tell(message)

    def _tend(self, nvml: Nvml, uid: str, pod: _Pod, held_to: InForce) -> str:
        """Blocks. Returns what an operator should know, if anything."""
        now = time.monotonic()
        is_new = now - pod.first_seen < _CGROUP_SECONDS
        pod.due = now + _ROUND_SECONDS
        devices = {device.uuid: device for device in self._hardware.devices}
        limits = {devices[uuid]: size for uuid, size in held_to.quotas.items() if uuid in devices}
        if held_to.audit or not limits or len(limits) < len(held_to.quotas):
            pod.hold = Hold.NONE
            return ""
        if any(device.parent for device in limits):
            pod.hold = Hold.NONE
            return "the driver has no such limit for MIG instances"

        pod.cgroup = pod.cgroup or self._find(uid)
        if not pod.cgroup:
            pod.hold, pod.due = Hold.NONE, now if is_new else pod.due
            return "" if is_new else f"a pod's cgroup was not found under {self._hierarchy}"
        try:
            pod.hold = max(_apply(nvml, pod.cgroup, *each) for each in limits.items())
        except NvmlError as error:
            if pod.cgroup.exists():  # Else the pod has just ended, held as it was.
                pod.hold = Hold.NONE
                return error.cause
        return ""

    def _find(self, uid: str) -> Path | None:
        try:
            self._kubepods = self._kubepods or kernel.find_kubepods(self._hierarchy)
        except OSError:  # A cgroup went while it was searched.
            return None
        return self._kubepods and kernel.pod_cgroup(self._kubepods, uid)


def _apply(nvml: Nvml, cgroup: Path, device: Device, quota: int) -> Hold:
    wanted = min(quota, device.total)  # The driver refuses more.
    try:
        found = nvml.cgroup_limit(device.uuid, cgroup)
    except NvmlError:  # A cgroup that has never had a limit may have nothing to read.
        found = None
    if not found or found.limit != wanted:
        nvml.set_cgroup_limit(device.uuid, cgroup, wanted)
        found = nvml.cgroup_limit(device.uuid, cgroup)
    if not found or found.limit != wanted:
        raise NvmlError(f"a limit that was set on {device.uuid} does not read back")
    return Hold.COUNTING if 0 < found.counted <= wanted else Hold.SET
