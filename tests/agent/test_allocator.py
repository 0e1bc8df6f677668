import asyncio
import contextlib
import errno
from unittest import mock

import pynvml
import pytest

from gpufence.agent.admission import admission
from gpufence.agent.admission.backend import NotYetError
from gpufence.agent.admission.edits import mounts_of
from gpufence.agent.hardware import census
from gpufence.agent.hardware.kernel import Place
from gpufence.agent.quota.store import PodStore
from gpufence.core import names
from gpufence.core.assignment import Assignment, Portion, read_assignment
from gpufence.core.errors import GpufenceError, UserError
from gpufence.core.quantity import GIB, MIB
from gpufence.kube.errors import ForbiddenError, UnreachableError
from gpufence.kube.resources import NAMESPACES
from gpufence.shim.quota import GpuQuota, Quota
from tests.agent.admitting import folder_of
from tests.agent.stand_ins import bound_pod, holding


@pytest.fixture
def admit(agent):
    return agent.admit


@pytest.fixture
def api(agent):
    return agent.api


async def test_only_the_ledger_is_writable_and_the_quota_is_the_assignment(
    admit, assigned, machine
):
    answer = await admit(assigned("a", 4))
    uuid = machine.gpus[0].uuid
    assert answer.variables == {"NVIDIA_VISIBLE_DEVICES": uuid}
    assert [mount.in_container for mount in answer.mounts if mount.writable] == [
        names.CONTAINER_LEDGER,
        names.CONTAINER_EVIDENCE,
    ]
    assert folder_of(answer).read_quota() == Quota((GpuQuota(uuid, 4 * GIB, 400 * MIB),))


async def test_a_second_call_for_a_pod_changes_nothing(admit, assigned, agent):
    pod = assigned("a", 12)
    first = await admit(pod)
    ledger = folder_of(first).ledger_path.stat().st_ino
    agent.namespace["metadata"]["annotations"][names.MODE] = "audit"
    assert await admit(pod) == first
    assert folder_of(first).ledger_path.stat().st_ino == ledger
    assert not folder_of(first).read_quota().audit


async def test_one_read_of_the_mode_serves_a_burst_but_never_a_later_pod(admit, assigned, agent):
    async def is_audited(pod):
        return folder_of(await admit(pod)).read_quota().audit

    agent.namespace["metadata"]["annotations"][names.MODE] = "audit"
    agent.api.set_pods(*(burst := [assigned(name, 1) for name in "abc"]))
    await agent.round()
    with mock.patch.object(agent.api, "find", wraps=agent.api.find) as find:
        assert [await is_audited(pod) for pod in burst] == [True] * 3
    assert [call.args[0] for call in find.call_args_list].count(NAMESPACES) == 1

    del agent.namespace["metadata"]["annotations"][names.MODE]
    agent.api.set_pods(watched := assigned("watched", 1))
    await agent.round()
    assert not await is_audited(watched)
    agent.namespace["metadata"]["annotations"][names.MODE] = "audit"
    assert await is_audited(assigned("not-yet-watched", 1))


async def test_of_two_pods_given_the_same_memory_the_first_admitted_keeps_it(admit, assigned, api):
    api.set_pods(second := assigned("second", 10), first := assigned("first", 10))
    await admit(first)
    with pytest.raises(UserError, match="has 6Gi of 16Gi free"):
        await admit(second)
    first["status"]["phase"] = "Succeeded"
    await admit(second)


async def test_a_running_pod_counts_even_if_its_folder_is_gone(admit, assigned, api):
    api.set_pods(assigned("running", 10, startTime="2026-01-01T00:00:00Z"))
    with pytest.raises(UserError, match="has 6Gi of 16Gi free"):
        await admit(assigned("new", 10))


async def test_a_pod_with_no_assignment_leaves_room_for_those_on_their_way(
    admit, assigned, api, machine
):
    api.set_pods(assigned("coming", 10))
    await admit(pod := bound_pod("named", "10Gi", {names.POLICY: "binpack"}))
    assert read_assignment(pod) == Assignment((Portion(machine.gpus[1].uuid, 10 * GIB),))


async def test_an_assignment_larger_than_the_request_is_refused(admit, assigned):
    with pytest.raises(UserError, match="does not give the 1Gi that the pod asks"):
        await admit(assigned("forged", 1, given=15))


async def test_a_neighbours_unreadable_assignment_stops_nobody(admit, assigned, api):
    api.set_pods(broken := bound_pod("broken", annotations={names.ASSIGNMENT: "{"}))
    await admit(assigned("sound", 1))
    with pytest.raises(UserError, match="not JSON"):
        await admit(broken)


async def test_passing_faults_of_the_kubelet_and_the_api_are_waited_out(
    admit, assigned, api, kubelet
):
    just_started = ForbiddenError(
        403, 'User "agent" cannot list resource "pods"', details={"kind": "pods"}
    )
    kubelet.throttled_calls, api.failures = 2, [UnreachableError("cut"), just_started]
    await admit(assigned("a", 1))
    api.failures = [ForbiddenError(403, "no such right")]
    with pytest.raises(UserError, match="no such right"):
        await admit(assigned("b", 1))


async def test_a_deleted_pods_survivors_are_waited_for_and_other_foreign_use_is_not(
    admit, assigned, api, machine, monkeypatch
):
    await admit(assigned("deleted", 12))
    api.set_pods()
    with holding(machine, 10 * GIB):
        with pytest.raises(UserError, match="is foreign use"):
            await admit(assigned("refused", 12))
        api.set_pods()
        monkeypatch.setattr(census, "place_of", lambda pid: Place("uid-deleted", ""))
        waiting = asyncio.create_task(admit(assigned("waiter", 12)))
        assert not (await asyncio.wait([waiting], timeout=0.2))[0]
    assert (await waiting).mounts


@contextlib.contextmanager
def lost_gpu(machine):
    machine.set_lost(True)
    yield
    machine.set_lost(False)


@contextlib.contextmanager
def failing_nvml(machine):
    machine.fail("nvmlDeviceGetHandleByUUID", pynvml.NVML_ERROR_DRIVER_NOT_LOADED, times=None)
    yield
    machine.fail("nvmlDeviceGetHandleByUUID", 0, times=0)


def full_disk(machine):
    return mock.patch.object(PodStore, "create", side_effect=OSError(errno.ENOSPC, "full"))


@pytest.mark.parametrize("fault", [lost_gpu, failing_nvml, full_disk])
async def test_a_pod_waits_for_a_fault_of_the_node_to_pass(admit, assigned, machine, fault):
    with fault(machine):
        waiting = asyncio.create_task(admit(assigned("waiter", 4)))
        assert not (await asyncio.wait([waiting], timeout=0.2))[0]
    assert (await waiting).mounts


async def test_a_lasting_fault_holds_the_kubelet_up_only_once(
    admit, agent, assigned, machine, monkeypatch
):
    monkeypatch.setattr(admission, "_FAULT_SECONDS", 1.5)
    with lost_gpu(machine):
        with pytest.raises(GpufenceError, match="the assigned GPU 0"):
            await admit(assigned("first", 4))
        with pytest.raises(GpufenceError, match="the assigned GPU 0") as refusal:
            await agent.admission.prepare(lambda pods: pods[0])
    assert not isinstance(refusal.value, NotYetError)


async def test_a_sweep_removes_the_folders_of_ended_pods_only(admit, assigned, api, agent):
    pods = [assigned(name, 1) for name in ("lives", "fails", "goes")]
    for pod in pods:
        await admit(pod)
    pods[0]["metadata"]["annotations"][names.ASSIGNMENT] = '{"version":2}'  # As after a rollback.
    pods[1]["status"]["phase"] = "Failed"
    api.set_pods(*pods[:2])
    await agent.admission.release()
    assert agent.store.uids() == {"uid-lives"}


def test_an_upgrade_leaves_a_running_pod_the_library_that_it_started_with(tmp_path):
    for release in ("old", "new"):
        (tmp_path / release).write_text(f"\x7fELF {release}")
        store = PodStore(tmp_path / "state", tmp_path / release)
        store.create(release, Quota((GpuQuota("GPU-a", GIB, 0),)), b"{}")
    libraries = (
        folder_of(mounts_of(store.folder(uid))).path / "libgpufence.so" for uid in ("old", "new")
    )
    assert [path.read_text()[-3:] for path in libraries] == ["old", "new"]


def test_an_empty_library_is_never_handed_out(tmp_path):
    (tmp_path / "library.so").touch()
    with pytest.raises(UserError, match="missing or damaged"):
        PodStore(tmp_path, tmp_path / "library.so")
