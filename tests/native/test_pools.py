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


@pytest.mark.parametrize(
    "wait",
    [
        lambda process: process.cuCtxSynchronize(),
        lambda process: process.cuCtxSynchronize_v2(process.context),
        lambda process: process.cuStreamSynchronize(0),
        lambda process: process.cuStreamSynchronize_ptsz(0),
        lambda process: process.cuEventSynchronize(process.cuEventCreate(OUT, 0)),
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
