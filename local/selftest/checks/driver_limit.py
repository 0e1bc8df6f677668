"""What the agent assumes about the driver's own limit. It is set only on a cgroup made here."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from gpufence.agent.hardware import kernel
from gpufence.agent.hardware.nvml import Nvml
from gpufence.core.quantity import GIB, MIB
from gpufence.local.selftest import allocators
from gpufence.local.selftest.check import Checks, NotApplicableError, NotRunError, Trial
from gpufence.local.selftest.driver import OutOfMemoryError, enter_context
from gpufence.local.selftest.filling import LARGEST_BLOCK, fill_without_library
from gpufence.local.selftest.peer import Peer

checks = Checks(held=False)

SIZE = 256 * MIB


@contextlib.contextmanager
def _cgroup(path: Path) -> Iterator[Path]:
    try:
        path.mkdir()
    except OSError as error:
        raise NotRunError(f"cannot make {path}: {error.strerror}") from None
    try:
        yield path
    finally:
        path.rmdir()  # Which clears its limit.


@contextlib.contextmanager
def _container(path: Path) -> Iterator[Peer]:
    with _cgroup(path), Peer() as peer:
        (path / "cgroup.procs").write_text(str(peer.pid))
        yield peer


def _gets_managed_memory() -> bool:
    try:
        allocators.managed(SIZE)
    except OutOfMemoryError:
        return False
    return True


@checks.add("driver-limit")
def driver_limit(trial: Trial) -> None:
    """As in a pod: one limit, above the cgroups of two containers."""
    nvml, uuid, limit = Nvml(), trial.pod.uuid, trial.pod.quota - GIB
    if not nvml.has_cgroup_limits():
        raise NotApplicableError("the driver, or nvidia-ml-py, has no memory limits by cgroup")
    if uuid.startswith("MIG-") or not kernel.is_v2(kernel.HIERARCHY):
        raise NotApplicableError("it takes cgroup v2, and a GPU that is not in MIG mode")
    with _cgroup(kernel.HIERARCHY / f"gpufence-selftest-{os.getpid()}") as pod:
        nvml.set_cgroup_limit(uuid, pod, limit)
        with _container(pod / "first") as first, _container(pod / "second") as second:
            first.call(enter_context)
            trial.note(second_bytes=second.call(fill_without_library, limit))
            used, found = trial.read().used, nvml.cgroup_limit(uuid, pod)
            trial.expect_size("the use of both, when full,", used, limit, LARGEST_BLOCK)
            trial.expect_size("the limit, read back,", found.limit if found else 0, limit, 0)
            trial.expect_size("what the driver counts", found.counted if found else 0, used)
            trial.note(managed_passes_the_limit=second.call(_gets_managed_memory))
