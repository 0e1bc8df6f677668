"""Lookups on the simulator. tests/real makes the same ones on NVIDIA's own libraries."""

import shutil

import pytest

from gpufence.shim.files import LIBRARY
from tests.loading.lookups import check_copies, check_every_lookup, check_first_calls


def test_every_lookup_gives_the_drivers_answer_or_its_hook(machine):
    check_every_lookup(machine.library_dir / "libcuda.so.1", "dlsym")


@pytest.mark.parametrize("route", ["linked", "dlsym"])
def test_a_lookup_may_be_the_first_call(machine, route):
    check_first_calls(machine.library_dir / "libcuda.so.1", route)


def test_a_wrapper_that_comes_before_us_is_led_to_our_hook(system, machine):
    preload = [system.neighbour("first", "WRAPS_THE_DRIVER"), LIBRARY]
    words = ["open-global", "libcuda.so.1", "open", preload[0], "ask", "first_next", "cuMemFree_v2"]
    answers = system.run(
        system.program("host"), *words, preload=preload, driver=machine.library_dir
    )
    assert answers == ["cuMemFree_v2 [] [] libgpufence.so cuMemFree_v2"]


def test_a_driver_loaded_after_a_failed_lookup_is_still_hooked(system, machine):
    words = ["default", "nvmlDeviceGetMemoryInfo", "open", "libnvidia-ml.so.1"]
    words += ["in", "nvmlDeviceGetMemoryInfo", "in", "nvmlInit_v2"]
    answers = system.run(
        system.program("host"), *words, preload=[LIBRARY], driver=machine.library_dir
    )
    files = [answer.split()[-2] for answer in answers]
    assert files == ["null", "libgpufence.so", "libnvidia-ml.so.1"]


@pytest.mark.parametrize("place", [0, 1])
def test_lookups_are_hooked_beside_a_preload_that_also_replaces_dlsym(system, machine, place):
    preload = [system.neighbour("tracer", "WRAPS_DLSYM")]
    preload.insert(place, LIBRARY)
    words = ["open", machine.library_dir / "libcuda.so.1", "in", "cuMemAlloc_v2"]
    (answer,) = system.run(system.program("host"), *words, preload=preload)
    assert answer.endswith("libgpufence.so cuMemAlloc_v2")


def copies(machine, count):
    driver = machine.library_dir / "libcuda.so.1"
    return [shutil.copy(driver, driver.with_name(f"copy-{number}")) for number in range(count)]


def test_each_of_four_copies_is_hooked(machine):
    check_copies(copies(machine, 4))


def test_a_fifth_copy_is_refused_with_a_message(system, machine):
    words = [word for each in copies(machine, 5) for word in ("open", each, "in", "cuMemAlloc_v2")]
    done = system.start(system.program("host"), *words, preload=[LIBRARY])
    assert done.stdout.splitlines()[-1].endswith("null -")
    assert "copy-4: a process can use 4 copies of the driver at one time" in done.stderr
