"""What programs see of their GPU."""

import struct

import pytest

from tests.native.nvml import INSUFFICIENT_SIZE, MEMORY_V2, listed, nvml_device
from tests.native.pod import CONTEXT, GIB, MIB, QUOTA, ROOM
from tests.native.puppet import OUT, number


@pytest.mark.parametrize("suffix", ["", "_v2"])
def test_cudas_total_leaves_room_for_a_context_so_92_percent_of_it_fits(pod, suffix):
    process = pod.process()
    assert getattr(process, f"cuDeviceTotalMem{suffix}")(OUT, 0) == ROOM
    assert getattr(process, f"cuMemGetInfo{suffix}")(OUT, OUT) == [ROOM, ROOM]
    process.alloc(ROOM * 92 // 100)
    assert getattr(process, f"cuMemGetInfo{suffix}")(OUT, OUT) == [QUOTA - pod.machine.held(), ROOM]


def test_free_follows_the_pod_and_not_its_neighbours(pod):
    process, sibling = pod.process(), pod.process()
    sibling.alloc(100 * MIB)
    ours = pod.machine.held()
    pod.neighbour().alloc(4 * GIB)
    assert process.cuMemGetInfo_v2(OUT, OUT)[0] == QUOTA - ours
    sibling.kill()
    assert process.cuMemGetInfo_v2(OUT, OUT)[0] == ROOM


def test_free_is_never_more_than_the_gpu_really_has(pod):
    process, hog = pod.process(), pod.neighbour()
    hog.alloc(hog.cuMemGetInfo_v2(OUT, OUT)[0] - 10 * MIB)
    assert process.cuMemGetInfo_v2(OUT, OUT)[0] == 10 * MIB


def test_free_and_allocated_never_pass_total_when_a_context_is_under_its_estimate(make_pod):
    process = make_pod(estimate=500 * MIB).process()
    assert process.cuMemGetInfo_v2(OUT, OUT) == [524 * MIB, 524 * MIB]
    process.alloc(100 * MIB)
    assert process.cuMemGetInfo_v2(OUT, OUT) == [424 * MIB, 524 * MIB]


def test_nvml_shows_the_quota_and_the_pods_use(pod):
    pod.process().alloc(100 * MIB)
    used = pod.machine.held()
    pod.neighbour().alloc(4 * GIB)
    watcher = pod.start()
    device = nvml_device(watcher)
    _, v1 = watcher.raw("nvmlDeviceGetMemoryInfo", device, bytes(24))
    _, v2 = watcher.raw("nvmlDeviceGetMemoryInfo_v2", device, MEMORY_V2)
    assert struct.unpack("3Q", v1) == (QUOTA, QUOTA - used, used)
    assert struct.unpack("8x4Q", v2) == (QUOTA, 0, QUOTA - used, used)


@pytest.mark.parametrize("pids", ["local", "zero", "host"])
@pytest.mark.parametrize(("suffix", "record"), [("", 16), ("_v2", 24), ("_v3", 24)])
def test_nvml_lists_the_pods_processes_only(make_pod, suffix, record, pids):
    pod = make_pod(spec=f",pids={pids}")
    ours, dead = pod.process(), pod.process()
    ours.alloc(100 * MIB)
    pod.neighbour()
    dead.kill()
    assert listed(ours, f"nvmlDeviceGetComputeRunningProcesses{suffix}", record) == {
        ours.pid: pod.machine.held(pid=ours.pid)
    }
    for kind in ("Graphics", "MPSCompute"):
        assert listed(ours, f"nvmlDeviceGet{kind}RunningProcesses{suffix}", record) == {}


def test_a_size_query_counts_the_pods_processes(pod):
    process = pod.process()
    pod.neighbour()
    device = nvml_device(process)
    result, count = process.raw("nvmlDeviceGetComputeRunningProcesses_v3", device, bytes(4), 0)
    assert (result, number(count)) == (INSUFFICIENT_SIZE, 1)
    details = struct.pack("3I4xQ", 0x01000018, 0, 0, 0)
    result, details = process.raw("nvmlDeviceGetRunningProcessDetailList", device, details)
    assert (result, number(details, 8) % 2**32) == (INSUFFICIENT_SIZE, 1)


def test_nvmls_errors_stand_and_ours_never_replace_its_answers(pod):
    process = pod.process()
    device = nvml_device(process)
    pod.machine.fail("nvmlDeviceGetMemoryInfo", 15)
    assert process.raw("nvmlDeviceGetMemoryInfo", device, bytes(24))[0] == 15
    assert process.raw("nvmlDeviceGetMemoryInfo_v2", device, bytes(40))[0] == 25

    pod.folder.quota_path.unlink()
    late = pod.start()
    assert late.raw("nvmlDeviceGetMemoryInfo", nvml_device(late), bytes(24))[0] == 0
    assert listed(late, "nvmlDeviceGetComputeRunningProcesses_v3") == {process.pid: CONTEXT}


def test_a_card_with_unified_memory_is_listed_with_cudas_size_and_capped(make_pod):
    pod = make_pod(spec=",memory=unified")
    assert [device.total for device in pod.node.devices] == [16 * GIB - 256 * MIB] * 2
    process = pod.process()
    assert process.fill(2 * MIB) == ROOM
    assert pod.node.nvml.used(pod.node.devices[0].uuid) == pod.machine.peak() == QUOTA
    assert process.raw("nvmlDeviceGetMemoryInfo", nvml_device(process), bytes(24))[0] == 3
