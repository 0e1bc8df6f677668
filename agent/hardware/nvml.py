"""The one seam to the hardware. Every call may block, and NVML's errors end here."""

import contextlib
import ctypes
import itertools
import logging
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pynvml

from gpufence.agent.hardware.nvml_devices import Device, devices_of, instance_struck_by, memory_of
from gpufence.core.errors import UnavailableError

log = logging.getLogger(__name__)

NVML = "libnvidia-ml.so.1"
CUDA = "libcuda.so.1"
# From 535.43 to 535.98, NVML lays out its list of processes in a way that would be misread.
OLDEST_DRIVER = "535.104"


class NvmlError(UnavailableError):
    """The driver is missing, or failed a call."""

    def __init__(self, cause: str, remedy: str = "Check the driver with nvidia-smi.") -> None:
        super().__init__(cause, remedy)


@dataclass(frozen=True, slots=True)
class Xid:
    uuid: str  # An instance's, if the XID concerns no other; else the card's.
    code: int


@dataclass(frozen=True, slots=True)
class CgroupLimit:
    limit: int
    counted: int  # What the driver has charged against it.


@contextlib.contextmanager
def _calling(what: str) -> Iterator[None]:
    try:
        yield
    except pynvml.NVMLError as error:
        raise NvmlError(f"NVML could not {what}: {error}") from None


class Nvml:
    """A process has one at a time, as pynvml keeps the library in a global."""

    def __init__(self, library_dir: Path | None = None) -> None:
        """With no folder, the driver is wherever the loader finds it."""
        self.library_dir = library_dir
        try:
            pynvml.nvmlLib = ctypes.CDLL(self.library(NVML))
        except OSError as error:
            raise NvmlError(f"cannot load NVIDIA's driver: {error}", "Install it.") from None
        pynvml._nvmlGetFunctionPointer_cache.clear()
        with _calling("start"):
            pynvml.nvmlInit()
        if _numbers(version := self.driver_version()) < _numbers(OLDEST_DRIVER):
            raise NvmlError(
                f"NVIDIA's driver {version} is too old", f"Install {OLDEST_DRIVER} or later."
            )
        self._events: Any = None
        self._watched: dict[int, tuple[int, str]] = {}  # A card's handle and UUID, by its index.
        self._cards: dict[int, list[Device]] = {}  # What each was when last seen, by its index.
        self._busy_read_at: dict[str, int] = {}  # Microseconds, by UUID.

    def library(self, name: str) -> str:
        """What to give the loader for one of this driver's libraries."""
        return str(self.library_dir.absolute() / name) if self.library_dir else name

    def driver_version(self) -> str:
        with _calling("read the driver's version"):
            return str(pynvml.nvmlSystemGetDriverVersion())

    def devices(self) -> list[Device]:
        """As they are now. A card in MIG mode is listed as its instances, or else as unusable.

        A card that does not answer is listed as it last was, if ever, so it hides no other.
        """
        failure = None
        with _calling("list the GPUs"):
            count = pynvml.nvmlDeviceGetCount()
            for index in range(count):
                try:
                    self._cards[index] = devices_of(
                        index, self._cards.get(index, []), self.library(CUDA)
                    )
                except pynvml.NVMLError as error:
                    if index not in self._cards:
                        log.warning("a GPU does not answer", extra={"gpu": index, "error": error})
                        self._cards[index] = []
                    failure = error
            if failure and not any(self._cards.values()):
                raise failure
        numbers = itertools.count(count)
        listed = (each for index in range(count) for each in self._cards.get(index, ()))
        return [replace(each, index=next(numbers)) if each.parent else each for each in listed]

    def is_exclusive(self, uuid: str) -> bool:
        """Whether one process at a time may have a context, as NVIDIA's plugin sets for MPS."""
        try:
            mode = pynvml.nvmlDeviceGetComputeMode(pynvml.nvmlDeviceGetHandleByUUID(uuid))
        except pynvml.NVMLError:
            return False
        return bool(mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS)

    def used(self, uuid: str) -> int:
        """The bytes in use on a GPU, by anyone, without the driver's reserve."""
        unified = contextlib.suppress(pynvml.NVMLError_NotSupported)
        with _calling(f"read the memory of {uuid}"), unified:
            return int(memory_of(pynvml.nvmlDeviceGetHandleByUUID(uuid)).used)
        return sum((self.graphics_processes(uuid) | self.processes(uuid)).values())

    def processes(self, uuid: str) -> dict[int, int]:
        """The bytes that each CUDA process uses, by pid. Zero where the driver will not say."""
        with _calling(f"list the processes of {uuid}"):
            handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            listed = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
            with contextlib.suppress(pynvml.NVMLError_NotSupported):
                listed += pynvml.nvmlDeviceGetMPSComputeRunningProcesses(handle)
        return _by_pid(listed)

    def graphics_processes(self, uuid: str) -> dict[int, int]:
        """The same for graphics. A process that does both is in both lists, with its whole use."""
        with _calling(f"list the processes of {uuid}"):
            handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            try:
                return _by_pid(pynvml.nvmlDeviceGetGraphicsRunningProcesses(handle))
            except pynvml.NVMLError_NotSupported:
                return {}

    def utilization(self, uuid: str) -> int | None:
        """The percent of its time for which a GPU has lately been busy, if the driver says."""
        try:
            handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            return min(100, int(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu))
        except pynvml.NVMLError:
            return None

    def process_utilization(self, uuid: str) -> dict[int, int] | None:
        """The same by pid, since the last call. Idle processes are left out."""
        since, self._busy_read_at[uuid] = self._busy_read_at.get(uuid, 0), time.time_ns() // 1000
        try:
            handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            samples = pynvml.nvmlDeviceGetProcessUtilization(handle, since)
        except pynvml.NVMLError_NotFound:  # No samples: nothing ran.
            return {}
        except pynvml.NVMLError:
            return None
        by_pid = defaultdict(list)
        for sample in samples:
            by_pid[sample.pid].append(min(100, sample.smUtil))
        return {pid: sum(percents) // len(percents) for pid, percents in by_pid.items()}

    def has_cgroup_limits(self) -> bool:
        return all(
            hasattr(each, "nvmlDeviceSetMemoryLimits_v1") for each in (pynvml, pynvml.nvmlLib)
        )

    def cgroup_limit(self, uuid: str, cgroup: Path) -> CgroupLimit | None:
        """None if the cgroup, a folder of the v2 hierarchy, has no limit on that GPU."""
        found = pynvml.c_nvmlGetMemoryLimits_v1_t(bytes(cgroup))
        with _calling(f"read a limit on {uuid}"):
            handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            try:
                pynvml.nvmlDeviceGetMemoryLimits_v1(handle, found)
            except pynvml.NVMLError_NotFound:
                return None
        if found.hardLimit == pynvml.NVML_DEVICE_MEMORY_LIMIT_MAX:
            return None
        return CgroupLimit(found.hardLimit, found.currentUsed)

    def set_cgroup_limit(self, uuid: str, cgroup: Path, limit: int) -> None:
        """The soft limit is the same: past that one, the driver may evict a process."""
        wanted = pynvml.c_nvmlSetMemoryLimits_v1_t(bytes(cgroup), limit, limit)
        with _calling(f"set a limit on {uuid}"):
            pynvml.nvmlDeviceSetMemoryLimits_v1(pynvml.nvmlDeviceGetHandleByUUID(uuid), wanted)

    def wait_for_xid(self, timeout: float) -> Xid | None:
        """The next critical XID. The first call starts listening; use one thread for all."""
        with _calling("watch for XIDs"):
            self._watch_every_card()
            try:
                event = pynvml.nvmlEventSetWait(self._events, int(timeout * 1000))
            except pynvml.NVMLError_Timeout:
                return None
            # A card that has fallen off the bus no longer tells its UUID.
            card = dict(self._watched.values()).get(ctypes.addressof(event.device.contents))
            uuid = instance_struck_by(event) or card or pynvml.nvmlDeviceGetUUID(event.device)
            return Xid(uuid, event.eventData)

    def _watch_every_card(self) -> None:
        self._events = self._events or pynvml.nvmlEventSetCreate()
        for index in set(range(pynvml.nvmlDeviceGetCount())) - self._watched.keys():
            try:
                card = pynvml.nvmlDeviceGetHandleByIndex(index)
                uuid = pynvml.nvmlDeviceGetUUID(card)
            except pynvml.NVMLError:  # It is tried again at the next wait.
                continue
            with contextlib.suppress(pynvml.NVMLError_NotSupported):
                kind = pynvml.nvmlEventTypeXidCriticalError
                pynvml.nvmlDeviceRegisterEvents(card, kind, self._events)
            self._watched[index] = ctypes.addressof(card.contents), uuid


def _numbers(version: str) -> list[int]:
    return [*map(int, re.findall(r"\d+", version))]


def _by_pid(listed: Iterable[Any]) -> dict[int, int]:
    """An MPS client may be in two lists, and is counted once."""
    used: dict[int, int] = {}
    for process in listed:
        used[process.pid] = max(used.get(process.pid, 0), process.usedGpuMemory or 0)
    return used
