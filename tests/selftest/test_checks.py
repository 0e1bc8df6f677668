import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpufence.local.selftest.checks import CHECKS, assumptions
from toolchain.zig import ROOT


def test_the_driver_checks_pass_on_the_simulator_and_say_that_it_is_one(selftest):
    run = selftest("--simulate", "2x8Gi,context=400Mi", "--gpu", "1")
    assert run.stdout.startswith("SIMULATED GPU 1:")
    assert "on a SIMULATED GPU" in run.stdout.splitlines()[-1]
    assert run.record["simulated"] == "2x8Gi,context=400Mi"
    assert run.record["context_estimate_bytes"] == 400 << 20
    assert list(run.checks) == list(CHECKS)

    for name, result in run.checks.items():
        if CHECKS[name].needs_real_gpu:
            assert result["not_run"] == "needs a real GPU"
        elif name in ("mig-instance", "mps-clients", "driver-limit"):
            assert result["not_run"].startswith("not applicable: ")
        elif name == "nvml-pid-namespace":  # It needs the right to make one.
            assert result["outcome"] in ("measured", "not run"), result
        else:
            only_measures = name in ("graph-instantiation", "speed-nvml")
            assert result["outcome"] == ("measured" if only_measures else "passed"), result
            assert result["facts"], result
    assert not any(run.checks[check.name]["output"] for check in assumptions.checks)
    assert run.status == 0


def test_each_assumption_about_sizes_fails_on_a_driver_that_takes_more(faulty):
    names = ["context-size", "blocks", "pool-growth", "array-twin", "graph-memory"]
    run = faulty("with_a_driver_that_takes_twice_as_much", *names)
    assert (run.status, run.outcomes) == (1, dict.fromkeys(names, "failed"))
    assert not [name for name, check in run.checks.items() if "Traceback" in check["output"]]


@pytest.mark.parametrize(
    ("setting", "check"), [("mig=4Gi", "mig-instance"), ("mps=on", "mps-clients")]
)
def test_mig_and_mps_are_checked_where_they_are_in_use(selftest, setting, check):
    run = selftest("--simulate", f"8Gi,{setting}", "--only", check, "--only", "view-nvml")
    assert run.outcomes == {"view-nvml": "passed", check: "passed"}, run.stdout


def test_every_check_of_the_library_fails_without_it(faulty):
    names = [name for name, check in CHECKS.items() if check.held and not check.needs_real_gpu]
    run = faulty("without_the_library", *names)
    assert run.outcomes == dict.fromkeys(names, "failed")
    assert "took 3500Mi under a quota of 3072Mi" in run.checks["quota-linear"]["failures"]
    assert not [name for name, check in run.checks.items() if "Traceback" in check["output"]]


def test_where_nvml_has_no_figure_by_pid_that_is_reported_and_the_whole_gpu_judges(faulty):
    run = faulty("with_no_figure_by_pid", "nvml-process", "quota-lin*")
    assert run.outcomes == {"quota-linear": "passed", "nvml-process": "failed"}
    full = run.checks["quota-linear"]["facts"]["full_bytes"]
    assert full == {"nvml": 0, "gpu": 3 << 30, "ledger": 3 << 30}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--only", "nothing"], "no check matches 'nothing'"),
        (["--simulate", "1x8Gi", "--gpu", "1"], "there is no GPU 1"),
        (["--simulate", "1x2Gi"], "the checks need 3.5Gi"),
        (["--simulate", "many"], "bad SPEC"),
        (["--simulate", "1x8Gi", "--record", "."], "cannot write ."),
    ],
)
def test_a_mistake_gets_one_line(selftest, options, message):
    run = selftest(*options)
    assert (run.status, run.stdout, run.stderr.count("\n")) == (1, "", 1)
    assert message in run.stderr


def test_without_a_gpu_it_says_so_and_fails(selftest, tmp_path):
    (tmp_path / "libnvidia-ml.so.1").touch()  # Hides the driver, on a machine that has one.
    run = selftest(LD_LIBRARY_PATH=str(tmp_path))
    assert (run.status, run.stdout, run.stderr.count("\n")) == (1, "", 1)
    assert run.stderr.startswith("gpufence: no GPU")


def test_it_runs_from_a_checkout_with_only_three_packages(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    (site := tmp_path / "site").mkdir()
    (site / "gpufence").symlink_to(ROOT)
    installed = Path(pytest.__file__).parent.parent
    for pattern in ("pynvml.py", "click", "cffi", "_cffi_backend*", "pycparser"):
        for path in installed.glob(pattern):
            (site / path.name).symlink_to(path)
    start = "from gpufence.cli.main import main; main()"
    options = ["--simulate=1x8Gi", "--only=view-nvml", "--only=nvml-ipc"]
    done = subprocess.run(
        [tmp_path / "bare/bin/python", "-c", start, "selftest", *options],
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert "2 passed, 0 failed" in done.stdout, done.stdout + done.stderr
