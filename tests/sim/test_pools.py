import ctypes

from cuda.bindings import driver

from tests.sim.client import CONTEXT, GIB, MIB, as_client, cuda, fails, nvml_processes
from tests.sim.shapes import BY_DESCRIPTOR, HOST, pool_attribute, pool_properties


def keep(pool, threshold):
    attribute = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    cuda.cuMemPoolSetAttribute(pool, attribute, driver.cuuint64_t(threshold))


@as_client
def test_a_pool_grows_in_steps_and_keeps_memory_until_any_synchronisation(machine):
    event = cuda.cuEventCreate(0)
    for synchronise in (
        lambda: cuda.cuStreamSynchronize(0),
        lambda: (cuda.cuEventRecord(event, 0), cuda.cuEventSynchronize(event)),
        cuda.cuCtxSynchronize,
    ):
        cuda.cuMemFreeAsync(cuda.cuMemAllocAsync(33 * MIB, 0), 0)
        assert machine.holdings().pool == 64 * MIB
        assert list(nvml_processes().values()) == [CONTEXT + 64 * MIB]
        synchronise()
        assert machine.holdings().pool == 0


@as_client
def test_threshold_trim_and_attributes(machine):
    pool = cuda.cuDeviceGetDefaultMemPool(0)
    keep(pool, 128 * MIB)
    cuda.cuMemAllocAsync(MIB, 0)
    cuda.cuMemFree(cuda.cuMemAllocAsync(255 * MIB, 0))
    cuda.cuCtxSynchronize()
    names = ("RESERVED_MEM_CURRENT", "RESERVED_MEM_HIGH", "USED_MEM_CURRENT", "USED_MEM_HIGH")
    assert [pool_attribute(pool, name) // MIB for name in names] == [128, 256, 1, 256]
    cuda.cuMemPoolTrimTo(pool, 40 * MIB)
    assert machine.holdings().pool == 64 * MIB
    cuda.cuMemPoolTrimTo(pool, 0)
    assert machine.holdings().pool == 32 * MIB


@as_client
def test_idle_steps_serve_any_allocation(machine):
    first, _, third = (cuda.cuMemAllocAsync(32 * MIB, 0) for _ in range(3))
    cuda.cuMemFreeAsync(first, 0)
    cuda.cuMemFreeAsync(third, 0)
    cuda.cuMemAllocAsync(64 * MIB, 0)
    assert machine.holdings().pool == 96 * MIB


@as_client
def test_destruction_waits_for_the_last_allocation(machine):
    pool = cuda.cuMemPoolCreate(pool_properties())
    cuda.cuDeviceSetMemPool(0, pool)
    pointer = cuda.cuMemAllocAsync(MIB, 0)
    cuda.cuMemPoolDestroy(pool)
    assert machine.holdings().pool == 32 * MIB
    assert int(cuda.cuDeviceGetMemPool(0)) == int(cuda.cuDeviceGetDefaultMemPool(0))
    cuda.cuMemFreeAsync(pointer, 0)
    assert machine.holdings().pool == 32 * MIB
    cuda.cuStreamSynchronize(0)
    assert machine.holdings().pool == 0
    with fails("INVALID_VALUE"):
        cuda.cuMemPoolDestroy(cuda.cuDeviceGetDefaultMemPool(0))


@as_client
def test_a_refusal_leaves_the_pool_as_it_was(machine):
    capped = cuda.cuMemPoolCreate(pool_properties(maxSize=64 * MIB))
    with fails("OUT_OF_MEMORY"):
        cuda.cuMemAllocFromPoolAsync(64 * MIB + 1, capped, 0)
    with fails("OUT_OF_MEMORY"):
        cuda.cuMemAllocAsync(4 * GIB, 0)
    cuda.cuMemAllocFromPoolAsync(64 * MIB, capped, 0)
    assert machine.peak() == CONTEXT + 64 * MIB


@as_client
def test_a_pool_is_paid_for_where_it_lies(machine):
    on_host = cuda.cuMemAllocFromPoolAsync(GIB, cuda.cuMemPoolCreate(pool_properties(HOST)), 0)
    ctypes.memset(int(on_host), 1, 8)
    cuda.cuMemAllocFromPoolAsync(GIB, cuda.cuMemPoolCreate(pool_properties(device=1)), 0)
    assert (machine.held(gpu=0), machine.held(gpu=1)) == (CONTEXT, GIB)


@as_client
def test_an_imported_pool_pointer_is_free_of_charge(machine):
    pool = cuda.cuMemPoolCreate(pool_properties(handleTypes=BY_DESCRIPTOR))
    exported = cuda.cuMemPoolExportPointer(cuda.cuMemAllocFromPoolAsync(GIB, pool, 0))
    shared = cuda.cuMemPoolExportToShareableHandle(pool, BY_DESCRIPTOR, 0)
    imported = cuda.cuMemPoolImportFromShareableHandle(shared, BY_DESCRIPTOR, 0)
    pointer = cuda.cuMemPoolImportPointer(imported, exported)
    assert machine.held() == CONTEXT + GIB
    cuda.cuMemFree(pointer)
    assert machine.held() == CONTEXT + GIB


@as_client
def test_a_pending_free_serves_only_its_own_stream_and_those_that_wait_for_it(machine):
    first, second, third = (cuda.cuStreamCreate(1) for _ in range(3))
    for stream, size in ((first, 64), (first, 64), (second, 128)):
        cuda.cuMemFreeAsync(cuda.cuMemAllocAsync(64 * MIB, stream), stream)
        assert machine.holdings().pool == size * MIB
    cuda.cuEventRecord(event := cuda.cuEventCreate(0), second)
    cuda.cuStreamWaitEvent(third, event, 0)
    cuda.cuMemAllocAsync(64 * MIB, third)
    cuda.cuStreamSynchronize(third)
    cuda.cuMemPoolTrimTo(cuda.cuDeviceGetDefaultMemPool(0), 0)
    assert machine.holdings().pool == 128 * MIB
    cuda.cuCtxRecordEvent(cuda.cuCtxGetCurrent(), event)
    cuda.cuEventSynchronize(event)
    assert machine.holdings().pool == 64 * MIB


@as_client(spec="1x4Gi")
def test_on_a_full_gpu_a_stream_waits_for_anothers_free(machine):
    for stream in (cuda.cuStreamCreate(1), cuda.cuStreamCreate(1)):
        cuda.cuMemFreeAsync(cuda.cuMemAllocAsync(3 * GIB, stream), stream)
    assert machine.holdings().pool == 3 * GIB


@as_client(spec="1x4Gi,block=8Mi,pitch=4096,pool=2Mi")
def test_a_machine_may_have_other_blocks_pitches_and_steps(machine):
    cuda.cuMemAllocAsync(3 * MIB, 0)
    _, pitch = cuda.cuMemAllocPitch(1, 1, 4)
    assert (machine.holdings().pool, machine.holdings().linear, pitch) == (4 * MIB, 8 * MIB, 4096)
