"""Runs of the suite that must fail. Each is a process of its own, since it loads a driver."""

import ctypes
import dataclasses
import os
import subprocess
import sys
import time
from pathlib import Path

from gpufence.agent.hardware.nvml import Nvml
from gpufence.local.selftest import runner, suite, training
from gpufence.local.selftest.check import Check

SPEC = "1x8Gi"
LIMIT = 100


def hangs(trial):
    trial.note(child=subprocess.Popen(["sleep", "600"]).pid)
    trial.read()  # The runner has had the note.
    Path(os.environ["HUNG"]).touch()
    time.sleep(600)


def crashes(trial):
    trial.note(before_crash_bytes=1 << 20)
    ctypes.string_at(0)


def raises(trial):
    raise ValueError("first line\nsecond line")


def exits_early(trial):
    trial.expect(True, "")
    os._exit(0)


def goes_on(trial):
    trial.expect(False, "one")
    trial.expect_size("two", 100 << 20, 50 << 20)


def lacks_a_framework(trial):
    training.framework("no_such_framework", "Imaginary")


def only_measures(trial):
    trial.note(call_seconds=0.002)


def passes(trial):
    trial.expect(True, "")


def _run(checks):
    sys.exit(suite.selftest(checks, 0, SPEC, Path(sys.argv[1]), print))


def named():
    """The clock leaps once a check hangs, so that no real time limit races a busy machine."""
    hung, clock = Path(sys.argv[1]).with_name("hung"), time.monotonic
    os.environ["HUNG"] = str(hung)
    time.monotonic = lambda: clock() + LIMIT * hung.exists()
    runner.GRACE_SECONDS = 60
    _run([Check(name, globals()[name], seconds=LIMIT) for name in sys.argv[2:]])


def without_the_library():
    _run([dataclasses.replace(check, held=False) for check in suite.choose(sys.argv[2:])])


def with_no_figure_by_pid():
    Nvml.processes = lambda *_: {}
    _run(suite.choose(sys.argv[2:]))


def with_a_driver_that_takes_twice_as_much():
    """In NVML's figures, once the probe has measured a context."""
    processes, run_check = Nvml.processes, suite.run_check

    def doubling(*arguments):
        Nvml.processes = lambda *gpu: {pid: 2 * used for pid, used in processes(*gpu).items()}
        return run_check(*arguments)

    suite.run_check = doubling
    _run(suite.choose(sys.argv[2:]))
