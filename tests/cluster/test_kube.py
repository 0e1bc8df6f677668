"""The API client on a real API server, through a relay that can cut or freeze its connections."""

import asyncio
import contextlib
import logging

import pytest

from gpufence.kube import client as client_module
from gpufence.kube.config import connect
from gpufence.kube.errors import (
    ApiError,
    ConflictError,
    ExpiredError,
    ForbiddenError,
    NotFoundError,
    UnreachableError,
)
from gpufence.kube.events import Events
from gpufence.kube.mirror import Mirror
from gpufence.kube.resources import EVENTS, PODS, POLICIES, POLICY_BINDINGS
from gpufence.service.lifecycle import run_together
from tests.cluster import harness
from tests.webhook.pods import container, pod


class Cache(Mirror):
    """Of whole objects, by name."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, read=dict, **options)

    def __iter__(self):
        return iter(self.records())

    def get(self, name, namespace):
        return next((each for each in self if each["metadata"]["name"] == name), None)


class Relay:
    def __init__(self, port):
        self.port = port
        self.refusing = False
        self._transports = []

    async def accept(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if not self.refusing:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
                self._transports += [writer.transport, far_writer.transport]
                await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    def cut(self):
        self.refusing = True
        for transport in self._transports:
            transport.abort()

    def freeze(self):
        """Connections that are open stay open and carry nothing. New ones work."""
        for transport in self._transports:
            transport.pause_reading()

    async def _copy(self, reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                writer.write(data)


@pytest.fixture(scope="module")
def cluster():
    with harness.control_plane(programs=()) as cluster:
        yield cluster


@pytest.fixture
def namespace(cluster):
    return cluster.namespace()


@pytest.fixture
async def client(cluster):
    async with connect(cluster.kubeconfig) as client:
        yield client


@pytest.fixture
async def relayed(cluster, tmp_path):
    relay = Relay(cluster.port)
    async with await asyncio.start_server(relay.accept, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        text = cluster.kubeconfig.read_text().replace(f":{cluster.port}", f":{port}")
        (tmp_path / "kubeconfig").write_text(text)
        async with connect(tmp_path / "kubeconfig") as client:
            yield relay, client
        relay.cut()


def named(name, namespace):
    return pod(container()) | {"metadata": {"name": name, "namespace": namespace}}


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.02)


@contextlib.asynccontextmanager
async def running(*works):
    task = asyncio.create_task(run_together(*works))
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


@contextlib.asynccontextmanager
async def watching(client, namespace, **options):
    """Yield the cache, and its changes as `+name`, `~name` and `-name`."""
    changes = []

    def note(old, new):
        sign = "~" if old and new else "+" if new else "-"
        changes.append(sign + (new or old)["metadata"]["name"])
        if changes[-1] == "+odd":
            raise KeyError("a fault in the callback")

    cache = Cache(client, PODS, namespace, on_change=note, **options)
    async with running(cache.run()):
        await until(cache.synced.is_set)
        yield cache, changes


async def test_the_verbs(client, namespace, monkeypatch):
    monkeypatch.setattr(client_module, "_PAGE_SIZE", 2)
    first, *_ = [await client.create(PODS, named(name, namespace)) for name in "abcde"]
    await client.create(PODS, named("f", namespace), dry_run=True)
    listed = await client.list(PODS, namespace)
    assert [(each["kind"], each["metadata"]["name"]) for each in listed] == [
        ("Pod", name) for name in "abcde"
    ]

    await client.patch(PODS, "a", namespace, changes={"metadata": {"labels": {"x": "1"}}})
    change = [{"op": "add", "path": "/metadata/labels/y", "value": "2"}]
    await client.patch(PODS, "a", namespace, changes=change)
    assert len(await client.list(PODS, namespace, labels="x=1,y in (2)")) == 1
    with pytest.raises(ConflictError):
        await client.replace(PODS, first)

    with pytest.raises(ConflictError):
        await client.delete(PODS, "a", namespace, uid="another")
    await client.delete(PODS, "a", namespace, uid=first["metadata"]["uid"], grace_seconds=0)
    assert await client.find(PODS, "a", namespace) is None
    with pytest.raises(NotFoundError, match='pods "a" not found'):
        await client.get(PODS, "a", namespace)


async def test_a_binding_is_atomic_and_conditional(client, namespace):
    metadata = (await client.create(PODS, named("a", namespace)))["metadata"]
    right = {"uid": metadata["uid"], "resource_version": metadata["resourceVersion"]}
    binding = {"node": "n", "annotations": {"k": "v"}}
    for wrong in ({"uid": "another"}, {"resource_version": "1"}):
        with pytest.raises(ConflictError):
            await client.bind("a", namespace, **binding, **(right | wrong))
    await client.bind("a", namespace, **binding, **right)
    bound = await client.get(PODS, "a", namespace)
    assert (bound["spec"]["nodeName"], bound["metadata"]["annotations"]) == ("n", {"k": "v"})


async def test_a_policys_denial_is_about_the_object(cluster, client, namespace):
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods"],
    }
    scope = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
    specs = {
        POLICIES: {
            "matchConstraints": {"resourceRules": [rule], **scope},
            "validations": [{"expression": "false", "reason": "Forbidden"}],
        },
        POLICY_BINDINGS: {"policyName": namespace, "validationActions": ["Deny"]},
    }
    for resource, spec in specs.items():
        await client.create(resource, {"metadata": {"name": namespace}, "spec": spec})
    try:
        with pytest.raises(ForbiddenError) as refusal:
            async with asyncio.timeout(120):
                while True:  # Until the server has loaded it.
                    await client.create(PODS, named("a", namespace), dry_run=True)
                    await asyncio.sleep(0.1)
    finally:
        for resource in specs:
            await client.delete(resource, namespace)
    assert refusal.value.is_about_the_object


async def test_a_refusal_of_one_object_is_told_from_a_refusal_of_the_caller(
    cluster, client, namespace
):
    for size in (1_700_000, 2_500_000):  # Past etcd's limit, and past gRPC's.
        large = named("large", namespace)
        large["spec"]["containers"][0]["args"] = ["x" * size]
        with pytest.raises(ApiError) as refusal:
            await client.create(PODS, large)
        assert refusal.value.is_about_the_object
    async with connect(cluster.kubeconfig_for(namespace, "default")) as powerless:
        with pytest.raises(ApiError) as refusal:
            await powerless.patch(PODS, "a", namespace, changes={}, subresource="status")
    assert (refusal.value.status, refusal.value.is_about_the_object) == (403, False)


async def test_a_cache_follows_changes_past_a_failing_callback(client, namespace):
    await client.create(PODS, named("odd", namespace))
    async with watching(client, namespace) as (cache, changes):
        large = named("a", namespace)
        large["spec"]["containers"][0]["args"] = ["x" * 1_000_000]
        await client.create(PODS, large)
        await client.patch(PODS, "a", namespace, changes={"metadata": {"labels": {"x": "1"}}})
        await client.delete(PODS, "odd", namespace)
        await until(lambda: "-odd" in changes)
        assert [change for change in changes if change != "~odd"] == ["+odd", "+a", "~a", "-odd"]
        assert list(cache) == [cache.get("a", namespace)]


@pytest.mark.parametrize("fault", ["cut", "freeze"])
async def test_a_cache_catches_up_after_a_lost_connection(client, relayed, namespace, fault):
    relay, far_client = relayed
    async with watching(far_client, namespace, watch_seconds=1) as (_, changes):
        await client.create(PODS, named("a", namespace))
        await until(lambda: changes)
        getattr(relay, fault)()
        await client.create(PODS, named("b", namespace))
        assert changes == ["+a"]
        relay.refusing = False
        await until(lambda: changes == ["+a", "+b"])


async def test_events_are_counted_and_a_failure_stops_nothing(client, namespace):
    subject = await client.create(PODS, named("a", namespace))
    events = Events(client, "test")
    events.post(named("a", "no-such-namespace"), "Lost", "nobody reads this")
    for _ in range(3):
        events.post(subject, "Waiting", "no room", warning=True)
    cache = Cache(client, EVENTS, namespace)
    async with running(events.run(), cache.run()):
        await until(lambda: [event["count"] for event in cache] == [3])
        (event,) = cache
    assert (event["type"], event["reason"], event["message"]) == ("Warning", "Waiting", "no room")
    assert event["involvedObject"]["uid"] == subject["metadata"]["uid"]


async def test_an_expired_watch_lists_again(cluster, client, relayed, namespace, caplog):
    """A restarted API server has no history, so a watch from before it gets a 410."""
    caplog.set_level(logging.INFO)
    relay, far_client = relayed
    for name in ("gone", "replaced", "changed", "same"):
        await client.create(PODS, named(name, namespace))
    async with watching(far_client, namespace) as (_, changes):
        changes.clear()
        relay.cut()
        with pytest.raises(UnreachableError):
            await far_client.list(PODS)
        for name in ("gone", "replaced"):
            await client.delete(PODS, name, namespace)
        await client.create(PODS, named("replaced", namespace))
        await client.patch(PODS, "changed", namespace, changes={"metadata": {"labels": {"x": "1"}}})
        await asyncio.to_thread(cluster.restart, "kube-apiserver")
        await asyncio.to_thread(cluster.await_start, "the API server", lambda: serves(cluster))
        relay.refusing = False
        await until(lambda: len(changes) == 4)
    assert changes == ["-gone", "-replaced", "~changed", "+replaced"]
    assert any(isinstance(getattr(each, "error", 0), ExpiredError) for each in caplog.records)


def serves(cluster):
    with contextlib.suppress(harness.ApiError):
        return cluster.api.request("GET", "/readyz").ok
