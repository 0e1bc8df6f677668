import asyncio

import grpc
import pytest
from prometheus_client import REGISTRY

from gpufence.agent.admission.edits import ContainerEdits
from gpufence.agent.admission.kubelet import plugin, standby
from gpufence.agent.admission.kubelet.allocate import as_response
from gpufence.agent.admission.kubelet.channels import is_listening
from gpufence.agent.admission.kubelet.plugin import DevicePlugin
from gpufence.core.errors import UserError
from tests.agent.stand_ins import eventually


@pytest.fixture
def start_plugin(kubelet, in_background, monkeypatch):
    monkeypatch.setattr(plugin, "_QUIET_SECONDS", 0.01)

    async def start(allocate):
        started = DevicePlugin(kubelet.folder, allocate)
        task = in_background(started.run())
        await eventually(lambda: started.registered.is_set() and kubelet.device_lists)
        return task

    return start


async def granting():
    return as_response(ContainerEdits({"GRANTED": "yes"}))


async def test_each_new_kubelet_is_offered_the_same_shares(kubelet, start_plugin):
    await start_plugin(granting)
    for restarts in range(1, 4):
        await kubelet.stop()
        await kubelet.start()
        await eventually(lambda: len(kubelet.device_lists) > restarts)  # noqa: B023
        assert (await kubelet.allocate()).envs == {"GRANTED": "yes"}
    assert kubelet.device_lists == [kubelet.device_lists[0]] * 4
    assert {device.health for device in kubelet.device_lists[0].devices} == {"Healthy"}


async def test_a_refused_registration_is_tried_again(kubelet, start_plugin):
    kubelet.refusals = 2
    await start_plugin(granting)
    assert (kubelet.refusals, len(kubelet.device_lists)) == (0, 1)


async def test_a_refusal_reaches_the_kubelet_in_its_own_words(kubelet, start_plugin):
    async def refusing():
        raise UserError("no room", "Wait.")

    await start_plugin(refusing)
    with pytest.raises(grpc.aio.AioRpcError) as failure:
        await kubelet.allocate()
    assert failure.value.details() == "gpufence: no room. Wait."


async def test_a_call_in_progress_is_answered_before_the_plugin_stops(kubelet, start_plugin):
    entered, finish = asyncio.Event(), asyncio.Event()

    async def slow():
        entered.set()
        await finish.wait()
        return await granting()

    running = await start_plugin(slow)
    call = asyncio.create_task(kubelet.allocate())
    await entered.wait()
    running.cancel()
    assert not (await asyncio.wait([running, call], timeout=0.2))[0]
    finish.set()
    assert (await call).envs


async def test_the_standby_takes_over_and_hands_pods_to_the_next_agent(
    kubelet, start_plugin, in_background, monkeypatch
):
    first = await start_plugin(granting)
    in_background(standby.run_standby(kubelet.folder))
    first.cancel()
    await eventually(lambda: len(kubelet.device_lists) == 2)
    answer = asyncio.create_task(kubelet.allocate())
    await start_plugin(granting)
    in_background(standby.serve_standby(kubelet.folder, granting))
    assert (await answer).envs == {"GRANTED": "yes"}
    assert len(kubelet.device_lists) == 2


async def test_a_standby_with_no_agent_fails_one_pod_and_then_offers_nothing(
    kubelet, start_plugin, in_background, monkeypatch
):
    monkeypatch.setattr(standby, "AGENT_SECONDS", 0.01)
    in_background(standby.run_standby(kubelet.folder))
    await eventually(lambda: kubelet.device_lists)
    with pytest.raises(grpc.aio.AioRpcError, match="agent is not running"):
        await kubelet.allocate()
    await eventually(
        lambda: not is_listening(kubelet.folder / "device-plugins" / plugin.SOCKET_NAME)
    )


async def test_the_agent_counts_the_standbys_registrations_from_before_and_after_it_starts(
    kubelet, start_plugin, in_background
):
    def counted():
        return REGISTRY.get_sample_value("gpufence_agent_registrations_total")

    before = counted()
    in_background(standby.run_standby(kubelet.folder))
    await eventually(lambda: kubelet.device_lists)
    assert counted() == before  # Both are in one process here, and the standby counts nothing.
    in_background(standby.serve_standby(kubelet.folder, granting))
    await eventually(lambda: counted() == before + 1)
    await kubelet.stop()
    await kubelet.start()
    await eventually(lambda: counted() == before + 2)
