"""Which refusals count as recovered from, and which looks at the GPU's memory count."""

import time

import pytest

from gpufence.shim.evidence import read_observations
from tests.native.driver import refused
from tests.native.pod import GIB, MIB, QUOTA
from tests.native.puppet import OUT


def observations(pod, seconds_later=0):
    ledger = pod.folder.read_usage().values()
    now = None if seconds_later is None else time.monotonic() + seconds_later
    return read_observations(pod.folder.evidence_path, ledger, now)


def counts(pod, seconds_later=None):
    found = observations(pod, seconds_later)
    return found.unmet, found.evidence.recovered, found.largest_unmet // MIB


def refuse(process, size):
    with refused():
        process.alloc(size)


def test_a_refusal_is_unmet_only_once_its_time_to_recover_is_over(pod):
    began = time.monotonic()
    refuse(pod.process(), GIB)
    assert counts(pod, began - time.monotonic()) == (0, 0, 0)
    assert counts(pod, 11) == counts(pod) == (1, 0, 1024)


def test_a_retry_that_stays_below_the_peak_is_seen(pod):
    process = pod.process()
    process.cuMemFree_v2(process.alloc(700 * MIB))
    cache = process.alloc(500 * MIB)
    refuse(process, 300 * MIB)
    process.cuMemFree_v2(cache)
    process.alloc(2 * MIB)
    process.alloc(300 * MIB)
    assert counts(pod) == (0, 1, 0)


def test_making_do_with_less_is_no_recovery(pod):
    process = pod.process()
    refuse(process, GIB)
    process.alloc(500 * MIB)
    assert counts(pod) == (1, 0, 1024)


def test_what_is_refused_twice_running_is_unmet_whatever_follows(pod):
    process = pod.process()
    held = process.alloc(500 * MIB)
    refuse(process, 300 * MIB)
    refuse(process, 300 * MIB)
    process.cuMemFree_v2(held)
    process.alloc(300 * MIB)
    assert counts(pod, 0) == (2, 0, 300)


def test_a_process_that_starts_after_a_crash_does_not_recover_for_the_dead_one(pod):
    dead = pod.process()
    dead.alloc(700 * MIB)
    refuse(dead, 100 * MIB)
    dead.kill()
    pod.process().alloc(100 * MIB)
    assert counts(pod) == (1, 0, 100)


def test_only_what_is_taken_after_a_look_at_the_free_memory_counts(pod):
    process = pod.process()
    process.alloc(400 * MIB)
    process.cuMemGetInfo_v2(OUT, OUT)
    assert observations(pod).evidence.after_look == 0
    process.alloc(100 * MIB)
    assert observations(pod).evidence.after_look == 100 * MIB


def test_a_look_through_nvml_counts_for_the_pods_other_processes(pod):
    launcher = pod.start()
    launcher.nvmlInit_v2()
    launcher.nvmlDeviceGetMemoryInfo(launcher.nvmlDeviceGetHandleByIndex_v2(0, OUT), bytes(24))
    pod.process().alloc(100 * MIB)
    assert observations(pod).evidence.after_look == 100 * MIB


@pytest.mark.parametrize(
    "damage",
    [lambda path: path.unlink(), lambda path: path.write_bytes(b"evidence\2" + bytes(99))],
    ids=["missing", "later-version"],
)
def test_without_the_file_the_quota_holds_and_every_refusal_is_unmet(pod, damage):
    damage(pod.folder.evidence_path)
    process = pod.process()
    cache = process.alloc(500 * MIB)
    refuse(process, 300 * MIB)
    process.cuMemFree_v2(cache)
    process.alloc(300 * MIB)
    assert (counts(pod), observations(pod).evidence.observed) == ((1, 0, 300), 0)
    process.fill(2 * MIB)
    assert pod.machine.peak() == QUOTA
