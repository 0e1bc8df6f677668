"""One thread's trouble is not another's, and a passing failure is not remembered."""

import resource

import pytest

from tests.native.driver import refused
from tests.native.pod import CONTEXT, MIB, QUOTA, ROOM
from tests.native.puppet import OUT
from tests.native.test_agent_outage import NVML_CALL


@pytest.mark.parametrize("waits_in", [NVML_CALL, "cuDevicePrimaryCtxRetain"])
def test_a_thread_that_is_cancelled_in_a_hook_leaves_nothing_locked(pod, waits_in):
    process = pod.start()
    process.cuInit(0)
    other, doomed = process.spawn("thread"), process.spawn("thread")
    with pod.machine.paused(waits_in):
        doomed.send("cuDevicePrimaryCtxRetain", OUT, 0)
        pod.machine.wait_until_inside(waits_in)
        process.send("cancel")
        process.send("getpid")
        assert process.answers_within(20 if waits_in == NVML_CALL else 0.1) == (
            waits_in == NVML_CALL
        )
    process.receive()
    other.send("cuDevicePrimaryCtxRetain", OUT, 0)
    assert other.answers_within(20)
    other.receive()
    assert other.enter().fill(2 * MIB) == ROOM


@pytest.mark.parametrize("files_were_open", [False, True])
def test_cuda_works_once_descriptors_are_free_again(pod, files_were_open):
    process = pod.start()
    process.cuInit(0)
    if files_were_open:
        process.raw("cuMemFree_v2", 0)
    limits = resource.prlimit(process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    with refused():
        process.cuDevicePrimaryCtxRetain(OUT, 0)
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, limits)
    assert process.enter().fill(2 * MIB) == ROOM
    assert "/ledger: Too many open files. Try again" in pod.messages[0]


def test_a_slow_allocation_holds_up_no_other_thread(pod):
    process = pod.process()
    slow = process.spawn("thread").enter()
    address = process.cuMemAllocAsync(OUT, 64 * MIB, 0)
    pool = process.cuDeviceGetDefaultMemPool(OUT, 0)
    with pod.machine.paused("cuMemAllocAsync", after=True):
        slow.send("cuMemAllocAsync", OUT, 256 * MIB, 0)
        pod.machine.wait_until_inside("cuMemAllocAsync")
        for call in (
            ("cuMemFreeAsync", address, 0),
            ("cuCtxSynchronize",),
            ("cuMemGetInfo_v2", OUT, OUT),
            ("cuMemAllocFromPoolAsync", OUT, 32 * MIB, pool, 0),
            ("cuMemAlloc_v2", OUT, 100 * MIB),
        ):
            process.send(*call)
            assert process.answers_within(20), call
            assert process.receive()[0] == 0
    assert slow.receive()[0] == 0
    assert pod.machine.held() == CONTEXT + (256 + 32 + 100) * MIB
    process.fill(2 * MIB)
    assert pod.machine.held() == pod.machine.peak() == QUOTA
