"""The parts of `make test-faults` that need no cluster."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.cluster.harness.images import ROOT
from tests.faults.campaign import Campaign, FailedRunError
from tests.faults.files import passing_files
from tests.faults.guards import GUARDS
from tests.faults.kinds.disk import fill_folder
from tests.faults.logs import Logs
from tests.faults.lull import await_work
from tests.faults.plan import KINDS, plan
from tests.faults.promises import BrokenPromiseError, Promise
from tests.faults.rig import MissedError, Rig


def idle_rig(state_dir=None):
    installation = SimpleNamespace(cluster=None, api=None, state_dir=state_dir)
    return Rig(installation, None, SimpleNamespace(started=0), None, (), patience=0)


def test_a_seed_fixes_the_order_and_every_kind_strikes_before_any_does_twice():
    assert plan(1, 200) == plan(1, 200) != plan(2, 200)
    assert set(plan(1, 200)[: len(KINDS)]) == set(KINDS.values())
    assert [kind.name for kind in plan(1, 4, ["roll-back", "upgrade"])] == 2 * [
        "upgrade",
        "roll-back",
    ]


def test_a_run_in_which_no_pod_starts_fails():
    with pytest.raises(BrokenPromiseError, match=r"work goes on\n.*1 pods to have started"):
        await_work(idle_rig(), 1)


def test_a_broken_promise_that_is_reported_after_the_end_fails_the_run():
    run = Campaign(idle_rig(), 1, print)

    def report_late():
        run.rig.stopping.wait()
        raise BrokenPromiseError(Promise.NOT_LOST, [])

    with pytest.raises(FailedRunError, match=Promise.NOT_LOST), run._failing_as_a_run():
        run._start(report_late)


def test_a_fault_that_leaves_no_sign_fails():
    with pytest.raises(MissedError, match="no new agent"):
        idle_rig().confirm(lambda: False, "new agent")


def test_the_machines_own_disk_is_never_filled(tmp_path):
    with pytest.raises(MissedError, match="no filesystem of its own"):
        fill_folder(idle_rig(tmp_path), None)
    assert not list(tmp_path.iterdir())


def test_each_guard_can_be_taken_out(tmp_path):
    assert {guard.keeps for guard in GUARDS.values()} == set(Promise) - {Promise.WORK}
    for guard in GUARDS.values():
        source, copy = (ROOT / guard.file).read_text(), tmp_path / guard.file
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(source)
        subprocess.run([sys.executable, "-Sc", guard.removal], cwd=tmp_path, check=True)
        assert copy.read_text() != source
        compile(copy.read_text(), guard.file, "exec")


def test_a_log_is_read_by_whole_lines_and_to_its_end(tmp_path):
    path = tmp_path / "team_web_uid/main/0.log"
    path.parent.mkdir(parents=True)
    logs = Logs([tmp_path], "team")
    with path.open("w", buffering=1) as file:
        file.write("noon stdout F gpu 0\nnoon stdout F fi")
        assert list(logs.new_lines()) == [("web", "main", "stdout", "gpu 0")]
        file.write("ll 724\n")
    path.unlink()
    assert [line.text for line in logs.new_lines()] == ["fill 724"]


def test_whatever_the_agent_leaves_in_its_folder_is_noticed(tmp_path):
    left = {".partial-1", "pods/uid/tmp1", "ended/gone", "faults/GPU-a", "contexts/.partial-2"}
    for name in (*left, "history.json", "pods/uid/quota", "simulated-1/pids/7", "contexts/A10"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert passing_files(tmp_path) == {*left, "pods/uid"}
