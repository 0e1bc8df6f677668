"""`selftest.py RECORD PATTERN...` runs those checks of the GPU suite on the simulator."""

import dataclasses
import functools
import os
import sys
from pathlib import Path

from gpufence.local.selftest import suite


def with_jax_told_of_a_gpu(body, trial):
    """JAX looks for /dev/nvidiactl before it tries CUDA, and the simulator has no device files."""
    from jax._src import hardware_utils

    hardware_utils.has_visible_nvidia_gpu = lambda: True
    body(trial)


def for_the_simulator(check):
    changes = {"needs_real_gpu": False, "seconds": 600, "held": check.held and HELD}
    if check.name.startswith("jax"):
        changes["body"] = functools.partial(with_jax_told_of_a_gpu, check.body)
    return dataclasses.replace(check, **changes)


HELD = "WITHOUT_THE_LIBRARY" not in os.environ


def main():
    checks = [for_the_simulator(check) for check in suite.choose(sys.argv[2:])]
    suite.selftest(checks, 0, "1x8Gi,context=400Mi", Path(sys.argv[1]), print)
