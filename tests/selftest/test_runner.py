import time
from pathlib import Path
from types import SimpleNamespace

from gpufence.local.selftest import suite
from gpufence.local.selftest.checks import CHECKS
from gpufence.local.selftest.runner import GRACE_SECONDS, Result


def test_no_failure_stops_the_rest_and_each_says_what_happened(faulty):
    run = faulty("named", "crashes", "raises", "exits_early", "goes_on", "only_measures", "passes")
    assert run.status == 1
    assert {name: check["failures"] for name, check in run.checks.items()} == {
        "crashes": ["died of signal 11: Segmentation fault"],
        "raises": ["ValueError: first line"],
        "exits_early": ["exited with status 0 before its end"],
        "goes_on": ["one", "two is 100Mi, not 50Mi"],
        "only_measures": [],
        "passes": [],
    }
    assert run.checks["crashes"]["facts"] == {"before_crash_bytes": 1 << 20}
    assert "in crashes" in run.checks["crashes"]["output"]
    assert "before_crash=1Mi" in run.stdout
    assert "call=2ms" in run.stdout
    assert "1 passed, 4 failed, 1 measured, 0 not run" in run.stdout


def _is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_hung_check_shows_its_stack_and_is_ended_with_its_children(faulty):
    run = faulty("named", "hangs", "passes")
    assert run.outcomes == {"hangs": "failed", "passes": "passed"}
    hung = run.checks["hangs"]
    assert hung["failures"] == ["did not end within 100 s"]
    assert "in hangs" in hung["output"]
    assert not _is_running(hung["facts"]["child"])


def test_a_missing_framework_is_named_and_is_no_pass(faulty):
    run = faulty("named", "lacks_a_framework")
    assert run.outcomes == {"lacks_a_framework": "not run"}
    assert "Imaginary is not installed" in run.stdout
    assert run.status == 1


def test_if_every_check_hangs_each_gets_a_turn_and_the_run_ends_in_8_minutes(monkeypatch):
    clock, limits = SimpleNamespace(now=0.0), []

    def hang(check, node, pod, seconds):
        limits.append(seconds)
        clock.now += seconds
        return Result(check.name)

    monkeypatch.setattr(suite, "run_check", hang)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    checks = list(CHECKS.values())
    list(suite.run_all(checks, SimpleNamespace(machine=None), None, suite.SECONDS))
    assert all(
        limit >= check.seconds * suite.KEPT_FRACTION
        for limit, check in zip(limits, checks, strict=True)
    )
    assert clock.now + 3 * GRACE_SECONDS < 8 * 60
