import pytest


async def preempt(world, memory, proposed, **options):
    pod = world.pod("urgent", memory, spec={"priority": 10}, **options)
    proposal = {"Pods": [{"UID": uid} for uid in proposed], "NumPDBViolations": 0}
    answer = await world.verbs.preempt({"Pod": pod, "NodeNameToMetaVictims": {"a": proposal}})
    accepted = answer["NodeNameToMetaVictims"].get("a")
    return accepted and [victim["UID"] for victim in accepted["Pods"]]


@pytest.fixture
def full(world):
    world.node("a", 24, 24)
    for priority, uuid in enumerate(["a-0", "a-1", "a-0", "a-1"], start=1):
        world.tenant(f"p{priority}", "12Gi", uuid, priority, labels={"app": f"p{priority}"})
    return world


async def test_victims_that_make_room_are_accepted_as_they_are(full):
    assert await preempt(full, "12Gi", ["cpu-hog", "p2"]) == ["cpu-hog", "p2"]


async def test_victims_on_two_gpus_give_way_to_the_least_important_on_one(full):
    assert await preempt(full, "24Gi", ["p2", "p1", "cpu-hog"]) == ["p3", "p1", "cpu-hog"]


async def test_a_pod_on_two_gpus_needs_victims_on_both(full):
    assert await preempt(full, "24Gi", ["p3", "p1"], gpus="2") == ["p2", "p1"]


async def test_no_more_are_evicted_than_needed(world):
    world.node("a", 24, 4)
    for name, memory in [("small", "2Gi"), ("large", "12Gi"), ("middle", "10Gi")]:
        world.tenant(name, memory, "a-0")
    world.tenant("other", "4Gi", "a-1")
    assert await preempt(world, "12Gi", ["other"]) == ["large"]


@pytest.mark.parametrize(
    ("namespace", "spec", "victims"),
    [
        ("default", {"selector": {"matchLabels": {"app": "p3"}}}, ["p4", "p2"]),
        ("default", {"selector": {}}, None),
        ("default", {}, ["p3", "p1"]),
        ("other", {"selector": {}}, ["p3", "p1"]),
    ],
)
async def test_a_pod_under_a_disruption_budget_is_never_added(full, namespace, spec, victims):
    full.api.budgets["a"] = {"metadata": {"namespace": namespace}, "spec": spec}
    assert await preempt(full, "24Gi", ["p2", "p1"]) == victims


async def test_a_node_is_vetoed_if_equals_or_foreign_use_are_in_the_way(full):
    full.tenant("p3", "12Gi", "a-0", priority=10)
    full.cluster.nodes["a"].gpus[1].foreign = 1
    assert await preempt(full, "24Gi", ["p2", "p1"]) is None
