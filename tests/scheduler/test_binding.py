import asyncio
from functools import partial

import pytest

from gpufence.core.errors import UserError
from gpufence.core.placement.placer import NoRoomError
from gpufence.kube.errors import ApiError, ConflictError, ForbiddenError, UnreachableError
from gpufence.scheduler.leadership import NotLeadingError
from tests.scheduler import objects
from tests.scheduler.world import World

UNCLEAR = [UnreachableError("timed out"), ApiError(504, "timed out")]


@pytest.fixture
def world():
    world = World()
    world.node("a", 24)
    world.pod("p", "16Gi")
    return world


async def bind(world, name="p"):
    async with world.leading():
        [outcome] = await asyncio.gather(world.bind(name, "a"), return_exceptions=True)
    if outcome:
        raise outcome


async def test_room_is_held_from_the_bind_until_the_pod_is_gone(world):
    await bind(world)
    assert world.assignment_of("p").portions[0].uuid == "a-0"
    assert world.room("a") == [8]
    world.watch_shows("p")
    assert (world.room("a"), world.cluster.reservations) == ([8], {})
    world.cluster.drop_pod("p")
    assert world.room("a") == [24]


async def test_of_binds_that_race_only_as_many_as_fit_win(world):
    names = [world.pod(f"q{number}", "7Gi")["metadata"]["name"] for number in range(10)]
    async with world.leading():
        binds = (world.bind(name, "a") for name in names)
        outcomes = await asyncio.gather(*binds, return_exceptions=True)
    assert outcomes.count(None) == 3
    assert sum(isinstance(outcome, NoRoomError) for outcome in outcomes) == 7


async def test_a_pod_that_the_watch_has_missed_or_that_has_changed_is_read_afresh(world):
    world.api.store(world.api.pods["p"])
    world.pod("unseen", "4Gi")
    world.cluster.drop_pod("unseen")
    async with world.leading():
        await world.bind("p", "a")
        await world.bind("unseen", "a")
    assert world.room("a") == [4]


async def test_a_namesake_is_not_bound(world):
    world.api.pods["p"]["metadata"]["uid"] = "another"
    with pytest.raises(UserError, match="gone"):
        await bind(world)
    assert world.room("a") == [24]


async def test_a_clear_refusal_gives_the_room_back(world):
    world.api.failing["pods"] = ForbiddenError(403, "no")
    with pytest.raises(ForbiddenError):
        await bind(world)
    assert world.room("a") == [24]


@pytest.mark.parametrize("error", UNCLEAR)
async def test_a_lost_answer_to_a_binding_that_landed_is_a_success(world, error):
    write = world.api.bind

    async def write_then_fail(*arguments, **options):
        await write(*arguments, **options)
        raise error

    world.api.bind = write_then_fail
    await bind(world)
    assert world.room("a") == [8]


@pytest.mark.parametrize("error", UNCLEAR)
async def test_a_binding_still_on_its_way_is_voided_before_the_room_is_given_back(world, error):
    write, delayed = world.api.bind, []

    async def delay(*arguments, **options):
        delayed.append(partial(write, *arguments, **options))
        raise error

    world.api.bind = delay
    with pytest.raises(type(error)):
        await bind(world)
    assert world.room("a") == [24]
    with pytest.raises(ConflictError):
        await delayed[0]()


async def test_room_is_kept_for_as_long_as_the_outcome_is_unknown(world):
    world.api.failing["pods"] = UnreachableError("down")
    with pytest.raises(UnreachableError):
        await bind(world)
    await world.binder.settle_older_than(0)
    assert world.room("a") == [8]
    with pytest.raises(UserError, match="yet to be settled"):
        await bind(world)
    world.api.failing.clear()
    await world.binder.settle_older_than(0)
    assert world.room("a") == [24]


async def test_a_pod_that_comes_and_goes_unseen_leaks_nothing(world):
    await bind(world)
    await world.binder.settle_older_than(0)
    assert world.room("a") == [8]
    del world.api.pods["p"]
    await world.binder.settle_older_than(0)
    assert world.room("a") == [24]


async def test_a_deposed_leader_binds_no_pod_that_its_successor_may_have_missed(world):
    async with world.leading():
        world.api.holder = "there_1"
        world.pod("new", "4Gi")
        with pytest.raises(NotLeadingError):
            await world.bind("new", "a")
    assert "nodeName" not in world.api.pods["new"]["spec"]
    assert world.room("a") == [24]


async def test_a_pod_that_asks_for_nothing_is_bound_with_no_assignment(world):
    world.api.store(objects.pod("plain", None, spec={"containers": [{"name": "main"}]}))
    await bind(world, "plain")
    pod = world.api.pods["plain"]
    assert (pod["spec"]["nodeName"], pod["metadata"]["annotations"]) == ("a", {})
    assert world.room("a") == [24]


async def test_a_pod_gets_the_gpu_that_is_best_at_the_bind_and_not_at_the_filter(world):
    world.node("b", 24, 24)
    assert await world.passed(world.api.pods["p"], ["b"]) == ["b"]
    world.tenant("first", "16Gi", "b-0")
    async with world.leading():
        await world.bind("p", "b")
    assert world.assignment_of("p").portions[0].uuid == "b-1"


async def test_room_that_was_set_aside_and_given_up_is_not_bound_without_a_look(world):
    assert await world.passed(world.api.pods["p"]) == ["a"]
    await world.binder.settle_older_than(0)
    await bind(world)
    assert world.room("a") == [8]
