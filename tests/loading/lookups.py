"""Holds a driver's answers under the library against its answers without it."""

import re

from gpufence.shim.files import LIBRARY
from tests.loading.elf import HOOKS, Elf
from tests.loading.system import System

HERE = System()
ODD_NAMES = ("", "cu", "cuNoSuchThing", "cumemalloc", "nvmlDeviceGetMemoryInfo")
# Entry point, name, flags, version: old, new, per-thread, unknown, too old, too new, a bad flag.
FIRST_CALLS = [
    (str(entry), name, str(flags), str(version))
    for entry in (1, 2)
    for name, flags, version in (
        ("cuMemAlloc", 0, 2000),
        ("cuMemAlloc", 0, 12000),
        ("cuMemAllocAsync", 2, 12000),
        ("cuNoSuchThing", 0, 12000),
        ("cuMemAllocAsync", 0, 7000),
        ("cuMemAlloc", 0, 99000),
        ("cuMemAlloc", 4, 12000),
    )
]


def base_name(symbol):
    return re.sub(r"(_v\d+)?(_pt(sz|ds))?$", "", symbol)


def names_of(driver):
    exports = {name for name in Elf(driver).exports if name.startswith("cu")}
    return sorted({*exports, *HOOKS, *map(base_name, exports), *ODD_NAMES})


def as_hooked(line):
    """The driver's answer, with our hook of the very same name in place of a hooked function."""
    *question, _, symbol = line.split(" ")
    return " ".join((*question, LIBRARY.name, symbol)) if symbol in HOOKS else line


def ask_both(driver, *arguments, stdin=""):
    """The answers without the library, and with it."""
    return [
        HERE.run(HERE.program("lookups"), *arguments, preload=preload, stdin=stdin)
        for preload in ([driver], [LIBRARY, driver])
    ]


def check_every_lookup(driver, route):
    """Returns the driver's own answers."""
    own, ours = ask_both(driver, route, stdin="\n".join(names_of(driver)) + "\n")
    wrong = [(a, b) for a, b in zip(own, ours, strict=False) if as_hooked(a) != b]
    assert (wrong[:5], len(ours)) == ([], len(own)), wrong[:5]
    reached = {line.split(" ")[-1] for line in ours if LIBRARY.name in line}
    assert reached == HOOKS & Elf(driver).exports
    return own


def check_first_calls(driver, route):
    answers = [ask_both(driver, route, *call) for call in FIRST_CALLS]
    for (own,), (ours,) in answers:
        assert ours == as_hooked(own), (own, ours)
    hooked = [ours.split(" ")[-1] for _, (ours,) in answers if LIBRARY.name in ours]
    assert hooked[:3] == ["cuMemAlloc", "cuMemAlloc_v2", "cuMemAllocAsync_ptsz"], hooked


def check_copies(drivers):
    """Each file gets entry points of its own, which lead to that file."""
    words = [
        word for each in drivers for word in ("open", each, "in", "cuMemAlloc_v2", "ask-driver")
    ]
    own, ours = (HERE.start(HERE.program("host"), *words, preload=each) for each in ([], [LIBRARY]))
    own, ours = (each.stdout.splitlines() for each in (own, ours))
    assert all(LIBRARY.name in line for line in ours[::2]), ours
    assert ours[1::2] == own[1::2]
    assert len(set(own[1::2])) == len(drivers)
