"""The GPU suite's checks of frameworks, apart from their arithmetic: no kernel runs here."""

import json
import subprocess

import pytest

from gpufence.local.selftest.check import ARITHMETIC
from gpufence.local.selftest.checks import CHECKS
from tests.pytorch.harness.python import environment
from toolchain.zig import ROOT

NAMES = [
    *(name for name in CHECKS if name.startswith("pytorch")),
    "jax-preallocation",
    "jax-on-demand",
]


def result_of(name, record, **variables):
    variables |= {"PYTHONPATH": str(ROOT), "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
    subprocess.run(
        ["python", "-c", "from tests.pytorch.selftest import main; main()", record, name],
        env=environment(name.partition("-")[0]) | variables,
        cwd=record.parent,
        check=True,
    )
    (result,) = json.loads(record.read_text())["checks"]
    assert not result["not_run"]
    return result, [each for each in result["failures"] if not each.startswith(ARITHMETIC)]


@pytest.mark.parametrize("name", NAMES)
def test_a_frameworks_check_passes(name, tmp_path):
    result, failures = result_of(name, tmp_path / "record.json")
    assert failures == []
    assert result["facts"]


@pytest.mark.parametrize("name", ["pytorch-default", "jax-on-demand"])
def test_it_fails_without_the_library(name, tmp_path):
    _, failures = result_of(name, tmp_path / "record.json", WITHOUT_THE_LIBRARY="1")
    assert any(failure.startswith("took ") for failure in failures), failures
