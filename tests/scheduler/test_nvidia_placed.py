"""Pods whose GPUs NVIDIA's device plugin picks, and nodes that it owns."""

import asyncio

import pytest

from gpufence.core import names
from gpufence.scheduler.explain import explain_wait
from gpufence.scheduler.pods import read_pod
from gpufence.scheduler.shortfall import why_no_room

SHARED, MIG = "nvidia.com/gpu.shared", "nvidia.com/mig-1g.10gb"
SLICE = {SHARED: "1"}


def why(world, raw):
    pod = read_pod(raw)
    return str(why_no_room(world.cluster, pod.placer, pod.rules))


async def test_each_kind_of_pod_stays_on_its_kind_of_node(world):
    world.node("ours", 24)
    world.node("sliced", 24, nvidia=SHARED)
    world.node("mig", 10, 10, nvidia=MIG)
    assert await world.passed(world.pod("p", "4Gi")) == ["ours"]
    assert await world.passed(world.pod("q", "4Gi", nvidia=SLICE)) == ["sliced"]
    assert await world.passed(world.pod("r", "4Gi", nvidia={MIG: "1"})) == ["mig"]
    answer = await world.filter(world.pod("s", "4Gi"), ["sliced"])
    assert answer["FailedAndUnresolvableNodes"] == {
        "sliced": "gpufence: each GPU belongs to NVIDIA's device plugin"
    }


@pytest.mark.parametrize(
    ("owner", "held", "remedy"),
    [(SHARED, None, f"Ask for {SHARED} beside"), ("", SLICE, "let gpufence pick")],
)
async def test_a_pod_with_only_the_other_kind_of_node_is_told_the_remedy(
    world, owner, held, remedy
):
    world.node("a", 24, nvidia=owner, labels={"pool": "a"})
    world.node("not-selected", 24, nvidia="" if owner else SHARED)
    pod = world.pod("p", "4Gi", nvidia=held, spec={"nodeSelector": {"pool": "a"}})
    assert remedy in (await world.filter(pod, ["a"]))["FailedAndUnresolvableNodes"]["a"]
    assert remedy in why(world, pod)
    assert remedy in explain_wait(pod, read_pod(pod), world.cluster).lines[1]


async def test_room_on_one_gpu_is_exact_from_advice_to_assignment(world):
    world.node("a", 24, nvidia=SHARED)
    second = world.pod("second", "9Gi", nvidia=SLICE)

    async def is_refused():
        return "busy" in (await world.filter(second))["FailedNodes"]["a"]

    assert await world.passed(world.pod("first", "16Gi", nvidia=SLICE)) == ["a"]
    assert await is_refused()
    async with world.leading():
        await world.bind("first", "a")
    assert names.ASSIGNMENT not in world.api.pods["first"]["metadata"]["annotations"]
    assert await is_refused()
    world.watch_shows("first")
    assert await is_refused()
    world.tenant("first", "16Gi", "a-0", nvidia=SLICE)
    assert await is_refused()
    assert await world.passed(world.pod("exact", "8Gi", nvidia={SHARED: "2"})) == ["a"]


async def test_of_binds_that_race_only_as_many_as_fit_win(world):
    world.node("a", 24, nvidia=SHARED)
    pods = [world.pod(f"p{n}", "7Gi", nvidia=SLICE)["metadata"]["name"] for n in range(6)]
    async with world.leading():
        binds = (world.bind(name, "a") for name in pods)
        assert (await asyncio.gather(*binds, return_exceptions=True)).count(None) == 3


async def test_a_quota_over_the_mig_instance_never_fits(world):
    world.node("a", 10, 10, 10, nvidia=MIG)
    pod = world.pod("p", "11Gi", nvidia={MIG: "1"})
    assert await world.passed(pod) == []
    assert "the largest MIG instance is 10Gi" in why(world, pod)


@pytest.mark.parametrize(("policy", "expected"), [("spread", "abab"), ("binpack", "aaab")])
async def test_a_burst_follows_the_policy(world, policy, expected):
    for name in "ab":
        world.node(name, 24, nvidia=SHARED)
    pods = [world.pod(f"p{n}", "8Gi", nvidia=SLICE, policy=policy) for n in range(4)]
    assert [await world.passed(pod) for pod in pods] == [[name] for name in expected]


async def test_victims_are_added_until_the_quota_fits_and_none_is_spared_its_replica(world):
    world.node("a", 24, nvidia=SHARED)
    for priority, memory in enumerate(["2Gi", "10Gi", "4Gi", "8Gi"]):
        world.tenant(f"p{priority}", memory, "a-0", priority, nvidia=SLICE)

    async def victims(memory):
        pod = world.pod("urgent", memory, nvidia=SLICE, spec={"priority": 3})
        proposal = {"a": {"Pods": [{"UID": "p0"}]}}
        answer = await world.verbs.preempt({"Pod": pod, "NodeNameToMetaVictims": proposal})
        return [v["UID"] for v in answer["NodeNameToMetaVictims"].get("a", {"Pods": []})["Pods"]]

    assert await victims("2Gi") == ["p0"]
    assert await victims("10Gi") == ["p1", "p0"]
    assert await victims("17Gi") == []


def test_explain_counts_pods_on_their_way(world):
    world.node("a", 24, nvidia=SHARED)
    world.node("b", 24)
    world.pod("coming", "20Gi", nvidia=SLICE, spec={"nodeName": "a"})
    raw = world.pod("p", "8Gi", nvidia=SLICE)
    explanation = explain_wait(raw, read_pod(raw), world.cluster)
    assert f"8Gi on 1 x {SHARED}" in explanation.lines[0]
    assert explanation.lines[1].startswith("Busy")
    assert [row[3] for row in explanation.rows[1:]] == [
        "has 24Gi free in all, of which pods on their way take 20Gi",
        f"is not offered as {SHARED}",
    ]
