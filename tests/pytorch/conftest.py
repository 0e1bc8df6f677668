import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pytorch.harness.python import environment
from toolchain.zig import ROOT

GPUFENCE = Path(sys.executable).with_name("gpufence")
ALLOCATORS = {
    "default": "",
    "expandable": "expandable_segments:True",
    "async": "backend:cudaMallocAsync",
}


def pytest_collection_modifyitems(items):
    for item in items:  # Whichever comes first also fetches PyTorch.
        item.add_marker(pytest.mark.timeout(1800))


@pytest.fixture
def run():
    """`gpufence run` with these words, on a 24Gi GPU whose contexts take 400Mi."""

    def run(*words, allocator="default", stderr=subprocess.PIPE):
        return subprocess.run(
            [GPUFENCE, "run", "--simulate=1x24Gi,context=400Mi", *words],
            env=environment() | {"PYTORCH_ALLOC_CONF": ALLOCATORS[allocator]},
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )

    return run


@pytest.fixture
def program(run):
    """What one of programs.py's functions finds under a quota of 4Gi, and gpufence's lines."""

    def program(name, allocator="default"):
        done = run("--memory=4Gi", "python", "tests/pytorch/programs.py", name, allocator=allocator)
        assert done.returncode == 0, done.stderr
        lines = [line for line in done.stderr.splitlines() if line.startswith("gpufence")]
        return json.loads(done.stdout), "\n".join(lines)

    return program
