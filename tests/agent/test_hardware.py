from dataclasses import replace

import pynvml
import pytest

from gpufence.agent.admission.publishing import node_changes
from gpufence.agent.hardware import census
from gpufence.agent.hardware import gpus as module
from gpufence.agent.hardware.estimates import ASSUMED_CONTEXT
from gpufence.agent.hardware.kernel import Place
from gpufence.agent.hardware.saved import SavedFigures
from gpufence.core import names
from gpufence.core.errors import UnavailableError
from gpufence.core.gpu import Gpu
from gpufence.core.inventory import published
from gpufence.core.quantity import GIB, MIB
from gpufence.sim.machine import Machine
from tests.agent.stand_ins import eventually, holding


async def gpus_of(hardware, our_pods=()):
    return (await hardware.survey(our_pods)).gpus


async def test_a_card_with_unified_memory_is_offered_at_cudas_size(start_hardware, tmp_path):
    Machine.create(tmp_path / "driver", "1x120Gi,memory=unified,reserved=1Gi")
    [gpu] = await gpus_of(await start_hardware(headroom=GIB))
    assert (gpu.capacity, gpu.context_estimate, gpu.fault) == (118 * GIB, 300 * MIB, "")


async def test_a_driver_that_is_too_old_is_refused_with_the_remedy(start_hardware, tmp_path):
    Machine.create(tmp_path / "driver", "1x16Gi,driver=535")
    with pytest.raises(UnavailableError, match=r"535\.86\.10 is too old.*535\.104 or later"):
        await (await start_hardware()).survey(())


async def test_a_driver_is_waited_for_and_then_measured(start_hardware, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_RETRY_SECONDS", 0.01)
    hardware = await start_hardware(headroom=GIB)
    with pytest.raises(
        UnavailableError, match=r"found no libnvidia-ml\.so\.1 under .*agent\.driverRoot"
    ):
        await hardware.survey(())
    Machine.create(tmp_path / "staged", "1x16Gi+1x24Gi,context=500Mi,reserved=512Mi,model=A+B")
    (tmp_path / "staged").rename(tmp_path / "driver")
    await eventually(lambda: hardware._nvml)
    assert [(gpu.model, gpu.capacity, gpu.context_estimate) for gpu in await gpus_of(hardware)] == [
        ("A", 14.5 * GIB, 500 * MIB),
        ("B", 22.5 * GIB, 500 * MIB),
    ]


async def test_a_restart_needs_no_new_context(start_hardware, machine):
    await start_hardware()
    machine.fail("cuDevicePrimaryCtxRetain", 2, times=None)
    assert [gpu.context_estimate for gpu in await gpus_of(await start_hardware())] == [
        400 * MIB
    ] * 2


async def test_gpus_are_not_offered_until_a_context_has_been_measured(
    start_hardware, machine, monkeypatch
):
    monkeypatch.setattr(module, "_PROBE_RETRY_SECONDS", 0.05)
    machine.fail("cuDevicePrimaryCtxRetain", 2, times=None)
    hardware = await start_hardware()
    assert all("no CUDA context" in gpu.fault for gpu in await gpus_of(hardware))
    machine.fail("cuDevicePrimaryCtxRetain", 2, times=0)

    async def healthy():
        return not any(gpu.fault for gpu in await gpus_of(hardware))

    await eventually(healthy)


async def test_use_is_foreign_unless_a_live_pod_of_ours_has_it(
    start_hardware, machine, monkeypatch
):
    hardware = await start_hardware()
    with holding(machine, GIB):
        assert [gpu.foreign for gpu in await gpus_of(hardware)] == [1472 * MIB, 0]
        monkeypatch.setattr(census, "place_of", lambda pid: Place("ours", ""))
        assert (await gpus_of(hardware, {"ours"}))[0].foreign == 0
        monkeypatch.setattr(census, "place_of", lambda pid: None)  # As when it has begun to exit.
        assert (await gpus_of(hardware, {"ours"}))[0].foreign == 0
        assert (await hardware.survey(())).foreign_pods == {"ours"}


@pytest.mark.parametrize(
    ("used", "headroom", "foreign"), [(64, 256, 0), (66, 256, 128), (34, 32, 64)]
)
async def test_slight_foreign_use_leaves_room_for_a_whole_gpu(
    start_hardware, tmp_path, used, headroom, foreign
):
    machine = Machine.create(tmp_path / "driver", "16Gi,context=32Mi")
    hardware = await start_hardware(headroom * MIB)
    with holding(machine, (used - 32) * MIB):
        (gpu,) = await gpus_of(hardware)
        assert machine.held() == used * MIB
    assert gpu.room == gpu.capacity - foreign * MIB


async def test_a_critical_xid_is_remembered_by_the_next_agent(start_hardware, machine):
    told = []
    await start_hardware(on_fault=told.append)

    def raise_until_heard():
        machine.raise_xid(43, gpu=0)
        machine.raise_xid(79, gpu=1)
        return told

    await eventually(raise_until_heard)
    assert [gpu.fault for gpu in await gpus_of(await start_hardware())] == ["", "XID 79"]
    assert len(told) == 1


async def test_a_gpu_that_nvml_cannot_read_is_unhealthy_while_that_lasts(start_hardware, machine):
    hardware = await start_hardware()
    machine.fail("nvmlDeviceGetComputeRunningProcesses", 15)
    assert ["GPU is lost" in gpu.fault for gpu in await gpus_of(hardware)] == [True, False]
    assert not any(gpu.fault for gpu in await gpus_of(hardware))


async def test_a_lost_gpu_hides_no_other_and_its_xid_is_still_heard(start_hardware, machine):
    machine.set_lost(gpu=0)
    told = []
    hardware = await start_hardware(on_fault=told.append)
    assert [(gpu.index, gpu.fault) for gpu in await gpus_of(hardware)] == [(1, "")]
    machine.set_lost(False, gpu=0)
    await eventually(lambda: len(hardware._nvml._watched) == 2)
    machine.set_lost(gpu=1)
    assert ["GPU is lost" in gpu.fault for gpu in await gpus_of(hardware)] == [False, True]
    machine.raise_xid(79, gpu=1)
    assert (await eventually(lambda: told))[0].startswith(machine.gpus[1].uuid)


async def test_a_card_in_mig_mode_is_its_instances_as_they_change(start_hardware, tmp_path):
    machine = Machine.create(tmp_path / "driver", "2x16Gi,reserved=0")
    first, second = (gpu.uuid for gpu in machine.gpus)
    hardware = await start_hardware()

    async def offered():
        gpus = await gpus_of(hardware)
        return [(gpu.index, gpu.parent, gpu.capacity // GIB) for gpu in gpus if not gpu.fault]

    async def measured():
        return not any(gpu.fault for gpu in await gpus_of(hardware))

    machine.set_mig("empty")
    assert await offered() == [(1, "", 16)]
    assert "MIG mode" in (await gpus_of(hardware))[0].fault
    machine.set_mig("8Gi+2x4Gi")
    await eventually(measured)
    assert await offered() == [(2, first, 8), (3, first, 4), (4, first, 4), (1, "", 16)]
    with holding(machine, GIB):
        assert [gpu.foreign for gpu in await gpus_of(hardware)] == [1344 * MIB, 0, 0, 0]
    machine.set_mig("off")
    assert await offered() == [(0, "", 16), (1, "", 16)]
    assert [device.uuid for device in hardware.devices] == [first, second]


async def test_compute_instances_divide_the_memory_that_they_share(
    start_hardware, tmp_path, monkeypatch
):
    Machine.create(tmp_path / "driver", "16Gi,mig=2x8Gi")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetGpuInstanceId", lambda handle: 1)
    assert [gpu.capacity for gpu in await gpus_of(await start_hardware())] == [4 * GIB] * 2


async def test_when_no_gpu_answers_the_cause_is_given(start_hardware, machine):
    machine.fail("nvmlDeviceGetHandleByIndex", pynvml.NVML_ERROR_UNKNOWN, times=None)
    with pytest.raises(UnavailableError, match="could not list the GPUs: Unknown Error"):
        await gpus_of(await start_hardware())


async def test_an_xid_stops_its_instance_and_a_cards_stops_them_all(start_hardware, tmp_path):
    machine = Machine.create(tmp_path / "driver", "2x16Gi,mig=2x8Gi/8Gi")
    told = []
    hardware = await start_hardware(on_fault=told.append)
    await eventually(lambda: len(hardware._nvml._watched) == 2)
    machine.raise_xid(94, machine.instances()[1].uuid)
    await eventually(lambda: told)
    assert [gpu.fault for gpu in await gpus_of(hardware)] == ["", "XID 94", ""]
    machine.raise_xid(79, gpu=0)
    await eventually(lambda: len(told) == 2)
    assert [gpu.fault for gpu in await gpus_of(hardware)] == ["XID 79", "XID 94", ""]


async def test_mps_clients_count_for_their_pods(start_hardware, tmp_path, monkeypatch):
    machine = Machine.create(tmp_path / "driver", "16Gi,context=200Mi,mps=4Gi,mode=exclusive")
    hardware = await start_hardware()
    with holding(machine, GIB) as client:
        monkeypatch.setattr(census, "place_of", {client.pid: Place("ours", "")}.get)
        (card,) = await hardware.census()
        assert card.used_by("ours") == machine.held(pid=client.pid) == GIB + 200 * MIB
    gpu = hardware.describe(card, {"ours"})
    assert (gpu.fault, gpu.context_estimate, gpu.foreign) == ("", ASSUMED_CONTEXT, 64 * MIB)


async def test_a_hung_driver_is_given_up_on(start_hardware, machine, monkeypatch):
    hardware = await start_hardware()
    monkeypatch.setattr(module, "_NVML_SECONDS", 0.05)
    with (
        machine.paused("nvmlDeviceGetComputeRunningProcesses"),
        pytest.raises(UnavailableError, match="no answer"),
    ):
        await hardware.survey(())


def test_a_saved_figure_holds_only_under_its_condition_and_damage_erases_it(tmp_path):
    SavedFigures(tmp_path, "first boot").set("a/b", 79)
    assert [SavedFigures(tmp_path, boot).get("a/b") for boot in ("first boot", "next")] == [
        79,
        None,
    ]
    (tmp_path / "a-b").write_bytes(b"\xff{")
    assert SavedFigures(tmp_path, "first boot").get("a/b") is None


def test_the_nodes_total_never_falls_below_what_pods_hold():
    two = [
        Gpu(f"GPU-{index}", index, "L4", 16 * GIB, foreign=GIB, fault="XID 79") for index in (0, 1)
    ]
    node = node_changes({}, two, promised=0)
    assert node["status"]["capacity"] == {names.MEMORY: "32Gi"}
    assert node_changes(node, two, promised=20 * GIB) is None
    assert node_changes(node, two[:1], 20 * GIB)["status"]["allocatable"] == {names.MEMORY: "20Gi"}
    assert (
        node_changes(node, [replace(gpu, fault="stopped") for gpu in published(node)], 0)["status"]
        == node["status"]
    )
