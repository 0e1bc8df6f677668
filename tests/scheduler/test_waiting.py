from unittest.mock import Mock

import pytest

from gpufence.scheduler.explain import explain_wait
from gpufence.scheduler.nodes import read_node
from gpufence.scheduler.pods import read_pod
from gpufence.scheduler.rules import NodeRules
from gpufence.scheduler.waiting import Announcer
from tests.scheduler import objects
from tests.scheduler.world import running, until

STUCK = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable", "message": "0/2"}]}
TAINTED = [{"key": "repair", "value": "fans", "effect": "NoSchedule"}]


async def announced(world):
    events = Mock()
    announcer = Announcer(events, world.cluster)
    await announcer.announce()
    await announcer.announce()
    return [(call.args[0]["metadata"]["name"], call.args[1]) for call in events.post.mock_calls]


async def test_a_refused_pod_is_woken_once_and_only_if_it_now_fits(world):
    world.node("a", 24)
    world.node("not-a-candidate", 24)
    world.tenant("first", "8Gi", "a-0")
    world.tenant("second", "16Gi", "a-0")
    for name, memory in [("small", "8Gi"), ("large", "9Gi")]:
        assert await world.passed(world.pod(name, memory), ["a"]) == []
    await world.waker.wake_those_that_fit()
    assert world.api.patched == []
    world.cluster.drop_pod("first")
    await world.waker.wake_those_that_fit()
    world.node("a", 24)
    await world.waker.wake_those_that_fit()
    assert world.api.patched == ["small"]


async def test_a_search_for_room_outside_the_sample_holds_off_preemption_until_it_ends(world):
    sample = [f"full{number}" for number in range(100)]
    for name in sample:
        world.node(name, 24)
        world.tenant(name, "24Gi", f"{name}-0")
    pod = world.pod("p", "4Gi", spec={"priority": 1})
    proposal = {"Pod": pod, "NodeNameToMetaVictims": {"full0": {"Pods": [{"UID": "full0"}]}}}

    async def preempts():
        assert await world.passed(pod, sample) == []
        return bool((await world.verbs.preempt(proposal))["NodeNameToMetaVictims"])

    world.node("barred", 24, taints=TAINTED)
    assert await preempts()
    world.node("roomy", 24)
    assert [await preempts() for _ in range(6)] == [False] * 4 + [True] * 2
    async with running(world.searcher.run()):
        await until(lambda: world.api.patched == ["p"] * 4)


async def test_events_are_posted_once_and_only_where_gpus_are_the_cause(world):
    world.node("a", 24, labels={"pool": "a"})
    world.node("b", 24)
    world.node("restarting", 80, taints=TAINTED)
    world.tenant("t", "24Gi", "a-0")
    world.pod("busy", "4Gi", status=STUCK, spec={"nodeSelector": {"pool": "a"}})
    world.pod("never", "81Gi", status=STUCK)
    world.pod("short-of-cpu", "4Gi", status=STUCK)
    world.pod("selects-nothing", "4Gi", status=STUCK, spec={"nodeSelector": {"pool": "z"}})
    world.pod("fits-the-tainted-node", "30Gi", status=STUCK)
    world.pod("untried", "81Gi")
    assert await announced(world) == [("busy", "GpuBusy"), ("never", "GpuNeverFits")]


def test_explain_goes_gpu_by_gpu(world):
    world.node("a", 24, 8)
    world.node("b", 80, taints=TAINTED)
    world.tenant("t", "20Gi", "a-0")
    raw = world.pod("p", "10Gi", status=STUCK)
    explanation = explain_wait(raw, read_pod(raw), world.cluster)
    assert explanation.lines[1].startswith("Busy: no GPU has 10Gi free")
    assert explanation.rows == [
        ("a", "0", "NVIDIA L4", "has 4Gi of 24Gi free, 6Gi short"),
        ("a", "1", "NVIDIA L4", "is too small at 8Gi"),
        ("b", "-", "-", "has the taint repair, which the pod does not tolerate"),
    ]
    world.cluster.drop_pod("t")
    assert "a has room" in explain_wait(raw, read_pod(raw), world.cluster).lines[1]


@pytest.mark.parametrize(
    ("kind", "key", "operator", "values", "expected"),
    [
        ("matchExpressions", "rack", "In", ["7"], True),
        ("matchExpressions", "rack", "NotIn", ["7"], False),
        ("matchExpressions", "zone", "NotIn", ["7"], True),
        ("matchExpressions", "zone", "Exists", [], False),
        ("matchExpressions", "zone", "DoesNotExist", [], True),
        ("matchExpressions", "rack", "Gt", ["10"], False),
        ("matchExpressions", "rack", "Lt", ["10"], True),
        ("matchExpressions", "zone", "Lt", ["10"], False),
        ("matchFields", "metadata.name", "In", ["a"], True),
    ],
)
def test_required_node_affinity(kind, key, operator, values, expected):
    terms = [{}, {kind: [{"key": key, "operator": operator, "values": values}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    rules = NodeRules.read({"affinity": {"nodeAffinity": required}})
    assert rules.selects(read_node(objects.node("a", 24, labels={"rack": "7"}))) == expected


@pytest.mark.parametrize(
    ("toleration", "tolerated"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "repair", "value": "fans"}, True),
        ({"key": "repair"}, False),
        ({"key": "repair", "operator": "Exists", "effect": "NoExecute"}, False),
    ],
)
def test_tolerations(toleration, tolerated):
    node = read_node(objects.node("a", 24, taints=TAINTED))
    assert (NodeRules.read({"tolerations": [toleration]}).barring_taint(node) is None) == tolerated
