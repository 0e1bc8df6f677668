import platform
import struct

import pytest

from tests.native.allocators import ALLOCATORS
from tests.native.driver import DEFERRED_MAPPING, array_shape, refused
from tests.native.pod import CONTEXT, GIB, MIB, QUOTA
from tests.native.puppet import OUT


@pytest.mark.parametrize("with_agent", [True, False])
@pytest.mark.parametrize("name", ALLOCATORS)
def test_each_allocator_is_refused_charged_and_refunded(pod, name, with_agent):
    if not with_agent:  # So that no measurement can make up for a missing charge.
        pod.stop_agent()
    watcher, process = pod.process(), pod.process()
    base = 2 * CONTEXT + 2 * MIB * name.startswith("graph")  # The refused graph stays.
    with refused():
        ALLOCATORS[name](process, 448 * MIB)
    assert pod.machine.peak() == base

    free = ALLOCATORS[name](process, 256 * MIB)
    assert pod.machine.held() == base + 256 * MIB
    pod.assert_room_is_exact(watcher)

    free()
    process.cuCtxSynchronize()
    assert pod.machine.held() == base
    pod.assert_room_is_exact(watcher)
    assert pod.machine.peak() == QUOTA


def test_all_of_a_mipmaps_levels_are_charged(pod):
    pod.stop_agent()
    process = pod.process()
    process.cuMipmappedArrayCreate(OUT, array_shape(300 * MIB), 12)
    assert pod.machine.holdings().array > 390 * MIB
    pod.assert_room_is_exact(process)


def test_the_block_of_a_small_array_is_charged(pod):
    pod.stop_agent()
    process = pod.process()
    handle = process.cuArray3DCreate_v2(OUT, array_shape(MIB // 2))
    pod.assert_room_is_exact(process)
    process.cuArrayDestroy(handle)
    pod.assert_room_is_exact(process)


def test_an_array_without_memory_of_its_own_is_free(pod):
    process = pod.process()
    process.cuArray3DCreate_v2(OUT, array_shape(4 * GIB, DEFERRED_MAPPING))
    pod.assert_room_is_exact(process)


def test_memory_opened_by_ipc_is_charged_to_its_exporter_only(pod):
    exporter, importer = pod.process(), pod.process()
    _, handle = exporter.raw("cuIpcGetMemHandle", bytes(64), exporter.alloc(300 * MIB))
    # The handle is passed by value: on the stack on x86-64, and by reference on aarch64.
    on_stack = (1, 0, 0, 0, 0, *struct.unpack("8Q", handle))
    importer.cuIpcOpenMemHandle_v2(
        OUT, *(on_stack if platform.machine() == "x86_64" else (handle, 1))
    )
    pod.assert_room_is_exact(importer)
