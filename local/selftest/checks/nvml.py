"""What NVML's figure for a process holds. The library takes overhead to be that, less tracked."""

import json
import os
import shutil
import subprocess
import sys
from ctypes import byref
from multiprocessing.reduction import DupFd
from typing import Any

from gpufence.core.quantity import MIB
from gpufence.local.selftest import allocators, driver
from gpufence.local.selftest.check import Checks, NotRunError, Reading, Trial
from gpufence.local.selftest.driver import cuda, enter_context, listed
from gpufence.local.selftest.peer import Peer

checks = Checks(held=False)

SIZE = 256 * MIB


def _rise(trial: Trial, what: str, before: Reading, pid: int) -> int:
    """SavedFigures how far the figures have risen, and returns that of one process."""
    after = trial.read()
    rise = after.by_pid.get(pid, 0) - before.by_pid.get(pid, 0)
    trial.note(**{f"{what}_bytes": {"nvml": rise, "gpu": after.whole_gpu - before.whole_gpu}})
    if not before.by_pid.get(pid):
        raise NotRunError("NVML has no figure for the process; see nvml-process")
    return rise


@checks.add("nvml-process")
def process(trial: Trial) -> None:
    enter_context()
    trial.note(pid=os.getpid(), listed_bytes=listed(trial.pod.uuid))
    before = trial.read()
    trial.expect(before.by_pid.get(os.getpid()), "no figure by pid, so overhead cannot be measured")
    for take in (allocators.linear, allocators.array, allocators.vmm, allocators.default_pool):
        take(SIZE)
        rise = _rise(trial, take.__name__, before, os.getpid())
        trial.expect_size(f"the figure for {take.__name__}", rise, SIZE)
        before = trial.read()


@checks.add("nvml-managed")
def managed(trial: Trial) -> None:
    enter_context()
    allocators.managed(2 * MIB)  # The first may start more of the driver.
    before = trial.read()
    allocators.managed(SIZE)
    trial.expect_size("the figure for managed memory", _rise(trial, "rise", before, os.getpid()), 0)


def _open_ipc(handle: bytes) -> None:
    cuda.get(
        "cuIpcOpenMemHandle_v2", driver.IpcHandle.from_buffer_copy(handle), driver.LAZY_PEER_ACCESS
    )


@checks.add("nvml-ipc")
def ipc(trial: Trial) -> None:
    enter_context()
    handle = driver.IpcHandle()
    cuda.cuIpcGetMemHandle(byref(handle), cuda.get("cuMemAlloc_v2", SIZE))
    with Peer() as importer:
        importer.call(enter_context)
        before = trial.read()
        importer.call(_open_ipc, bytes(handle))
        exporter = _rise(trial, "exporter", before, os.getpid())
        trial.expect_size("the exporter's rise", exporter, 0)
        trial.expect_size("the importer's rise", _rise(trial, "importer", before, importer.pid), 0)


def _import_vmm(descriptor: Any) -> None:
    handle = cuda.get(
        "cuMemImportFromShareableHandle", descriptor.detach(), driver.POSIX_DESCRIPTOR
    )
    allocators.map_handle(handle, SIZE)


@checks.add("nvml-imported")
def imported(trial: Trial) -> None:
    enter_context()
    handle = cuda.get("cuMemCreate", SIZE, byref(driver.on_device(driver.POSIX_DESCRIPTOR)), 0)
    descriptor = cuda.get("cuMemExportToShareableHandle", handle, driver.POSIX_DESCRIPTOR, 0)
    with Peer() as importer:
        importer.call(enter_context)
        before = trial.read()
        importer.call(_import_vmm, DupFd(descriptor))
        trial.expect_size("the importer's rise", _rise(trial, "importer", before, importer.pid), 0)
        cuda.cuMemRelease(handle)
        os.close(descriptor)
        _rise(trial, "exporter_after_release", before, os.getpid())
        _rise(trial, "importer_after_release", before, importer.pid)


def print_own_view(uuid: str) -> None:
    enter_context()
    allocators.linear(SIZE)
    print(json.dumps({"pid": os.getpid(), "listed_bytes": listed(uuid)}))


@checks.add("nvml-pid-namespace")
def pid_namespace(trial: Trial) -> None:
    """Which pids and figures a container sees, while a process outside it has a context too."""
    as_root = ["--user", "--map-root-user"] if os.geteuid() else []
    unshare = ["unshare", *as_root, "--pid", "--fork", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        raise NotRunError("unshare cannot make a PID namespace here")
    enter_context()
    code = f"import {__name__} as checks; checks.print_own_view({trial.pod.uuid!r})"
    view = subprocess.check_output([*unshare, sys.executable, "-P", "-c", code])
    trial.note(outside_pid=os.getpid(), **json.loads(view))
