"""One malformed pod, Node or GpuUsage never stops the agent, or hides the sound ones."""

import copy
import logging
import random

import pytest

from gpufence.agent.history.spool import load_backlogs
from gpufence.core import names
from gpufence.core.assignment import Assignment, Portion
from gpufence.core.errors import UserError
from gpufence.core.quantity import GIB, MAX_MEMORY, MIB
from gpufence.core.usage_format import decode_usage
from tests.agent.admitting import SHARED, nvidia_pod
from tests.agent.stand_ins import bound_pod

TEXTS = ["", " ", "a\nb\0", "../..?x=%zz", "²", "\U0001f600", "x" * 70_000, "[" * 5000, "9" * 5000]
JUNK = [None, True, -1, 0, 1 << 62, 1e300, [], [None], {}, {"version": 1}, *TEXTS]
VAST = Assignment(tuple(Portion(f"GPU-{n}", MAX_MEMORY) for n in range(64))).encode()


def _owned_by(**fields):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "1"} | fields
    return lambda pod: pod["metadata"].update(ownerReferences=[owner | {"controller": True}])


def _annotated(key, text):
    return lambda pod: pod["metadata"]["annotations"].update({key: text})


def _limited(key, text):
    return lambda pod: pod["spec"]["containers"][0]["resources"]["limits"].update({key: text})


# Only what an API server would store: it checks a pod's shape, but little of its text.
SPOILERS = [
    *(
        _owned_by(**{key: text})
        for key in ("apiVersion", "kind", "name", "uid")
        for text in TEXTS[1:7]
    ),
    *(_annotated(key, text) for key in (names.ASSIGNMENT, names.ENFORCEMENT) for text in TEXTS),
    *(_annotated(key, "a\nb") for key in names.REQUEST_ANNOTATIONS),
    *(_annotated(names.TRANSLATED_FROM, text) for text in TEXTS[1:]),
    _annotated(names.ASSIGNMENT, VAST),
    *(_limited(key, text) for key in (names.MEMORY, names.SHARE, SHARED) for text in ("0", "9E")),
    lambda pod: pod["metadata"].update(labels={f"k{n}": "v" for n in range(5000)}),
    lambda pod: pod["spec"].update(terminationGracePeriodSeconds=1 << 62),
    lambda pod: pod["status"].update(containerStatuses=[{"name": "", "containerID": "\n"}]),
]


@pytest.fixture(autouse=True)
def nothing_unforeseen(caplog):
    """The agent survives an exception that it did not foresee, but these tests allow none."""
    yield
    assert not [
        each.exc_text for each in caplog.get_records("call") if each.levelno >= logging.ERROR
    ]


def spoil_somewhere(value, chance):
    """Replaces or removes one part of a JSON document, at any depth."""
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if value[key] and isinstance(value[key], dict | list) and chance.random() < 0.85:
        spoil_somewhere(value[key], chance)
    elif chance.random() < 0.1:
        del value[key]
    else:
        value[key] = chance.choice(JUNK)


async def test_odd_pods_hide_no_other_from_history_or_from_the_next_agent(node, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    for number, spoil in enumerate(SPOILERS):
        node.add_pod(f"odd-{number}", 8)
        spoil(node.api.pods[f"odd-{number}"])
    node.add_pod("sound", 1000)
    await node.run("sound", 100)
    await node.pass_time(40, step=10)
    assert node.api.usage("sound").running[0].used == 500 * MIB
    assert node.enforcement("sound") == "library"
    assert len(load_backlogs(node.state / "history.json")) == len(SPOILERS) + 1
    assert all(map(decode_usage, node.api.records.values()))


async def test_odd_pods_are_admitted_or_refused_in_words_and_stop_no_other(agent, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    for number, spoil in enumerate(SPOILERS):
        spoil(pod := bound_pod(f"odd-{number}", "8Mi"))
        agent.api.set_pods(pod)
        try:
            assert (await agent.admit(pod)).variables
        except UserError as error:
            assert "\n" not in str(error)
    agent.api.set_pods(*(bound_pod(f"odd-{number}", "8Mi") for number in range(len(SPOILERS))))
    for pod, spoil in zip(agent.api.pods.values(), SPOILERS, strict=True):
        spoil(pod)
    await agent.admit(bound_pod("ours"))
    agent.time_slice(*agent.uuids)
    assert not (await agent.start_on(nvidia_pod("theirs"), f"{agent.uuids[0]}::0")).is_pending
    assert len(await agent.round()) == 2


async def test_an_assignment_on_a_pod_with_no_share_books_nothing(agent):
    claim = Assignment(tuple(Portion(uuid, 20 * GIB) for uuid in agent.uuids)).encode()
    agent.api.set_pods(idle := bound_pod("idle", annotations={names.ASSIGNMENT: claim}))
    idle["spec"]["containers"][0]["resources"] = {}
    await agent.admit(bound_pod("ours", "16Gi"))
    await agent.round()
    assert agent.node["status"]["capacity"] == {names.MEMORY: "32Gi"}


@pytest.mark.parametrize("key", ["annotations", "labels"])
async def test_junk_on_the_node_is_passed_over_and_the_inventory_written_anew(agent, key):
    ours = (names.INVENTORY, names.GPU_OWNER, "nvidia.com/gpu.replicas")
    agent.time_slice(*agent.uuids)
    await agent.start_on(nvidia_pod("a"), f"{agent.uuids[0]}::0")
    for text in (*TEXTS, '{"version":2}', '{"version":1,"gpus":[{"uuid":"a","nvidiaOwned":7}]}'):
        junk = dict.fromkeys(ours, text if key == "annotations" else text[:63])
        agent.node["metadata"][key] = junk | {"nvidia.com/gpu.sharing-strategy": "mps"}
        agent.node["status"] = {"allocatable": {SHARED: "8"}}
        agent.restart()
        assert [gpu.uuid for gpu in await agent.round()] == agent.uuids


async def test_spoilt_records_hide_no_other(node):
    for name in ("victim", "sound"):
        node.add_pod(name, 1000)
    await node.run("victim", 100)
    await node.run("sound", 200)
    await node.pass_time(2)
    [(key, record)] = (each for each in node.api.records.items() if "victim" in each[0][1])
    chance = random.Random(7)
    for _ in range(60):
        body = {name: copy.deepcopy(part) for name, part in record.items() if name != "metadata"}
        spoil_somewhere(body, chance)
        node.api.records = {key: body | {"metadata": record["metadata"]}}
        (node.state / "history.json").unlink(missing_ok=True)
        await node.start_agent()
        await node.observer.history.write()
        await node.pass_time(2)
        await node.observer.history.write(everything=True)
        assert node.api.usage("sound").running[0].used == 600 * MIB
