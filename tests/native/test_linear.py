import os

import pytest

from tests.native.driver import refused
from tests.native.pod import CONTEXT, GIB, KIB, MIB, QUOTA, ROOM
from tests.native.puppet import OUT, CudaError


@pytest.mark.parametrize("context", [0, 106, 400, 556, 1200])
def test_a_client_gets_the_quota_less_its_context_exactly(make_pod, context):
    pod = make_pod(4 * GIB, context * MIB)
    process = pod.process()
    assert process.fill(64 * MIB) + process.fill(2 * MIB) == 4 * GIB - context * MIB
    assert pod.machine.held() == pod.machine.peak() == 4 * GIB


@pytest.mark.parametrize("size", [1, 700, 4 * KIB, 300 * KIB, MIB, MIB + 1, 3 * MIB, 5 * MIB + 1])
def test_sizes_that_the_driver_rounds_are_charged_as_it_does(pod, size):
    process = pod.process()
    process.alloc(ROOM - 12 * MIB)
    addresses = [process.alloc(size) for _ in range(2)]
    pod.assert_room_is_exact(process)
    for address in addresses:
        process.cuMemFree_v2(address)
        pod.assert_room_is_exact(process)
    assert pod.machine.peak() == QUOTA


def test_small_allocations_fill_their_last_block_and_open_no_other(pod):
    pod.stop_agent()
    process = pod.process()
    process.alloc(ROOM - 4 * MIB)
    assert process.fill(64 * KIB) == 4 * MIB
    assert pod.machine.peak() == QUOTA


def test_a_small_allocation_that_no_gap_can_hold_is_taken_back(pod):
    process = pod.process()
    process.alloc(ROOM - 2 * MIB)
    pieces = [process.alloc(256 * KIB) for _ in range(8)]
    for address in pieces[::2]:
        process.cuMemFree_v2(address)
    with refused():
        process.alloc(MIB)
    assert pod.machine.held() == QUOTA


def test_thousands_of_allocations_freed_out_of_order_leave_nothing(pod):
    process = pod.process()
    addresses = [process.alloc(8 * KIB) for _ in range(3000)]
    for address in addresses[::3] + addresses[:0:-3] + addresses[1::3]:
        process.cuMemFree_v2(address)
    assert pod.machine.held() == CONTEXT
    pod.assert_room_is_exact(process)


@pytest.mark.parametrize("size", [QUOTA, 2**42, 2**63, 2**64 - 1])
def test_absurd_sizes_are_refused_and_wrap_nothing(pod, size):
    process = pod.process()
    with refused():
        process.alloc(size)
    with refused():
        process.cuMemAllocPitch_v2(OUT, OUT, size, size, 4)
    pod.assert_room_is_exact(process)


def test_pitch_padding_is_charged(pod):
    process = pod.process()
    process.cuMemAllocPitch_v2(OUT, OUT, 513, 400_000, 4)
    assert pod.machine.holdings().linear > 1.9 * 513 * 400_000
    pod.assert_room_is_exact(process)


def test_managed_memory_counts_although_nvml_leaves_it_out(pod):
    process = pod.process()
    address = process.cuMemAllocManaged(OUT, 600 * MIB, 1)
    pod.assert_room_is_exact(process)
    process.cuMemFree_v2(address)
    pod.assert_room_is_exact(process)


def test_the_drivers_own_errors_stand_and_change_no_charge(pod):
    process = pod.process()
    address = process.alloc(100 * MIB)
    pod.machine.fail("cuMemAlloc", 999)
    pod.machine.fail("cuMemFree", 700)
    assert process.raw("cuMemAlloc_v2", OUT, 200 * MIB)[0] == 999
    assert process.raw("cuMemFree_v2", address)[0] == 700
    assert process.raw("cuMemFree_v2", address + 512)[0] == 1
    assert process.raw("cuMemAlloc_v2", 0, 2 * MIB)[0] == 1
    pod.assert_room_is_exact(process)
    process.cuMemFree_v2(address)
    with pytest.raises(CudaError):
        process.cuMemFree_v2(address)
    pod.assert_room_is_exact(process)


def test_a_call_too_early_gets_the_drivers_error(pod):
    process = pod.start()
    assert process.raw("cuMemAlloc_v2", OUT, 2 * GIB)[0] == 3
    process.cuInit(0)
    assert process.raw("cuMemAlloc_v2", OUT, 2 * GIB)[0] == 201


def test_each_gpu_has_its_own_quota_whatever_its_ordinal(make_pod):
    pod = make_pod(gpus=(0, 1))
    swapped, plain = pod.process(CUDA_VISIBLE_DEVICES="1,0"), pod.process(1)
    swapped.alloc(100 * MIB)
    assert plain.fill(2 * MIB) == QUOTA - 2 * CONTEXT - 100 * MIB
    pod.process(0).fill(4 * MIB)
    assert [pod.machine.held(0), pod.machine.held(1)] == [QUOTA, QUOTA]


def test_a_refusal_is_explained_once(make_pod):
    pod = make_pod(4 * GIB, 400 * MIB)
    pod.process()
    process = pod.process()
    process.alloc(3000 * MIB)
    for _ in range(3):
        with refused():
            process.alloc(512 * MIB)
    assert pod.messages == [
        "gpufence: refused 512Mi on GPU 0: this pod holds 3.7Gi of its 4Gi "
        "(800Mi is CUDA context, 2 processes). If the program fails, raise gpufence.io/memory."
    ]


def test_a_refusal_does_not_kill_a_program_whose_stderr_is_a_broken_pipe(pod):
    reader, writer = os.pipe()
    process = pod.process(stderr=writer)
    os.close(reader)
    os.close(writer)
    with refused():
        process.alloc(QUOTA)
    process.alloc(MIB)


def test_audit_mode_says_what_it_would_refuse_and_refuses_nothing(make_pod):
    pod = make_pod(audit=True)
    process = pod.process()
    process.alloc(2 * GIB)
    assert pod.machine.held() == CONTEXT + 2 * GIB
    assert pod.messages[0].startswith("gpufence: would have refused 2Gi on GPU 0")
    assert process.cuDeviceTotalMem_v2(OUT, 0) > 15 * GIB
    pod.process(1).alloc(2 * GIB)


@pytest.mark.parametrize("pitch", [128, 1024, 4096])
def test_many_narrow_rows_are_held_to_the_quota_whatever_the_pitch(make_pod, pitch):
    pod = make_pod(spec=f",pitch={pitch}")
    process = pod.process()
    with refused():
        process.cuMemAllocPitch_v2(OUT, OUT, 8, (ROOM + 2 * MIB) // pitch, 4)
    process.cuMemAllocPitch_v2(OUT, OUT, 8, ROOM // pitch, 4)
    assert pod.machine.peak() == QUOTA
