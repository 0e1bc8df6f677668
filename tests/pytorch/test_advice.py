"""What `gpufence run` makes of PyTorch's own allocators."""

import re
import shlex
import subprocess

import pytest

from toolchain.zig import ROOT


@pytest.mark.parametrize("allocator", ["default", "expandable"])
def test_each_time_that_pytorch_drops_its_cache_counts_as_a_recovery(program, allocator):
    found, lines = program("varied", allocator)
    assert found["retries"] > 0
    assert "GPU 0, {retries} refused, {retries} of them recovered from.".format_map(found) in lines
    assert lines.endswith("Keep this:\ngpufence.io/memory: 4Gi")


def test_a_tensor_that_fails_in_small_steps_leaves_the_need_unknown(program):
    _, lines = program("too_large", "expandable")
    assert "2 refused, up to 20Mi" in lines
    assert lines.endswith("Its need is unknown: find it with gpufence run --fit.")


def test_a_share_of_the_total_is_not_lowered(program):
    _, lines = program("share_of_total")
    assert "so it may size itself" in lines
    assert lines.endswith("gpufence.io/memory: 4Gi")


def test_the_readmes_command_prints_what_it_shows_and_its_request_is_then_kept(run):
    readme = (ROOT / "README.md").read_text()
    arguments, shown = re.search(r"\$ make pytorch ARGS='(.*)'\n([^`]*)", readme).groups()
    fitted = run(*shlex.split(arguments), stderr=subprocess.STDOUT)
    printed = iter(fitted.stdout.splitlines())
    lines = [line for line in shown.splitlines() if line != "..."]
    assert fitted.returncode == 0
    assert [line for line in lines if line in printed] == lines, fitted.stdout

    request = lines[-1].removeprefix("gpufence.io/memory: ")
    again = run("--memory", request, "python", "examples/train.py")
    assert (again.returncode, again.stderr.splitlines()[-1]) == (0, lines[-1])
