"""A shell starts, and a client is held. tests/real runs these on other builds of glibc too."""

import shutil

import pytest

from gpufence.core.quantity import MIB
from gpufence.shim.folder import PodFolder
from gpufence.shim.quota import GpuQuota, Quota


def pod_on(machine, parent):
    folder = PodFolder(parent / "pod")
    folder.create(Quota((GpuQuota(machine.gpus[0].uuid, 1024 * MIB, machine.context_size),)))
    return folder.path


def run_plugin(system, machine, tmp_path, *macros, after=(), words=("open",)):
    """What it prints, once it has proved to be held."""
    plugin, start = system.plugin(machine, *macros), [*words, "libcuda.so.1", "init"]
    done = system.start(
        *(system.program("host"), *start, "open", plugin),
        preload=[system.library, *after],
        driver=machine.library_dir,
        GPUFENCE_DIR=pod_on(machine, tmp_path),
    )
    assert machine.peak() == (300 + 11 * 64) * MIB, done
    return done.stdout


class TestShell:
    def test_a_shell_starts_and_forks(self, system):
        script = 'echo "$(echo forked)"; while read -r line; do echo "$line"; done </proc/self/maps'
        first, *maps = system.run(system.shell, "-c", script, preload=[system.library])
        assert first == "forked"
        assert any(system.library.name in line for line in maps)


class TestClient:
    @pytest.mark.parametrize("route", ["handle", "global", "cuGetProcAddress"])
    def test_a_client_is_held_to_its_quota(self, system, machine, tmp_path, route):
        done = system.start(
            system.program("client"),
            route,
            preload=[system.library],
            driver=machine.library_dir,
            GPUFENCE_DIR=pod_on(machine, tmp_path),
        )
        assert done.stdout == "2\n", done
        assert done.stderr.startswith("gpufence: refused 64Mi on GPU 0")
        assert machine.peak() == (300 + 11 * 64) * MIB

    def test_a_plugin_that_asks_for_the_next_definition_is_held(self, system, machine, tmp_path):
        assert run_plugin(system, machine, tmp_path, "BY_NEXT") == "2\n"

    def test_a_wrapper_after_us_sees_every_call(self, system, machine, tmp_path):
        after = [system.neighbour("profiler", "COUNTS_ALLOCATIONS")]
        printed = run_plugin(system, machine, tmp_path, after=after, words=["open-global"])
        assert printed == "." * 12 + "2\n"

    def test_linked_calls_leave_a_copy_that_has_been_closed(self, system, machine, tmp_path):
        copy = shutil.copy(machine.library_dir / "libcuda.so.1", machine.library_dir / "compat.so")
        words = ["open", copy, "in", "cuMemAlloc_v2", "close", "open"]
        assert run_plugin(system, machine, tmp_path, words=words).endswith("\n2\n")


# Not on glibc 2.17, where this hangs without the library too.
def test_a_constructor_may_wait_for_a_thread_that_uses_cuda(system, machine, tmp_path):
    assert run_plugin(system, machine, tmp_path, "IN_A_THREAD") == "2\n"
