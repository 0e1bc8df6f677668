"""One owner for each GPU, while NVIDIA's device plugin comes and goes."""

import contextlib
import socket
from types import SimpleNamespace

import pytest

from gpufence.agent.admission.by_nvidia import ownership
from gpufence.agent.admission.by_nvidia.ownership import SILENCE_SECONDS, Ownership
from gpufence.core import names, reasons
from gpufence.core.errors import UserError
from gpufence.core.gpu import Gpu
from gpufence.core.inventory import encode_inventory
from tests.agent.admitting import SHARED, folder_of, nvidia_pod
from tests.agent.stand_ins import bound_pod

OPERATOR = "nvidia.com/gpu.deploy.device-plugin"


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(ownership, "time", clock)
    return clock


@contextlib.contextmanager
def serving(kubelet, name="nvidia-gpu.shared.sock"):
    """Leaves its socket behind, as a plugin that is killed does."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(kubelet.folder / "device-plugins" / name))
        listener.listen()
        yield


def node(labels=None, was_nvidias=None, **status):
    gpus = [Gpu("GPU-a", 0, "L4", 1, owner=names.NVIDIA_PLUGIN if was_nvidias else "")]
    annotations = {} if was_nvidias is None else {names.INVENTORY: encode_inventory(gpus)}
    return {"metadata": {"labels": labels, "annotations": annotations}, "status": status}


@pytest.mark.parametrize(
    ("found", "at_first", "after_the_silence"),
    [
        (node(), False, False),
        (node(capacity={SHARED: "0", "nvidia.com/hostdev": "2"}), False, False),
        (node(allocatable={"nvidia.com/mig-1g.5gb": "7"}), True, True),
        (node({names.GPU_OWNER: "gpufence"}, allocatable={SHARED: "8"}), True, True),
        pytest.param(node(capacity={SHARED: "8"}), True, True, id="all unhealthy"),
        pytest.param(
            node({OPERATOR: "false"}, True, capacity={SHARED: "8"}), False, False, id="off"
        ),
        pytest.param(node(was_nvidias=True), True, False, id="reboot"),
        pytest.param(node({OPERATOR: "true"}), True, False, id="new node"),
        (node({OPERATOR: "true"}, was_nvidias=False), False, False),
        (node({names.GPU_OWNER: "nvidia"}), True, True),
        (node({names.GPU_OWNER: "gpufence"}, was_nvidias=True), False, False),
    ],
)
def test_what_the_node_says(tmp_path, clock, found, at_first, after_the_silence):
    owner = Ownership(tmp_path)
    for clock.now, is_nvidias in ((0, at_first), (SILENCE_SECONDS, after_the_silence)):
        owner.decide(found, pods_hold_its_resources=False)
        assert bool(owner.why_nvidias) == is_nvidias


@pytest.mark.parametrize(
    ("name", "is_nvidias"),
    [("nvidia-mig-1g.5gb.sock", True), ("nvidiaGPU-17.sock", True), ("nvidia.com_vf.sock", False)],
)
async def test_a_socket_counts_only_while_a_gpu_plugin_listens(kubelet, name, is_nvidias):
    during, after = Ownership(kubelet.folder), Ownership(kubelet.folder)
    with serving(kubelet, name):
        during.decide(node(), False)
    after.decide(node(), False)
    assert (bool(during.why_nvidias), after.why_nvidias) == (is_nvidias, "")


async def test_a_plugin_that_comes_late_closes_the_node_and_running_pods_are_told(agent, kubelet):
    answer = await agent.admit(early := bound_pod("early", "4Gi"))
    await agent.round()
    total = dict(agent.node["status"]["capacity"])
    with serving(kubelet):
        with pytest.raises(UserError, match=r"owns this node's GPUs .* Ask for nvidia\.com/gpu"):
            await agent.admit(bound_pod("late"))
        agent.time_slice(agent.uuids[0])
        gpus = await agent.round()
    assert [(gpu.owner, gpu.resource, bool(gpu.fault)) for gpu in gpus] == [
        (names.NVIDIA_PLUGIN, SHARED, False),
        (names.NVIDIA_PLUGIN, "", True),
    ]
    assert dict(agent.api.told(reasons.OWNER_CLASH)).keys() == {"early", "node"}
    assert "it runs here" in dict(agent.api.told(reasons.OWNER_CHANGED))["node"]
    assert agent.node["status"]["capacity"] == total
    assert await agent.admit(early) == answer
    assert folder_of(answer).read_quota().gpus


async def test_the_gpus_come_back_only_after_the_silence_and_the_last_of_its_pods(agent, clock):
    agent.time_slice(*agent.uuids)
    await agent.start_on(pod := nvidia_pod("theirs"), f"{agent.uuids[0]}::0")
    await agent.round()
    agent.kubelet.healthy = {}
    agent.restart()
    for clock.now, pods in ((0, []), (SILENCE_SECONDS, [pod])):
        agent.api.set_pods(*pods)
        assert {gpu.resource for gpu in await agent.round()} == {SHARED}
    agent.api.set_pods()
    assert not any(gpu.owner for gpu in await agent.round())
    assert "is gone" in dict(agent.api.told(reasons.OWNER_CHANGED))["node"]
    await agent.admit(bound_pod("ours"))


def test_a_label_that_ended_the_wait_may_be_taken_off_again(tmp_path):
    owner = Ownership(tmp_path)
    owner.decide(node({names.GPU_OWNER: "gpufence"}, was_nvidias=True), False)
    owner.decide(node(), False)
    assert not owner.why_nvidias


async def test_a_pod_that_only_names_nvidias_resource_does_not_take_the_node(agent):
    agent.api.set_pods(nvidia_pod("stray"))
    assert not any(gpu.owner for gpu in await agent.round())
