import random
import struct

import pytest

from tests.native.driver import DEVICE, HOST, PINNED, keep_freed_memory, pool_properties, refused
from tests.native.pod import CONTEXT, GIB, MIB, QUOTA, ROOM
from tests.native.puppet import OUT, number


@pytest.fixture
def process(pod):
    pod.stop_agent()  # So that no measurement can make up for a missing charge.
    return pod.process()


def hoard(process, size):
    pool = process.cuDeviceGetDefaultMemPool(OUT, 0)
    keep_freed_memory(process, pool)
    process.cuMemFreeAsync(process.cuMemAllocAsync(OUT, size, 0), 0)
    process.cuCtxSynchronize()
    return pool


def test_ten_thousand_rounds_on_a_pool_that_keeps_memory_do_not_drift(pod):
    process, chance, live = pod.process(), random.Random(1), []
    hoard(process, MIB)
    for turn in range(10_000):
        result, address = process.raw("cuMemAllocAsync", OUT, chance.randrange(1, 60 * MIB), 0)
        live += [] if result else [number(address)]
        if result or len(live) > 12:
            process.cuMemFreeAsync(live.pop(chance.randrange(len(live))), 0)
        if turn % 500 == 0:
            assert process.cuMemGetInfo_v2(OUT, OUT) == [QUOTA - pod.machine.held(), ROOM]
    for address in live:
        process.cuMemFreeAsync(address, 0)
    assert process.fill(4 * MIB) == ROOM


def test_what_a_pool_keeps_is_charged_until_it_is_trimmed(pod, process):
    watcher = pod.process()
    pool = hoard(process, 320 * MIB)
    for keep in (320 * MIB, 64 * MIB, 0):
        process.cuMemPoolTrimTo(pool, keep)
        assert pod.machine.holdings().pool == keep
        pod.assert_room_is_exact(watcher)


def wait_for_an_event(process):
    process.cuEventRecord(event := process.cuEventCreate(OUT, 0), 0)
    process.cuEventSynchronize(event)


@pytest.mark.parametrize(
    "wait",
    [
        lambda process: process.cuCtxSynchronize(),
        lambda process: process.cuCtxSynchronize_v2(process.context),
        lambda process: process.cuStreamSynchronize(0),
        lambda process: process.cuStreamSynchronize_ptsz(0),
        wait_for_an_event,
    ],
)
def test_memory_that_a_wait_releases_goes_back_to_the_pod(pod, process, wait):
    watcher = pod.process()
    process.cuMemFreeAsync(process.cuMemAllocAsync(OUT, 320 * MIB, 0), 0)
    pod.assert_room_is_exact(watcher)
    wait(process)
    assert pod.machine.holdings().pool == 0
    pod.assert_room_is_exact(watcher)


def test_a_pool_serves_from_what_it_keeps_when_the_quota_is_full(pod, process):
    hoard(process, 320 * MIB)
    process.alloc(ROOM - 320 * MIB)
    process.cuMemAllocAsync(OUT, 320 * MIB, 0)
    with refused():
        process.cuMemAllocAsync(OUT, MIB, 0)
    assert pod.machine.peak() == QUOTA


def test_idle_pool_memory_gives_way_to_its_own_process(pod, process):
    hoard(process, 640 * MIB)
    process.alloc(ROOM)
    assert pod.machine.peak() == QUOTA


def test_what_no_gap_of_a_full_pool_can_hold_is_refused_beforehand(pod, process):
    pieces = [process.cuMemAllocAsync(OUT, 16 * MIB, 0) for _ in range(44)]
    for address in pieces[:-2:2]:
        process.cuMemFreeAsync(address, 0)
    with refused():
        process.cuMemAllocAsync(OUT, 100 * MIB, 0)
    with refused():
        process.cuMemAllocAsync(OUT, 17 * MIB, 0)
    for _ in pieces[:-2:2]:
        process.cuMemAllocAsync(OUT, 16 * MIB, 0)
    assert pod.machine.peak() <= QUOTA
    pod.assert_room_is_exact(process)


def test_a_destroyed_pool_is_charged_until_its_last_allocation_is_freed(pod, process):
    watcher = pod.process()
    pool = process.cuMemPoolCreate(OUT, pool_properties())
    address = process.cuMemAllocFromPoolAsync(OUT, 320 * MIB, pool, 0)
    process.cuMemPoolDestroy(pool)
    pod.assert_room_is_exact(watcher)
    process.cuMemFreeAsync(address, 0)
    process.cuCtxSynchronize()
    assert pod.machine.held() == 2 * CONTEXT
    pod.assert_room_is_exact(watcher)


@pytest.mark.parametrize(
    "choose",
    [
        lambda process, pool: process.cuDeviceSetMemPool(0, pool),
        lambda process, pool: process.cuMemSetMemPool(struct.pack("2i", DEVICE, 0), PINNED, pool),
    ],
)
def test_the_current_pool_is_followed_when_it_is_chosen_and_destroyed(pod, process, choose):
    watcher, pool = pod.process(), process.cuMemPoolCreate(OUT, pool_properties())
    changes = (lambda: None, lambda: choose(process, pool), lambda: process.cuMemPoolDestroy(pool))
    for allocations, change in enumerate(changes, 1):
        change()
        process.cuMemAllocAsync(OUT, 96 * MIB, 0)
        assert pod.machine.holdings().pool == allocations * 96 * MIB
        pod.assert_room_is_exact(watcher)


def test_a_pool_of_host_memory_is_free(pod, process):
    pool = process.cuMemPoolCreate(OUT, pool_properties(where=HOST))
    process.cuMemAllocFromPoolAsync(OUT, 2 * GIB, pool, 0)
    pod.assert_room_is_exact(process)


def test_the_pools_gpu_pays_whatever_the_current_context(make_pod):
    pod = make_pod(gpus=(0, 1))
    pod.stop_agent()
    process = pod.process(1)
    stream_on_1 = process.cuStreamCreate(OUT, 0)
    process.enter(0)
    process.cuMemAllocAsync(OUT, 320 * MIB, stream_on_1)
    process.cuMemAllocFromPoolAsync(
        OUT, 320 * MIB, process.cuMemPoolCreate(OUT, pool_properties(device=1)), 0
    )
    assert pod.machine.holdings(1).pool == 640 * MIB
    pod.assert_room_is_exact(process)
    pod.assert_room_is_exact(process.enter(1), gpu=1)


@pytest.mark.parametrize("seed", range(4))
def test_a_pool_full_of_gaps_never_passes_the_quota_and_wastes_little_of_it(pod, process, seed):
    choose, live, refusals = random.Random(seed), [], 0
    for _ in range(600):
        if live and choose.random() < 0.4:
            process.cuMemFreeAsync(live.pop(choose.randrange(len(live))), 0)
            continue
        size = choose.randint(1, choose.choice([MIB, 20 * MIB, 100 * MIB]))
        result, address = process.raw("cuMemAllocAsync", OUT, size, 0)
        if result:
            refusals += 1
            assert pod.machine.held() + size + 64 * MIB > QUOTA
        else:
            live.append(number(address))
    assert refusals > 10
    assert pod.machine.peak() <= QUOTA


NON_BLOCKING, NOT_READY = 1, 600


def free_on_a_new_stream(process, size, flags=NON_BLOCKING):
    stream = process.cuStreamCreate(OUT, flags)
    process.cuMemFreeAsync(process.cuMemAllocAsync(OUT, size, stream), stream)
    return stream


@pytest.mark.parametrize("keeps", [True, False])
@pytest.mark.parametrize("destroys_stream", [True, False])
def test_what_one_stream_has_freed_serves_another_within_the_quota(
    make_pod, keeps, destroys_stream
):
    pod = make_pod(4 * GIB)
    process = pod.process()
    if keeps:
        hoard(process, MIB)
    for _ in range(3):
        stream = free_on_a_new_stream(process, 3 * GIB)
        if destroys_stream:  # The next one gets its handle.
            process.cuStreamDestroy_v2(stream)
    process.alloc(3 * GIB)
    assert pod.machine.peak() <= 4 * GIB


@pytest.mark.parametrize(("flags", "fits"), [(0, True), (NON_BLOCKING, False)])
def test_a_driver_before_cuda_12_5_can_wait_only_for_blocking_streams(pod, process, flags, fits):
    pod.machine.fail("cuCtxRecordEvent", 500, times=None)
    free_on_a_new_stream(process, 600 * MIB, flags)
    result, _ = process.raw("cuMemAllocAsync", OUT, 600 * MIB, process.cuStreamCreate(OUT, 1))
    assert (result == 0) == fits
    assert pod.machine.peak() <= QUOTA


def test_a_free_that_takes_its_time_is_waited_for(pod, process):
    free_on_a_new_stream(process, 600 * MIB)
    pod.machine.fail("cuEventQuery", NOT_READY, times=50)
    free_on_a_new_stream(process, 600 * MIB)
    assert pod.machine.peak() <= QUOTA


def test_waiting_for_frees_spoils_no_capture(pod, process):
    free_on_a_new_stream(process, 600 * MIB)
    other = process.spawn("thread").enter()
    other.cuStreamBeginCapture_v2(stream := other.cuStreamCreate(OUT, 1), 0)
    with refused():
        free_on_a_new_stream(process, 600 * MIB)
    assert other.cuStreamEndCapture(stream, OUT)
    free_on_a_new_stream(process, 600 * MIB)
    assert pod.machine.peak() <= QUOTA


@pytest.mark.parametrize("step", ["2Mi", "8Mi", "32Mi", "64Mi"])
@pytest.mark.parametrize("seed", range(3))
def test_whatever_its_step_a_pool_passes_the_quota_by_128_mi_at_most(make_pod, step, seed):
    pod = make_pod(4 * GIB, spec=f",pool={step}")
    process, choose, live, refusals = pod.process(), random.Random(seed), [], 0
    streams = [process.cuStreamCreate(OUT, NON_BLOCKING) for _ in range(3)]
    for _ in range(1000):
        if live and choose.random() < 0.4:
            process.cuMemFreeAsync(live.pop(choose.randrange(len(live))), choose.choice(streams))
            continue
        size = choose.randint(1, choose.choice([MIB, 50 * MIB, GIB]))
        result, address = process.raw("cuMemAllocAsync", OUT, size, choose.choice(streams))
        refusals += bool(result)
        live += [] if result else [number(address)]
        assert not result or pod.machine.held() + size + 128 * MIB > 4 * GIB
        assert pod.machine.held() <= 4 * GIB
    assert refusals > 10
    assert pod.machine.peak() <= 4 * GIB + 128 * MIB
