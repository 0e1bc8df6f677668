import asyncio
import contextlib
import tempfile
from pathlib import Path

import pytest

from gpufence.agent.hardware.driver import DriverRoot
from gpufence.agent.hardware.gpus import Hardware
from gpufence.core import names
from gpufence.core.assignment import Assignment, Portion
from gpufence.core.quantity import GIB
from gpufence.sim.machine import Machine
from tests.agent.admitting import AdmittingAgent
from tests.agent.observed import ObservedNode
from tests.agent.stand_ins import Kubelet, bound_pod


@pytest.fixture
async def kubelet():
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        stand_in = Kubelet(Path(folder))
        await stand_in.start()
        yield stand_in
        await stand_in.stop()


@pytest.fixture
def spec():
    return "2x16Gi,context=400Mi,reserved=0"


@pytest.fixture
def machine(tmp_path, spec):
    return Machine.create(tmp_path / "driver", spec)


@pytest.fixture
def assigned(machine):
    def make(name, gibibytes, given=None, **status):
        portion = Portion(machine.gpus[0].uuid, (given or gibibytes) * GIB)
        annotations = {names.ASSIGNMENT: Assignment((portion,)).encode()}
        return bound_pod(name, f"{gibibytes}Gi", annotations, **status)

    return make


@pytest.fixture
async def in_background():
    tasks = []
    yield lambda work: tasks.append(asyncio.create_task(work)) or tasks[-1]
    for task in tasks:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


@pytest.fixture
def start_hardware(tmp_path, in_background):
    async def start(headroom=0, on_fault=print):
        root = tmp_path / "driver"
        hardware = Hardware(DriverRoot(root, root), tmp_path / "state", headroom)
        in_background(hardware.run(on_fault))
        await hardware.settled.wait()
        return hardware

    return start


@pytest.fixture
async def agent(kubelet, machine, start_hardware, tmp_path):
    admitting = AdmittingAgent(kubelet, await start_hardware(), tmp_path)
    async with contextlib.aclosing(admitting.sockets):
        yield admitting


@pytest.fixture
async def node(machine, start_hardware, tmp_path, monkeypatch):
    observed = ObservedNode(machine, await start_hardware(), tmp_path / "state", monkeypatch)
    async with contextlib.aclosing(observed):
        await observed.start_agent()
        yield observed
