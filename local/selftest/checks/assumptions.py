"""What the library takes for granted about the driver's sizes, measured without the library."""

import fcntl
import os
import struct
from ctypes import byref, c_uint64
from pathlib import Path

from gpufence.core.quantity import MIB
from gpufence.local.selftest import allocators, driver
from gpufence.local.selftest.check import Checks, NotRunError, Trial, mib
from gpufence.local.selftest.driver import DEVICE, cuda, enter_context

checks = Checks(held=False)

BLOCK = 2 * MIB
POOL_STEP = 32 * MIB
PITCH = 512
CLOSE = 2 * BLOCK  # The context may have a block in use already, and page tables may take one.


def _rounded(size: int, step: int) -> int:
    return -(-size // step) * step


@checks.add("context-size")
def context_size(trial: Trial) -> None:
    cuda.cuInit(0)
    trial.note(init_bytes=trial.read().used)
    enter_context()
    primary = trial.read().used
    trial.note(primary_bytes=primary)
    trial.expect_size("a primary context", primary, trial.pod.context_estimate)

    context = cuda.get("cuCtxCreate_v2", 0, DEVICE)
    trial.note(second_bytes=trial.read().used - primary)
    cuda.cuCtxDestroy_v2(context)
    trial.expect_size("what a destroyed context leaves", trial.read().used - primary, 0)
    cuda.cuDevicePrimaryCtxRelease_v2(DEVICE)
    trial.note(after_release_bytes=(left := trial.read().used))
    trial.expect_size("what the last context leaves", left, 0)


@checks.add("blocks")
def blocks(trial: Trial) -> None:
    """Up to 1Mi, allocations share blocks that their addresses show. Larger ones are rounded up."""
    enter_context()
    for size in (1, 65_536, 700_000, MIB, MIB + 1, BLOCK, BLOCK + 1, 5 * MIB):
        before = trial.read().used
        addresses = [cuda.get("cuMemAlloc_v2", size) for _ in range(64)]
        taken = trial.read().used - before
        for address in addresses:
            cuda.cuMemFree_v2(address)
        kept = trial.read().used - before
        touched = len({address // BLOCK for address in addresses}) * BLOCK
        trial.note(**{f"64x{size}_bytes": {"taken": taken, "blocks": touched, "kept": kept}})
        forecast = touched if size <= MIB else 64 * _rounded(size, BLOCK)
        trial.expect_size(f"the cost of 64 times {size} bytes", taken, forecast, CLOSE)
        trial.expect_size(f"what stays of 64 times {size} bytes", kept, 0, CLOSE)
        trial.expect(size > MIB or touched < 64 * BLOCK, f"{size} bytes get a block each")

    granularity = cuda.get("cuMemGetAllocationGranularity", byref(driver.on_device()), 0)
    trial.note(vmm_granularity_bytes=granularity)
    trial.expect_size("the granularity that the driver states", granularity, BLOCK, 0)


@checks.add("pitch")
def pitch(trial: Trial) -> None:
    enter_context()
    for width in (4, 512, 516, 1000, 100_004):
        given = c_uint64()
        cuda.get("cuMemAllocPitch_v2", byref(given), width, 16, 4)
        trial.note(**{f"of_{width}": given.value})
        trial.expect(given.value == _rounded(width, PITCH), f"{width} gets {given.value}")


@checks.add("pool-growth")
def pool_growth(trial: Trial) -> None:
    enter_context()
    stream, pool = allocators.stream(), cuda.get("cuDeviceGetDefaultMemPool", DEVICE)
    start = trial.read().used
    for size in (1, POOL_STEP, POOL_STEP + 1, 200 * MIB):
        free = allocators.default_pool(size)
        reserved = cuda.attribute("cuMemPoolGetAttribute", pool, driver.POOL_RESERVED)
        taken = trial.read().used - start
        free()
        cuda.cuStreamSynchronize(stream)
        kept = cuda.attribute("cuMemPoolGetAttribute", pool, driver.POOL_RESERVED)
        trial.note(**{f"of_{size}_bytes": {"reserved": reserved, "taken": taken, "kept": kept}})
        trial.expect_size(f"a pool with {mib(size)}", reserved, _rounded(size, POOL_STEP), 0)
        trial.expect_size(f"NVML's figure for a pool with {mib(size)}", taken, reserved, CLOSE)
        trial.expect_size("an idle pool after a sync", kept, 0, 0)


@checks.add("pending-frees")
def pending_frees(trial: Trial) -> None:
    """Once the host has waited for a context's event, any stream reuses what another has freed."""
    enter_context()
    size, pool = 256 * MIB, cuda.get("cuDeviceGetDefaultMemPool", DEVICE)
    if not hasattr(cuda.loaded, "cuCtxRecordEvent"):
        raise NotRunError("needs a driver with CUDA 12.5")
    cuda.cuMemPoolSetAttribute(pool, driver.POOL_RELEASE_THRESHOLD, byref(c_uint64(2**64 - 1)))
    busy, first = cuda.get("cuMemAlloc_v2", size), driver.new_stream()
    address = cuda.get("cuMemAllocAsync", size, first)
    for _ in range(200):
        cuda.cuMemsetD8Async(busy, 0, size, first)
    cuda.cuMemFreeAsync(address, first)
    event = cuda.get("cuEventCreate", 0)
    cuda.cuCtxRecordEvent(cuda.get("cuCtxGetCurrent"), event)
    cuda.cuEventSynchronize(event)
    cuda.get("cuMemAllocAsync", size, driver.new_stream())
    reserved = cuda.attribute("cuMemPoolGetAttribute", pool, driver.POOL_RESERVED)
    trial.note(reserved_bytes=reserved)
    trial.expect_size("a pool that two streams have used in turn", reserved, size, 0)


@checks.add("export-tag")
def export_tag(trial: Trial) -> None:
    """A descriptor of exported memory can carry a lock, which the kernel lists."""
    enter_context()
    handle = cuda.get("cuMemCreate", BLOCK, byref(driver.on_device(driver.POSIX_DESCRIPTOR)), 0)
    descriptor = cuda.get("cuMemExportToShareableHandle", handle, driver.POSIX_DESCRIPTOR, 0)
    trial.note(file=str(Path(f"/proc/self/fd/{descriptor}").readlink()))
    tag = 2**62 + os.getpid()
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, tag, 1, 0))
    for listing in (f"/proc/self/fdinfo/{descriptor}", "/proc/locks"):
        trial.expect(f" {tag}\n" in Path(listing).read_text(), f"{listing} lacks the lock")


@checks.add("array-twin")
def array_twin(trial: Trial) -> None:
    """A deferred-mapping array of the same shape costs nothing, and tells an array's size."""
    enter_context()
    for width, height, depth, levels in (
        (4097, 4097, 0, 0),
        (257, 257, 129, 0),
        (3001, 2001, 0, 5),
    ):
        kind = "cuMipmappedArray" if levels else "cuArray"
        create, more = (f"{kind}Create", [levels]) if levels else ("cuArray3DCreate_v2", [])
        shape = driver.ArrayShape(width, height, depth, driver.FLOAT, 1, driver.DEFERRED_MAPPING)
        before, needs = trial.read().used, driver.ArrayNeeds()
        twin = cuda.get(create, byref(shape), *more)
        getattr(cuda, f"{kind}GetMemoryRequirements")(byref(needs), twin, DEVICE)
        with_twin = trial.read().used
        shape.flags = 0
        cuda.get(create, byref(shape), *more)
        taken = trial.read().used - with_twin

        name = f"{width}x{height}x{depth}_{levels}_levels"
        trial.note(**{f"{name}_bytes": {"told": needs.size, "taken": taken}})
        trial.expect_size(f"the cost of a twin of {name}", with_twin - before, 0, CLOSE)
        trial.expect_size(f"the cost of {name}", taken, _rounded(needs.size, BLOCK), CLOSE)


@checks.add("graph-memory")
def graph_memory(trial: Trial) -> None:
    """An upload backs a graph's allocations, and a trim undoes that."""
    enter_context()
    size, stream, graph = 256 * MIB, allocators.stream(), cuda.get("cuGraphCreate", 0)
    start, last, addresses = trial.read().used, None, set()
    for _ in range(3):
        node, address = allocators.add_allocation(graph, size, last)
        last = cuda.get("cuGraphAddMemFreeNode", graph, byref(c_uint64(node)), 1, address)
        addresses.add(address)
    trial.note(addresses=len(addresses))

    def expect_after(step: str, wanted: int) -> None:
        reserved = cuda.attribute("cuDeviceGetGraphMemAttribute", DEVICE, driver.GRAPH_RESERVED)
        taken = trial.read().used - start
        trial.note(**{f"after_{step}_bytes": {"reserved": reserved, "taken": taken}})
        trial.expect_size(f"graph memory after {step}", reserved, wanted, 0)
        trial.expect_size(f"NVML's figure after {step}", taken, reserved)

    executable = cuda.get("cuGraphInstantiateWithFlags", graph, 0)
    expect_after("instantiate", 0)
    cuda.cuGraphUpload(executable, stream)
    expect_after("upload", size)
    cuda.cuDeviceGraphMemTrim(DEVICE)  # With no sync first: the library may not wait.
    expect_after("trim", 0)
    cuda.cuGraphLaunch(executable, stream)
    cuda.cuStreamSynchronize(stream)
    expect_after("launch", size)
    allocators.trim()
    expect_after("sync_and_trim", 0)


@checks.add("graph-instantiation")
def graph_instantiation(trial: Trial) -> None:
    enter_context()
    kernel, stream = driver.load_kernel(), allocators.stream()
    for count in (1, 100, 10_000):
        before = trial.read().used
        with allocators.capturing() as graph:
            for _ in range(count):
                driver.launch(kernel, stream)
        executable = cuda.get("cuGraphInstantiateWithFlags", graph.value, 0)
        made = trial.read().used - before
        cuda.cuGraphLaunch(executable, stream)
        cuda.cuStreamSynchronize(stream)
        sizes = {"instantiated": made, "launched": trial.read().used - before}
        trial.note(**{f"{count}_kernels_bytes": sizes})


@checks.add("module-growth", needs_real_gpu=True)
def module_growth(trial: Trial) -> None:
    """A load takes its memory at once, and cuMemGetInfo, which the library watches, shows it."""
    enter_context()
    size, start, free = 64 * MIB, trial.read().used, driver.free_and_total()[0]
    module = cuda.get("cuModuleLoadData", driver.module_image(size))
    seen, taken = free - driver.free_and_total()[0], trial.read().used - start
    trial.note(lazy=cuda.get("cuModuleGetLoadingMode") == 2, load_bytes=taken, seen_bytes=seen)
    trial.expect_size("the cost of loading a module", taken, size)
    trial.expect_size("the fall in cuMemGetInfo", seen, taken)
    cuda.cuModuleUnload(module)
    trial.expect_size("what an unloaded module leaves", trial.read().used - start, 0)
