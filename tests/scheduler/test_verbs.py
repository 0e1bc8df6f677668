import asyncio

import httpx2
import pytest

from gpufence.scheduler.key import make_key
from gpufence.scheduler.server import MAX_BODY, VERBS
from tests.scheduler import objects
from tests.scheduler.replica import as_holder_of
from tests.scheduler.world import running, until


@pytest.fixture
async def http(world, tmp_path):
    make_key(key := tmp_path / "key.pem")
    async with (
        world.server.listening(0, key) as port,
        httpx2.AsyncClient(base_url=f"https://127.0.0.1:{port}", **as_holder_of(key)) as client,
    ):
        yield client


async def test_no_answer_is_given_until_the_term_has_caught_up(world, http):
    began, caught_up = asyncio.Event(), asyncio.Event()

    async def catch_up():
        began.set()
        await caught_up.wait()

    arguments = {"Pod": world.pod("p", "1Gi"), "NodeNames": ["a"]}
    async with running(world.leadership.run(catch_up)):
        await began.wait()
        call = asyncio.ensure_future(http.post("/filter", json=arguments))
        await asyncio.wait([call], timeout=0.2)
        assert not call.done()
        world.node("a", 24)
        caught_up.set()
        assert (await call).json()["NodeNames"] == ["a"]


async def test_every_new_term_catches_up_again(world):
    terms = []

    async def catch_up():
        terms.append(world.api.holder)

    async with running(world.leadership.run(catch_up)):
        await world.leadership.wait()
        world.api.holder = "here_2"  # Our kube-scheduler restarted; another may have led between.
        await until(lambda: terms == ["here_1", "here_2"])
        world.api.holder = "here_too_1"
        await until(lambda: not world.leadership.leading)


@pytest.mark.parametrize(("verb", "status"), list(zip(VERBS, [200, 503, 503, 200], strict=True)))
async def test_a_standby_refuses_in_the_way_that_each_verb_understands(world, http, verb, status):
    world.api.holder = "there_1"
    answer = await http.post(f"/{verb}", json={})
    assert answer.status_code == status
    assert "does not lead" in answer.json()["Error"]


async def test_a_malformed_call_is_refused_and_harms_nothing(world, http):
    world.node("a", 24)
    bodies = [
        b"",
        b"{",
        b"[]",
        b"null",
        b"{}",
        b'{"Pod":7}',
        b'{"Pod":{"metadata":1}}',
        b"[" * 9999,
    ]
    async with world.leading():
        for verb, status in zip(VERBS, [200, 400, 400, 200], strict=True):
            for answer in await asyncio.gather(*(http.post(f"/{verb}", content=b) for b in bodies)):
                assert answer.status_code == status
                assert "cannot read" in answer.json()["Error"]
        assert (await http.post("/filter", content=bytes(MAX_BODY + 1))).status_code == 413
        assert (await http.post("/_amended", json={})).status_code == 404
        answer = await http.post("/filter", json={"Pod": world.pod("p", "1Gi"), "NodeNames": ["a"]})
        assert answer.json()["NodeNames"] == ["a"]


async def test_a_pod_that_asks_for_nothing_is_let_by(world):
    pod = world.api.store(objects.pod("plain", None, spec={"containers": [{"name": "main"}]}))
    victims = {"NodeNameToMetaVictims": {"cpu": {"Pods": [{"UID": "v"}], "NumPDBViolations": 1}}}
    assert await world.passed(pod, ["cpu", "other"]) == ["cpu", "other"]
    assert await world.verbs.prioritize({"Pod": pod, "NodeNames": ["cpu"]}) == []
    assert await world.verbs.preempt({"Pod": pod, **victims}) == victims
