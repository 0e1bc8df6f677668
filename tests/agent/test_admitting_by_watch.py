"""A pod is admitted without a listing only when a watch that is behind could do no harm."""

import copy
from unittest import mock

import pytest

from gpufence.agent.admission.backend import NotYetError
from gpufence.agent.admission.kubelet.allocate import allocate
from gpufence.core.errors import UserError
from gpufence.core.quantity import GIB
from tests.agent.admitting import folder_of
from tests.agent.stand_ins import bound_pod

STARTED = "2026-01-01T00:00:00Z"


@pytest.fixture
def listings(agent):
    with mock.patch.object(agent.api, "list", wraps=agent.api.list) as calls:
        yield calls


async def watch_shows(agent, *pods):
    """It shows no later change."""
    agent.api.set_pods(*pods)
    await agent.round()


async def admitted_while_kubelet_lists(agent, *names):
    agent.kubelet.admitting = names
    return folder_of(await allocate(agent.kubelet.folder, agent.admission)).path.name


def plain_pod(name):
    (pod := bound_pod(name))["spec"]["containers"] = [{"name": "main"}]
    return pod


def namesake(pod):
    other = copy.deepcopy(pod)
    other["metadata"]["uid"] += "-again"
    return other


async def test_a_burst_needs_no_listing_and_gets_no_more_than_there_is(agent, assigned, listings):
    await watch_shows(agent, *(burst := [assigned(name, 5) for name in "abcd"]))
    listings.reset_mock()
    for pod in burst[:3]:
        folder = folder_of(await agent.admit(pod))
        agent.kubelet.given[pod["metadata"]["name"]] = {}
        assert folder.path.name == pod["metadata"]["uid"]
        assert folder.read_quota().gpus[0].request == 5 * GIB
    assert not listings.called
    with pytest.raises(UserError, match="has 1Gi of 16Gi free"):
        await agent.admit(burst[3])


async def test_a_reused_name_gets_the_new_pods_quota(agent, assigned):
    await watch_shows(agent, assigned("a", 1))
    folder = folder_of(await agent.admit(namesake(assigned("a", 2))))
    assert (folder.path.name, folder.read_quota().gpus[0].request) == ("uid-a-again", 2 * GIB)


async def test_a_namesake_on_another_node_is_not_admitted(agent, assigned):
    await watch_shows(agent, assigned("a", 1))
    (elsewhere := namesake(assigned("a", 1)))["spec"]["nodeName"] = "another"
    with pytest.raises(UserError, match="no pod on this node is waiting"):
        await agent.admit(elsewhere)


async def test_a_pod_that_has_failed_unseen_is_not_taken_for_the_next(agent, assigned):
    await watch_shows(agent, failed := assigned("failed", 1), plain_pod("b"))
    failed["status"]["phase"] = "Failed"
    agent.api.set_pods(failed, namesake(assigned("b", 1)))
    assert await admitted_while_kubelet_lists(agent, "failed", "b") == "uid-b-again"


@pytest.mark.parametrize("has_started", [False, True])
async def test_a_pod_that_came_before_the_agent_is_not_taken_for_an_unseen_one(
    agent, assigned, has_started
):
    """The watch has never heard of the new pod, or takes it for a plain one of the same name."""
    early = assigned("early", 1, **{"startTime": STARTED} if has_started else {})
    await watch_shows(agent, early, *[plain_pod("new")] if has_started else [])
    agent.api.set_pods(early, namesake(assigned("new", 1)))
    with pytest.raises(NotYetError, match="cannot tell which of team/early, team/new"):
        await admitted_while_kubelet_lists(agent, "early", "new")


async def test_room_that_the_watch_has_not_seen_freed_is_given(agent, assigned):
    await watch_shows(agent, first := assigned("first", 10), second := assigned("second", 10))
    await agent.admit(first)
    first["status"]["phase"] = "Succeeded"
    assert folder_of(await agent.admit(second)).read_quota().gpus[0].request == 10 * GIB


async def test_room_that_the_watch_has_not_seen_taken_is_not_given(agent, assigned):
    await watch_shows(agent, second := assigned("second", 10))
    await agent.admit(assigned("unseen", 10))
    with pytest.raises(UserError, match="has 6Gi of 16Gi free"):
        await agent.admit(second)
