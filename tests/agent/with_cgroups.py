"""The driver's own limit, on the simulator and the kernel's real cgroups.

They need root and a cgroup2 mount, so tests/cluster/test_driver_limit.py runs them.
"""

import asyncio
import contextlib
import os
import subprocess
import sys

import pynvml
import pytest

from gpufence.agent.hardware.kernel import HIERARCHY
from gpufence.agent.hardware.nvml import Nvml
from gpufence.agent.quota import driver_limit
from gpufence.agent.quota.driver_limit import DriverLimits, Hold
from gpufence.core import reasons
from gpufence.core.quantity import GIB, MIB
from gpufence.service.lifecycle import run_together
from gpufence.shim.quota import GpuQuota, Quota
from gpufence.sim.machine import Machine
from tests.agent.stand_ins import eventually
from tests.cluster.harness.keeper import remove_cgroup

OUT_OF_MEMORY = 2


@pytest.fixture
def machine(tmp_path):
    return Machine.create(
        tmp_path / "driver", "2x16Gi,context=400Mi,reserved=0,driver=615,mig=off/8Gi"
    )


@pytest.fixture
def hierarchy():
    (top := HIERARCHY / f"gpufence-test-{os.getpid()}").mkdir()
    yield top
    remove_cgroup(top)


class LimitedNode:
    def __init__(self, node, hierarchy):
        self.node, self.hierarchy = node, hierarchy
        self.told = []
        self.task = None

    async def start_agent(self, **rules):
        if self.task:
            self.task.cancel()
        node = self.node
        await node.start_agent(hold_on=lambda uid: self.limits.hold_on(uid), **rules)
        self.limits = DriverLimits(node.hardware, node.reconciler, self.told.append, self.hierarchy)
        self.task = asyncio.create_task(run_together(self.limits.run(), node.reconciler.run()))

    def cgroup(self, pod, container=""):
        path = self.hierarchy / f"kubepods/burstable/poduid-{pod}" / container
        path.mkdir(parents=True, exist_ok=True)
        return path

    async def run(self, pod, mebibytes, container="main", **how):
        with inside(self.cgroup(pod, container)):
            return await self.node.run(pod, mebibytes, **how)

    async def reaches(self, pod, hold):
        await eventually(lambda: self.limits.hold_on(f"uid-{pod}") == hold)
        await self.node.pass_time()


@contextlib.contextmanager
def inside(cgroup):
    (cgroup / "cgroup.procs").write_text("0")
    try:
        yield
    finally:
        (HIERARCHY / "cgroup.procs").write_text("0")


@pytest.fixture
async def limited(hierarchy, node, monkeypatch):
    monkeypatch.setattr(driver_limit, "_TICK_SECONDS", 0.01)
    monkeypatch.setattr(driver_limit, "_ROUND_SECONDS", 0.01)
    monkeypatch.setattr("gpufence.agent.quota.reconciler.ROUND_SECONDS", 0.01)
    made = LimitedNode(node, hierarchy)
    await made.start_agent()
    yield made
    made.task.cancel()


@pytest.mark.parametrize("inject", [True, False])
async def test_programs_past_the_library_are_refused_by_the_driver(limited, node, machine, inject):
    node.add_pod("a", 2048, inject=inject)
    await limited.reaches("a", Hold.NONE)  # The kubelet has yet to make its cgroup.
    limited.cgroup("a")
    await limited.reaches("a", Hold.SET)
    assert node.enforcement("a") == (None if inject else "watchdog")

    first = await limited.run("a", 1000, library=False)
    second = await limited.run("a", 248, "sidecar", library=False)
    assert await second.hold(250) == await first.hold(10_000) == OUT_OF_MEMORY
    assert machine.peak() == 2 * GIB
    await limited.reaches("a", Hold.COUNTING)
    await node.pass_time(12)
    assert (node.enforcement("a"), node.api.told(reasons.NOT_ENFORCED)) == ("driver", [])

    await limited.run("neighbour", 10_000, library=False)
    assert limited.told == []


async def test_the_drivers_limit_follows_the_pods(limited, node, machine):
    node.add_pod("a", 1024, inject=False)
    program = await limited.run("a", 100, library=False)
    await limited.reaches("a", Hold.COUNTING)
    nvml, uuid = await node.hardware.nvml(), machine.gpus[0].uuid
    for limit, status in ((3072, 0), (1024, OUT_OF_MEMORY)):
        await node.set_limit("a", limit)
        await eventually(lambda: nvml.cgroup_limit(uuid, limited.cgroup("a")).limit == limit * MIB)  # noqa: B023
        assert await program.hold(2000) == status
        assert await program.hold(2) == 0


async def test_the_limit_outlives_the_agent_and_comes_back_if_cleared(limited, node, machine):
    node.add_pod("a", 1024)
    program = await limited.run("a", 100, library=False)
    await limited.reaches("a", Hold.COUNTING)

    with machine.paused("nvmlDeviceGetMemoryLimits"):
        await limited.start_agent()
        await node.pass_time(4)
        assert await program.hold(2000) == OUT_OF_MEMORY
        assert node.enforcement("a") == "driver"

    nvml, uuid = await node.hardware.nvml(), machine.gpus[0].uuid
    nvml.set_cgroup_limit(uuid, limited.cgroup("a"), 16 * GIB)
    await eventually(lambda: nvml.cgroup_limit(uuid, limited.cgroup("a")).limit == GIB)

    program.end()
    await limited.reaches("a", Hold.SET)
    remove_cgroup(limited.cgroup("a"))
    rounds = limited.limits._pods["uid-a"]
    for _ in range(2):
        await eventually(lambda last=rounds.due: rounds.due > last)
    await node.pass_time()
    assert (node.enforcement("a"), limited.told) == ("driver", [])


async def test_a_failing_driver_is_told_of_once_and_the_library_carries_on(limited, node, machine):
    machine.fail("nvmlDeviceSetMemoryLimits", pynvml.NVML_ERROR_NOT_SUPPORTED, times=None)
    for pod in "ab":
        node.add_pod(pod, 1024)
        program = await limited.run(pod, 100)
        await limited.reaches(pod, Hold.NONE)
        assert (await program.hold(2000), node.enforcement(pod)) == (OUT_OF_MEMORY, "library")
    await eventually(lambda: limited.told)
    assert ["Not Supported" in message for message in limited.told] == [True]

    machine.fail("nvmlDeviceSetMemoryLimits", 0, times=0)
    await limited.reaches("a", Hold.COUNTING)
    assert node.enforcement("a") == "driver"
    machine.fail("nvmlDeviceGetMemoryLimits", pynvml.NVML_ERROR_UNKNOWN, times=None)
    await limited.reaches("a", Hold.NONE)
    assert node.enforcement("a") == "library"


async def test_a_limit_that_does_not_bind_is_not_shown(limited, node, monkeypatch):
    await limited.start_agent(grace_seconds=2)
    with monkeypatch.context() as patch:
        patch.setattr(Nvml, "set_cgroup_limit", lambda *_: None)
        node.add_pod("early", 1024, inject=False)
        await limited.run("early", 2000, library=False)
        await eventually(lambda: any("does not read back" in each for each in limited.told))
    await limited.reaches("early", Hold.SET)

    node.add_pod("leaky", 1024, inject=False)
    limited.cgroup("leaky")
    await node.run("leaky", 100, library=False)  # As if the driver ignored some of its cgroups.
    await limited.reaches("leaky", Hold.SET)
    assert [node.enforcement(pod) for pod in ("early", "leaky")] == ["watchdog"] * 2
    await limited.run("leaky", 500, library=False)
    await limited.reaches("leaky", Hold.COUNTING)
    await node.pass_time(6)
    assert node.enforcement("leaky") == "watchdog"


async def test_audited_pods_and_mig_instances_get_no_limit(limited, node, machine):
    limited.cgroup("audited")
    node.add_pod("audited", 1024, audit=True)
    await limited.reaches("audited", Hold.NONE)
    await limited.run("audited", 4000)
    await node.pass_time()
    assert (machine.held(), node.enforcement("audited")) == (4400 * MIB, "audit")

    node.store.create("uid-mig", Quota((GpuQuota(machine.instances(1)[0].uuid, GIB, 0),)), b"{}")
    await eventually(lambda: limited.told)
    assert ["MIG" in message for message in limited.told] == [True]


async def test_the_simulator_forgets_a_limit_with_its_cgroup(limited, node, machine):
    nvml, uuid = await node.hardware.nvml(), machine.gpus[0].uuid
    nvml.set_cgroup_limit(uuid, limited.cgroup("a"), GIB)
    limited.cgroup("a").rmdir()
    assert nvml.cgroup_limit(uuid, limited.cgroup("a")) is None
    await limited.run("a", 2000, library=False)


@pytest.mark.parametrize(("ignored", "said"), [(False, "1 passed"), (True, "1 failed")])
def test_the_selftest_tries_the_limit_and_leaves_no_cgroup(tmp_path, ignored, said):
    before = set(HIERARCHY.glob("gpufence-selftest-*"))
    code = "from gpufence.cli.main import main; main()"
    if ignored:  # A driver that takes a limit, and holds nobody to it.
        (tmp_path / "sitecustomize.py").write_text(
            "from gpufence.agent.hardware.nvml import Nvml; Nvml.set_cgroup_limit = lambda *_: None"
        )
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            code,
            "selftest",
            "--simulate=8Gi,driver=615",
            "--only=driver-limit",
        ],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert said in done.stdout, done.stdout + done.stderr
    assert set(HIERARCHY.glob("gpufence-selftest-*")) == before
