"""Seeded damage to calls, Nodes and pods. Nothing may fail, stick, or free a GPU that is held."""

import copy
import random

import orjson
import pytest

from gpufence.core import names
from gpufence.scheduler.calls import MAX_NODES
from tests.scheduler import objects
from tests.scheduler.world import running, until

ODD = [
    None,
    True,
    0,
    -1,
    1.5,
    2**63,
    "",
    "a",
    "9" * 5000,
    "\0\n",
    "/..",
    [],
    [[]],
    [None],
    {},
    {"a": {}},
]
TERM = {"matchExpressions": [{"key": "rack", "operator": "Gt", "values": ["1"]}]}
REQUIRED = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [TERM]}}
RULES = {
    "priority": 1,
    "affinity": {"nodeAffinity": REQUIRED},
    "nodeSelector": {names.ENABLED: "true"},
    "tolerations": [{"key": "repair", "value": "fans"}],
    "topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}],
}
STUCK = {
    "conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}],
    "nominatedNodeName": "a",
}
NODE = {
    "labels": {"rack": "7"},
    "taints": [{"key": "repair", "value": "fans", "effect": "NoSchedule"}],
}


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def damaged(rng, whole):
    whole = orjson.loads(orjson.dumps(whole))
    for _ in range(rng.randint(1, 2)):
        holder, key = rng.choice([*places(whole)] or [([0], 0)])
        if rng.random() < 0.15:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(rng.choice(ODD))
    return whole


def wishful_pod(rng, name):
    nvidia = rng.choice([None, None, {names.NVIDIA_GPU: "1"}])
    raw = objects.pod(name, rng.choice(["1Gi", "20Gi", "30Gi"]), spec=RULES, nvidia=nvidia)
    raw["metadata"] |= {"uid": name, "resourceVersion": "0", "labels": {"app": name}}
    return raw | {"status": STUCK}


async def look_after_waiting_pods(world):
    world.cluster.roomier |= world.cluster.nodes.keys()
    await world.waker.wake_those_that_fit()
    await world.announcer.announce()
    await world.binder.settle_older_than(0)


@pytest.mark.parametrize("seed", range(4))
async def test_no_call_fails_the_extender_or_keeps_room(world, seed, caplog):
    rng, statuses = random.Random(seed), set()
    caplog.set_level("ERROR")
    world.node("a", 24, **NODE)
    world.node("n", 24, nvidia=names.NVIDIA_GPU, **NODE)
    world.tenant("t", "8Gi", "a-0")
    async with world.leading():
        for step in range(600):
            pod = wishful_pod(rng, f"p{step}")
            victims = {"a": {"Pods": [{"UID": "t"}], "NumPDBViolations": 0}}
            calls = {
                "filter": {"Pod": pod, "NodeNames": ["a", "n"]},
                "prioritize": {"Pod": pod, "NodeNames": ["a", "n"]},
                "preempt": {"Pod": pod, "NodeNameToMetaVictims": victims},
                "bind": {"PodNamespace": "default", "PodName": "t", "PodUID": "t", "Node": "a"},
            }
            verb = rng.choice(["filter", *calls])
            body = orjson.dumps(damaged(rng, calls[verb]))
            cut = len(body) if rng.random() < 0.95 else rng.randrange(len(body))
            statuses.add((await world.server.answer(verb, body[:cut]))[0])
            if step % 20 == 19:
                await look_after_waiting_pods(world)
    assert statuses == {200, 400, 503}
    assert (world.room("a"), world.cluster.nodes["n"].unassigned) == ([16], {})
    assert await world.passed(world.pod("sound", "16Gi")) == ["a"]


async def test_a_call_past_a_limit_is_refused_by_name(world):
    many = orjson.dumps({"Pod": world.pod("p", "1Gi"), "NodeNames": ["a"] * (MAX_NODES + 1)})
    async with world.leading():
        for body, cause in [(many, b"100,000 nodes"), (b"[" * 1025 + b"]" * 1025, b"1,024 levels")]:
            status, answer = await world.server.answer("filter", body)
            assert status == 200
            assert cause in answer


@pytest.mark.parametrize("seed", range(4))
async def test_no_stored_object_hides_the_others(world, seed):
    """The API server keeps the type of each field, but not what is inside an annotation."""
    rng = random.Random(seed)
    held = world.tenant("t", "8Gi", "a-0")["metadata"]["annotations"][names.ASSIGNMENT]
    world.api.pods.clear()
    world.cluster.drop_pod("t")
    for number in range(100):
        node = objects.node(f"odd{number}", 24, **NODE)
        inventory = orjson.loads(node["metadata"]["annotations"][names.INVENTORY])
        node["metadata"]["annotations"][names.INVENTORY] = orjson.dumps(
            damaged(rng, inventory)
        ).decode()
        world.api.store(node, "nodes")
        assignment = orjson.dumps(damaged(rng, orjson.loads(held))).decode()
        spec = {"nodeName": f"odd{number}"}
        world.api.store(objects.pod(f"bound{number}", "8Gi", spec=spec, assignment=assignment))
        pod = wishful_pod(rng, f"waiting{number}")
        setting = rng.choice(names.REQUEST_ANNOTATIONS)
        pod["metadata"]["annotations"][setting] = str(rng.choice(ODD))
        world.api.store(pod)
    world.api.store(objects.pod("shapeless", "1Gi") | {"spec": {"containers": 7}, "status": 7})
    world.api.store(objects.node("shapeless", 24, taints=7), "nodes")
    world.api.store(objects.node("sound", 24), "nodes")
    world.api.store(objects.pod("last", "24Gi"))
    async with running(world.watcher.run()):
        await until(lambda: world.watcher.has_synced)
        await world.watcher.catch_up()
        await look_after_waiting_pods(world)
    assert len(world.cluster.nodes) == 101
    assert len(world.cluster.pods) == 201
    assert await world.passed(world.api.pods["last"], ["odd0", "sound"])


@pytest.mark.parametrize(
    ("annotations", "room"),
    [
        ({}, [16, 16]),
        ({"gpu_uuid": "a-1"}, [24, 16]),
        ({"assignment": '{"version":2}'}, [16, 16]),
        ({"assignment": "[", "gpus": "many"}, [0, 0]),
    ],
)
def test_a_bound_pod_counts_on_every_gpu_that_it_could_be_on(world, annotations, room):
    world.node("a", 24, 24)
    world.pod("p", "8Gi", spec={"nodeName": "a"}, **annotations)
    assert world.room("a") == room
    world.tenant("p", "8Gi", "a-0")
    assert world.room("a") == [16, 24]


async def test_a_pod_that_can_no_longer_be_read_keeps_what_it_held(world):
    world.api.store(objects.node("a", 24), "nodes")
    raw = world.tenant("t", "8Gi", "a-0")
    async with running(world.watcher.run()):
        await until(lambda: world.watcher.has_synced)
        world.api.store(raw | {"status": 7})
        await world.watcher.catch_up()
    assert world.room("a") == [16]
