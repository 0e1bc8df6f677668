"""NVIDIA's own libcuda and cudart. Their lookups work with no GPU."""

from pathlib import Path

import pytest

from gpufence.shim.files import LIBRARY
from tests.loading import lookups
from tests.loading.elf import HOOKS, Elf
from tests.loading.lookups import HERE, as_hooked, base_name
from tests.loading.system import BUILT, SOURCES
from tests.real import downloads
from toolchain.zig import compile_c

HOOKED_BASES = set(map(base_name, HOOKS))


@pytest.fixture(params=downloads.DRIVERS)
def driver(request, fetched):
    return downloads.libcuda(request.param)


def test_every_lookup_gives_the_drivers_answer_or_its_hook(driver):
    answers = [line.split(" ") for line in lookups.check_every_lookup(driver, "dlsym")]
    variants = {
        symbol
        for _, name, *_, file, symbol in answers
        if name.strip("'") in HOOKED_BASES and file.startswith("libcuda")
    }
    assert len(variants) > 80
    assert not variants - HOOKS, "the driver hands out a variant that hooks.def lacks"


def test_no_exported_variant_of_a_hooked_function_is_left_out(driver):
    assert not {name for name in Elf(driver).exports if base_name(name) in HOOKED_BASES} - HOOKS


@pytest.mark.parametrize("route", ["linked", "dlsym"])
def test_a_lookup_may_be_the_first_call(driver, route):
    lookups.check_first_calls(driver, route)


@pytest.mark.parametrize("version", downloads.RUNTIMES)
def test_cudart_is_handed_the_drivers_answer_or_its_hook(driver, version):
    source, headers = Path(__file__).with_name("spy.c"), [SOURCES / "where.h"]
    spy = compile_c(BUILT / "spy", [source], ["-ldl", "-rdynamic"], headers=headers)
    own, ours = (
        HERE.run(spy, downloads.cudart(version), preload=preload, driver=driver.parent)
        for preload in ([], [LIBRARY])
    )
    assert ours == [*map(as_hooked, own)]
    reached = {line.split(" ")[-1] for line in ours if LIBRARY.name in line}
    assert reached >= {"cuMemAlloc_v2", "cuMemAllocAsync_ptsz", "cuDevicePrimaryCtxReset"}
    given = {line.split(" ")[-1] for line in own}
    assert not {symbol for symbol in given if base_name(symbol) in HOOKED_BASES} - HOOKS


@pytest.mark.parametrize("order", [1, -1])
def test_three_versions_in_one_process_are_each_hooked(fetched, order):
    lookups.check_copies([*map(downloads.libcuda, downloads.DRIVERS)][::order])


def test_a_driver_that_was_closed_makes_way_for_another(fetched):
    words = []
    for version in downloads.DRIVERS * 2:
        words += ["open", downloads.libcuda(version), "in", "cuMemAlloc_v2", "ask-driver", "close"]
    own, ours = (HERE.run(HERE.program("host"), *words, preload=each) for each in ([], [LIBRARY]))
    assert ours[1::2] == own[1::2]
    assert all(LIBRARY.name in line for line in ours[::2])


def test_a_plugin_that_asks_for_the_next_definition_gets_our_hook(driver):
    words = [
        "open",
        driver,
        "open",
        HERE.neighbour("plugin"),
        "ask",
        "plugin_next",
        "cuMemAlloc_v2",
    ]
    (answer,) = HERE.run(HERE.program("host"), *words, preload=[LIBRARY])
    assert answer.endswith(f"{LIBRARY.name} cuMemAlloc_v2")
