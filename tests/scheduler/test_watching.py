import pytest

from gpufence.core.assignment import Assignment, Portion
from gpufence.core.quantity import GIB
from gpufence.kube.errors import api_error
from gpufence.scheduler.version_bump import wake
from gpufence.scheduler.watching import Watcher
from tests.fake_api import FakeApi
from tests.scheduler import objects
from tests.scheduler.world import running, until


@pytest.fixture
def api():
    api = FakeApi()
    api.store(objects.node("a", 24), "nodes")
    api.store(objects.pod("first", "8Gi"))
    api.store(objects.pod("second", "8Gi"))
    api.store(objects.pod("gated", "8Gi", spec={"schedulingGates": [{"name": "queue"}]}))
    return api


async def test_a_binding_that_lands_at_the_last_moment_is_counted_by_the_new_leader(world, api):
    patch = api.patch

    async def land_then_patch(resource, name, *arguments, **options):
        if name == "second":
            assignment = Assignment((Portion("a-0", 8 * GIB),)).encode()
            api.store(objects.pod(name, "8Gi", spec={"nodeName": "a"}, assignment=assignment))
        return await patch(resource, name, *arguments, **options)

    api.patch = land_then_patch
    watcher = Watcher(api, world.cluster)
    assert not watcher.has_synced
    async with running(watcher.run()):
        await until(lambda: watcher.has_synced)
        assert world.room("a") == [24]
        await watcher.catch_up()
        assert world.room("a") == [16]
    assert api.patched == ["first", "second"]


@pytest.mark.parametrize(
    ("status", "body", "passes"),
    [
        (503, {"message": "down"}, True),
        (403, {"message": 'User "us" cannot patch', "details": {"kind": "pods"}}, True),
        (403, {"message": "not yet ready to handle request", "details": {"kind": "pods"}}, True),
        (
            403,
            {"message": "a policy denied it", "details": {"kind": "pods", "causes": [{}]}},
            False,
        ),
        (403, {"message": "a webhook denied it"}, False),
        (500, {"message": "etcdserver: request is too large"}, False),
    ],
)
async def test_a_bump_waits_out_an_outage_but_not_one_unwritable_pod(
    world, api, monkeypatch, status, body, passes
):
    for module in ("watching", "version_bump"):
        monkeypatch.setattr(f"gpufence.scheduler.{module}.RETRY_SECONDS", 0)
    patch, errors = api.patch, []

    async def fail_for_the_first(resource, name, *arguments, **options):
        if errors and name == "first":
            raise errors.pop()
        return await patch(resource, name, *arguments, **options)

    api.patch = fail_for_the_first
    watcher = Watcher(api, world.cluster)
    async with running(watcher.run()):
        for bumping in (watcher.catch_up, lambda: wake(api, world.cluster.pods["first"])):
            errors[:], api.patched = [api_error(status, body)] * 9, []
            await bumping()
            assert ("first" in api.patched) == passes
