import struct

import pytest

from tests.native.driver import (
    DEFERRED_MAPPING,
    FILE_DESCRIPTOR,
    HOST,
    TILE_POOL,
    array_shape,
    create_memory,
    map_memory,
    refused,
)
from tests.native.pod import CONTEXT, GIB, MIB, QUOTA
from tests.native.puppet import OUT

SIZE = 100 * MIB


@pytest.fixture
def process(pod):
    pod.stop_agent()  # So that no measurement can make up for a missing charge.
    return pod.process()


def test_with_no_context_host_memory_is_free_and_a_device_is_charged(make_pod):
    pod = make_pod(gpus=(0, 1))
    process = pod.start()
    process.cuInit(0)
    create_memory(process, 2 * GIB, where=HOST)
    create_memory(process, QUOTA - 2 * MIB, device=1)
    with refused():
        create_memory(process, 4 * MIB, device=1)
    create_memory(process, QUOTA, device=0)
    assert [pod.machine.peak(0), pod.machine.peak(1)] == [QUOTA, QUOTA - 2 * MIB]


def test_memory_released_while_mapped_is_charged_until_its_last_mapping_goes(pod, process):
    handle = create_memory(process, SIZE)
    addresses = [map_memory(process, handle, size=SIZE) for _ in range(2)]
    process.cuMemRelease(handle)
    for address in addresses:
        assert pod.machine.holdings().vmm == SIZE
        pod.assert_room_is_exact(process)
        process.cuMemUnmap(address, SIZE)
    assert pod.machine.held() == CONTEXT
    pod.assert_room_is_exact(process)


def test_one_unmap_may_end_many_mappings_with_host_memory_among_them(pod, process):
    handles = [create_memory(process, SIZE, **where) for where in ({}, {"where": HOST}, {}, {})]
    address = map_memory(process, *handles, size=SIZE)
    for handle in handles:
        process.cuMemRelease(handle)
    process.cuMemUnmap(address, 3 * SIZE)
    assert pod.machine.holdings().vmm == SIZE
    pod.assert_room_is_exact(process)


def test_a_retained_handle_needs_its_own_release(pod, process):
    handle = create_memory(process, SIZE)
    address = map_memory(process, handle, size=SIZE)
    process.cuMemRelease(handle)
    retained = process.cuMemRetainAllocationHandle(OUT, address)
    process.cuMemUnmap(address, SIZE)
    pod.assert_room_is_exact(process)
    process.cuMemRelease(retained)
    assert pod.machine.held() == CONTEXT
    pod.assert_room_is_exact(process)


def test_a_failed_release_or_unmap_changes_nothing(pod, process):
    handle = create_memory(process, SIZE)
    pod.machine.fail("cuMemRelease", 999)
    assert process.raw("cuMemRelease", handle) == (999,)
    address = map_memory(process, handle, size=SIZE)
    process.cuMemRelease(handle)
    assert process.raw("cuMemUnmap", address, SIZE // 2) == (1,)
    pod.assert_room_is_exact(process)
    process.cuMemUnmap(address, SIZE)
    pod.assert_room_is_exact(process)


def test_exported_memory_is_charged_once_while_its_descriptor_or_an_import_lives(pod):
    process = pod.process()
    handle = create_memory(process, SIZE, handles=FILE_DESCRIPTOR)
    descriptor = process.cuMemExportToShareableHandle(OUT, handle, FILE_DESCRIPTOR, 0)
    imported = process.cuMemImportFromShareableHandle(OUT, descriptor, FILE_DESCRIPTOR)
    for each in (handle, imported):
        process.cuMemRelease(each)
        assert pod.machine.holdings().vmm == SIZE
        pod.assert_room_is_exact(process)
    process.raw("close", descriptor)
    assert pod.machine.held() == CONTEXT
    pod.assert_room_is_exact(process)


def test_memory_released_while_an_array_maps_it_is_charged_until_the_array_goes(pod):
    watcher, process = pod.process(), pod.process()
    array = process.cuArray3DCreate_v2(OUT, array_shape(SIZE, DEFERRED_MAPPING))
    handle = create_memory(process, SIZE, usage=TILE_POOL)
    process.cuMemMapArrayAsync(struct.pack("8xQ40xI4xQ8xI12x", array, 1, handle, 1), 1, 0)
    process.cuMemRelease(handle)
    assert pod.machine.holdings().vmm == SIZE
    pod.assert_room_is_exact(watcher)
    process.cuArrayDestroy(array)
    pod.assert_room_is_exact(watcher)


def export(process):
    handle = create_memory(process, SIZE, handles=FILE_DESCRIPTOR)
    return process.cuMemExportToShareableHandle(OUT, handle, FILE_DESCRIPTOR, 0)


@pytest.mark.parametrize("with_agent", [True, False])
@pytest.mark.parametrize("imports", ["at once", "after the maker's exit", "never"])
def test_memory_that_outlives_its_makers_is_held_to_the_quota(make_pod, imports, with_agent):
    pod = make_pod(context=100 * MIB)
    if not with_agent:
        pod.stop_agent()
    sibling, kept = pod.process(), []
    with refused():
        while True:
            worker = pod.process()
            descriptor = sibling.take_descriptor(worker, export(worker))
            if imports != "at once":
                worker.kill()
            if imports == "never":
                kept.append(("close", descriptor))
                continue
            handle = sibling.cuMemImportFromShareableHandle(OUT, descriptor, FILE_DESCRIPTOR)
            kept.append(("cuMemRelease", handle))
            sibling.raw("close", descriptor)
            worker.kill()
    assert len(kept) == 8
    for call in kept:
        pod.assert_room_is_exact(sibling)
        assert sibling.raw(*call) == (0,)
    assert pod.machine.holdings().vmm == 0
    pod.assert_room_is_exact(sibling)
    assert pod.machine.peak() == QUOTA


def test_memory_with_several_holders_is_charged_once_until_the_last_has_gone(make_pod):
    pod = make_pod(context=100 * MIB)
    watcher, maker, *importers = (pod.process() for _ in range(4))
    descriptor = export(maker)
    for each in importers:
        own = each.take_descriptor(maker, descriptor)
        handle = each.cuMemImportFromShareableHandle(OUT, own, FILE_DESCRIPTOR)
        map_memory(each, handle, size=SIZE)
        each.cuMemRelease(handle)
        each.raw("close", own)
    for holder in (maker, *importers):
        assert pod.machine.holdings().vmm == SIZE
        pod.assert_room_is_exact(holder)
        pod.assert_room_is_exact(watcher)
        holder.kill()
    assert watcher.fill(2 * MIB) == QUOTA - 100 * MIB


def test_exports_beyond_the_ledgers_room_for_them_stay_with_their_maker(pod, process):
    for _ in range(300):
        handle = create_memory(process, 2 * MIB, handles=FILE_DESCRIPTOR)
        process.cuMemExportToShareableHandle(OUT, handle, FILE_DESCRIPTOR, 0)
        process.cuMemRelease(handle)
    pod.assert_room_is_exact(process)
