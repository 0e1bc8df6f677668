import ctypes
import os

import pynvml
import pytest

from gpufence.core.errors import UserError
from gpufence.sim.machine import Machine
from tests.sim.client import (
    CONTEXT,
    GIB,
    MIB,
    as_client,
    cuda,
    enter_context,
    fails,
    holding,
    libcuda,
    run,
)

SPEC = "2x8Gi,context=100Mi,reserved=0,model=A100,mig=4Gi+2x1Gi"


@pytest.fixture
def machine(tmp_path):
    return Machine.create(tmp_path, SPEC)


def handles():
    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    return card, pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, 1)


def digits(gpu):
    return gpu.uuid[4:].replace("-", "")


@as_client(spec=SPEC, context=False)
def test_nvml_counts_cards_and_finds_instances_under_them(machine):
    card, instance = handles()
    uuid = machine.instances()[1].uuid
    assert (pynvml.nvmlDeviceGetCount(), pynvml.nvmlDeviceGetMigMode(card)) == (2, [1, 1])
    assert pynvml.nvmlDeviceGetUUID(instance) == uuid
    assert pynvml.nvmlDeviceGetName(instance) == "A100 MIG 1g.1gb"
    assert pynvml.nvmlDeviceGetIndex(pynvml.nvmlDeviceGetHandleByUUID(uuid)) == 1
    parent = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(instance)
    assert pynvml.nvmlDeviceGetUUID(parent) == machine.gpus[0].uuid
    with pytest.raises(pynvml.NVMLError_NotFound):
        pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, 3)
    for handle in (card, instance):
        with pytest.raises(pynvml.NVMLError_NotSupported):
            pynvml.nvmlDeviceGetUtilizationRates(handle)


def test_an_instance_has_its_own_memory_and_its_card_sums_them(machine):
    first, second, _ = (each.uuid for each in machine.instances())

    def fill():
        enter_context()
        cuda.cuMemAlloc(GIB - CONTEXT)
        with fails("OUT_OF_MEMORY"):
            cuda.cuMemAlloc(2 * MIB)
        assert [machine.held(gpu) for gpu in (second, 0, 1)] == [GIB, 2 * GIB + CONTEXT, 0]
        card, instance = handles()
        assert pynvml.nvmlDeviceGetMemoryInfo(instance).used == GIB
        assert pynvml.nvmlDeviceGetMemoryInfo(card).used == 2 * GIB + CONTEXT
        (own,) = pynvml.nvmlDeviceGetComputeRunningProcesses(instance)
        assert (own.pid, own.gpuInstanceId) == (
            os.getpid(),
            pynvml.nvmlDeviceGetGpuInstanceId(instance),
        )
        assert len(pynvml.nvmlDeviceGetComputeRunningProcesses(card)) == 2

    with holding(machine, GIB, CUDA_VISIBLE_DEVICES=first):
        run(machine, fill, CUDA_VISIBLE_DEVICES=second)


def test_a_container_sees_its_instance_and_may_not_ask_the_card(machine):
    def look():
        cuda.cuInit(0)
        old = ctypes.create_string_buffer(16)
        assert libcuda(machine).cuDeviceGetUuid(old, 0) == 0
        card, _ = handles()
        with pytest.raises(pynvml.NVMLError_NotFound):
            pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, 0)
        for ask in (pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlDeviceGetComputeRunningProcesses):
            with pytest.raises(pynvml.NVMLError_NoPermission):
                ask(card)
        return cuda.cuDeviceGetCount(), cuda.cuDeviceGetUuid(0).bytes.hex(), old.raw.hex()

    instance = machine.instances()[1]
    for name in (instance.uuid, "0:1"):
        found = run(machine, look, NVIDIA_VISIBLE_DEVICES=name)
        assert found == (1, digits(instance), digits(machine.gpus[0]))


def test_cuda_lists_instances_and_whole_cards_but_no_card_in_mig_mode(machine):
    def sizes():
        cuda.cuInit(0)
        return [cuda.cuDeviceTotalMem(each) // GIB for each in range(cuda.cuDeviceGetCount())]

    def nothing():
        with fails("NO_DEVICE"):
            cuda.cuInit(0)

    assert run(machine, sizes) == [4, 1, 1, 8]
    run(machine, nothing, NVIDIA_VISIBLE_DEVICES=machine.gpus[0].uuid)


@as_client(spec=SPEC, context=False)
def test_a_layout_changes_only_while_the_card_is_idle(machine):
    card, instance = handles()
    with holding(machine, MIB), pytest.raises(UserError, match="in use"):
        machine.set_mig("off")
    machine.set_mig("8Gi")
    assert [each.total for each in machine.instances()] == [8 * GIB]
    with pytest.raises(pynvml.NVMLError_InvalidArgument):
        pynvml.nvmlDeviceGetUUID(instance)
    machine.set_mig("off")
    assert pynvml.nvmlDeviceGetMigMode(card) == [0, 0]


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("mig=8x1Gi", "at most 7"),
        ("mig=5Gi+4Gi", "fit their GPU"),
        ("mig=off/off", "2 layouts"),
        ("mig=yes", "off, empty"),
        ("mode=exclusive", "Add mps=on"),
        ("driver=600", "595, 615"),
    ],
)
def test_a_machine_that_cannot_exist_is_refused(tmp_path, setting, said):
    with pytest.raises(UserError, match=said):
        Machine.create(tmp_path, f"8Gi,{setting}")
