"""Each allocator of the driver API under the quota, judged by NVML."""

import contextlib
import functools
import time
from ctypes import byref, c_uint64

from gpufence.core.quantity import MIB
from gpufence.local.selftest import allocators, driver
from gpufence.local.selftest.check import TOLERANCE, Checks, Trial, mib
from gpufence.local.selftest.driver import DEVICE, OutOfMemoryError, cuda, enter_context
from gpufence.local.selftest.filling import STEPS, fill, hold_to_quota, note_reading
from gpufence.local.selftest.peer import Peer

checks = Checks()


def _through(take: allocators.Take, trial: Trial) -> None:
    enter_context()
    hold_to_quota(trial, take, allocators.trim)


for _take in (
    allocators.linear,
    allocators.pitched,
    allocators.array,
    allocators.mipmap,
    allocators.vmm,
    allocators.default_pool,
    allocators.per_thread_pool,
    allocators.own_pool,
    allocators.graph_node,
    allocators.captured,
    allocators.module,
):
    _name = f"quota-{_take.__name__.replace('_', '-')}"
    checks.add(_name, needs_real_gpu=_take is allocators.module)(functools.partial(_through, _take))


@checks.add("quota-small")
def small(trial: Trial) -> None:
    enter_context()
    allocators.linear(trial.pod.cuda_total - 256 * MIB)
    hold_to_quota(trial, allocators.linear, allocators.trim, steps=(700_000, 100_000))


@checks.add("quota-managed")
def managed(trial: Trial) -> None:
    """NVML may leave managed memory out of a process's figure, so the GPU's is the judge."""
    enter_context()
    hold_to_quota(trial, allocators.managed, allocators.trim, judge=lambda seen: seen.whole_gpu)


@checks.add("quota-contexts")
def contexts(trial: Trial) -> None:
    def create(_: int) -> allocators.Undo:
        return functools.partial(cuda.cuCtxDestroy_v2, cuda.get("cuCtxCreate_v2", 0, DEVICE))

    enter_context()
    size = max(trial.pod.context_estimate, MIB)
    allocators.linear(max(MIB, trial.pod.quota - 7 * size // 2))  # Contexts are slow to make.
    hold_to_quota(trial, create, allocators.trim, steps=(size,))


@checks.add("quota-stack")
def stack(trial: Trial) -> None:
    """The stack limit sizes memory for every thread that the GPU can run."""
    enter_context()
    kernel, refused_at = driver.load_kernel(), 0
    allocators.linear(trial.pod.cuda_total - 512 * MIB)
    for size in (2048 << doublings for doublings in range(7)):
        try:
            cuda.cuCtxSetLimit(driver.STACK_SIZE, size)
        except OutOfMemoryError:
            refused_at = size
            break
    driver.launch(kernel, allocators.stream())
    cuda.cuCtxSynchronize()
    trial.note(refused_at_bytes=refused_at)
    end = note_reading(trial, "end")
    trial.expect(end.refusals, "the library refused nothing")
    trial.expect(end.used <= trial.pod.quota + TOLERANCE, f"took {mib(end.used)}")
    trial.expect_size("the ledger", end.ledger, end.used)


@checks.add("quota-idle-pool")
def idle_pool(trial: Trial) -> None:
    """A pool that keeps its memory stays charged, and yields it to another allocator."""
    enter_context()
    pool = cuda.get("cuDeviceGetDefaultMemPool", DEVICE)
    cuda.cuMemPoolSetAttribute(pool, driver.POOL_RELEASE_THRESHOLD, byref(c_uint64(2**64 - 1)))
    for turn in range(2000):
        allocators.default_pool((1 + turn % 7) * 100 * MIB + turn)()
    cuda.cuCtxSynchronize()
    idle = note_reading(trial, "idle")
    trial.expect_size("the ledger", idle.ledger, idle.used)
    allocators.linear(trial.pod.cuda_total - 128 * MIB)
    end = note_reading(trial, "end")
    trial.expect(end.used <= trial.pod.quota + TOLERANCE, f"took {mib(end.used)}")


@checks.add("quota-during-capture")
def during_capture(trial: Trial) -> None:
    """The calls that the library adds to a program's own must not invalidate its capture."""
    enter_context()
    allocators.default_pool(MIB)
    module = cuda.get("cuModuleLoadData", driver.module_image(8))
    with allocators.capturing() as graph:
        free = allocators.default_pool(64 * MIB)
        kernel = cuda.get("cuModuleGetFunction", module, b"nothing")
        driver.launch(kernel, allocators.stream())
        driver.free_and_total()
        free()
    executable = cuda.get("cuGraphInstantiateWithFlags", graph.value, 0)
    for _ in range(100):
        cuda.cuGraphLaunch(executable, allocators.stream())
    cuda.cuCtxSynchronize()
    end = note_reading(trial, "end")
    trial.expect_size("the ledger", end.ledger, end.used)


def _take_the_rest(most: int) -> int:
    enter_context()
    return fill(allocators.linear, STEPS, OutOfMemoryError, most)[1]


def _gets_a_context() -> bool:
    with contextlib.suppress(OutOfMemoryError):
        enter_context()
        return True
    return False


@checks.add("quota-processes")
def processes(trial: Trial) -> None:
    """A pod's processes share one quota, contexts included, and a dead one's part returns."""
    enter_context()
    with Peer() as greedy, Peer() as late:
        trial.note(granted_bytes=greedy.call(_take_the_rest, trial.pod.quota))
        full = note_reading(trial, "full")
        trial.expect_size("what two processes took", full.used, trial.pod.quota)
        trial.expect(not late.call(_gets_a_context), "a context was granted in a full pod")
        greedy.kill()
        trial.expect(late.call(_gets_a_context), "a killed process's memory did not return")
        deadline = time.monotonic() + 5  # The driver frees a dead process's memory at its leisure.
        while trial.read().used > full.used - 256 * MIB and time.monotonic() < deadline:
            time.sleep(0.05)
        end = note_reading(trial, "end")
        trial.expect_size("the ledger", end.ledger, end.used)
