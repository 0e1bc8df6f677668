"""A process with more than one file of the driver, as an image with CUDA's compat folder has."""

import itertools
import shutil
from pathlib import Path

import pytest

from tests.native.driver import refused
from tests.native.pod import CONTEXT, GIB, MIB, QUOTA
from tests.native.puppet import OUT


def copy_of_driver(pod, name):
    """Beside the machine's books, where a simulated driver looks for them."""
    return shutil.copy(pod.machine.library_dir / "libcuda.so.1", pod.machine.library_dir / name)


def through(process, path):
    """A new thread, which opens that file and uses it."""
    thread = process.spawn("thread")
    thread.send("load", path)
    return thread


@pytest.mark.parametrize("with_agent", [True, False])
@pytest.mark.parametrize("order", [1, -1])
def test_two_copies_share_the_quota(pod, order, with_agent):
    if not with_agent:
        pod.stop_agent()
    paths = [pod.machine.library_dir / "libcuda.so.1", copy_of_driver(pod, "compat.so")][::order]
    process = pod.start()
    first, second = (through(process, path).enter() for path in paths)
    # Each copy hands out the same addresses, here for different sizes.
    addresses = first.alloc(100 * MIB), second.alloc(200 * MIB)
    for thread, address in zip((first, second), addresses, strict=True):
        pod.assert_room_is_exact(thread)
        thread.cuMemFree_v2(address)
    second.cuMemAllocAsync(OUT, 64 * MIB, 0)
    assert first.fill(2 * MIB) == QUOTA - 2 * CONTEXT - 64 * MIB
    assert second.fill(2 * MIB) == 0
    assert pod.machine.peak() == QUOTA


def test_copies_that_number_the_gpus_differently_charge_the_right_ones(make_pod):
    pod = make_pod(gpus=(0, 1))
    process = pod.process()
    process.raw("setenv", b"CUDA_VISIBLE_DEVICES\0", b"1\0", 1)
    other = through(process, copy_of_driver(pod, "compat.so")).enter()
    for thread in (process, other):
        thread.fill(2 * MIB)
    assert [pod.machine.peak(0), pod.machine.peak(1)] == [QUOTA, QUOTA]


@pytest.mark.parametrize("releases", [True, False])
def test_a_closed_copy_really_goes_and_the_next_is_held(pod, releases):
    process, copy = pod.start(), copy_of_driver(pod, "compat.so")
    probe = through(process, copy).enter()
    probe.alloc(100 * MIB)
    if releases:
        probe.cuDevicePrimaryCtxRelease_v2(0)
    probe.send("unload")
    probe.raw("getpid")
    assert str(copy) not in Path(f"/proc/{process.pid}/maps").read_text()
    process.enter().fill(2 * MIB)
    assert pod.machine.held() == pod.machine.peak() == QUOTA


def test_any_number_of_copies_may_come_and_go(make_pod):
    pod = make_pod(context=100 * MIB)
    process = pod.process()
    for name in itertools.islice(itertools.cycle("abc"), 9):
        probe = through(process, copy_of_driver(pod, name)).enter()
        with refused():
            probe.alloc(GIB)
        probe.cuDevicePrimaryCtxRelease_v2(0)
        probe.send("unload")
        probe.raw("getpid")
    pod.assert_room_is_exact(process)
