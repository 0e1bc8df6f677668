"""Namespaces that the watch has not brought yet. The watch itself is tested on a cluster."""

import asyncio
import contextlib
import json

import aiohttp
import pytest
from aiohttp import web

from gpufence.core.errors import UnavailableError
from gpufence.kube.errors import UnreachableError
from gpufence.webhook.certificates import issue
from gpufence.webhook.defaults import NO_DEFAULTS, Defaults
from gpufence.webhook.main import Installation, Listening, run_webhook
from gpufence.webhook.mutation import Settings
from gpufence.webhook.namespaces import Namespaces
from tests.fake_api import FakeApi


def failing_with(error):
    api = FakeApi()
    api.failing["namespaces"] = error
    return api


async def test_it_is_read_afresh_each_time():
    namespaces, annotations = Namespaces(api := FakeApi()), {"gpufence.io/adopt": "true"}
    api.store({"metadata": {"name": "new", "annotations": annotations}}, "namespaces")
    assert await namespaces.defaults("new") == Defaults(adopt=True)
    annotations.clear()
    assert await namespaces.defaults("new") == NO_DEFAULTS


@pytest.mark.parametrize(
    ("error", "cause"),
    [(UnreachableError("no answer"), "no answer"), (TimeoutError(), "timed out")],
)
async def test_a_failed_read_is_not_taken_for_no_default(error, cause):
    defaults = await Namespaces(failing_with(error)).defaults("new")
    assert isinstance(defaults.fault, UnavailableError)
    assert str(defaults.fault) == f"gpufence cannot read namespace new: {cause}. Try again."


@pytest.mark.parametrize("name", ["", "..", "a/b", "a" * 64])
async def test_what_is_no_name_is_not_looked_up(name):
    assert await Namespaces(failing_with(AssertionError())).defaults(name) == NO_DEFAULTS


@pytest.mark.parametrize(("watches", "status"), [(False, 200), (True, 503)])
async def test_a_replica_is_not_ready_until_it_has_listed_them(
    tmp_path, aiohttp_server, unused_tcp_port, watches, status
):
    certificate = issue(["127.0.0.1"])
    (tmp_path / "tls.crt").write_text(certificate.chain)
    (tmp_path / "tls.key").write_text(certificate.key)
    api = await aiohttp_server(web.Application())  # It has nothing to list.
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": f"http://127.0.0.1:{api.port}"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    where = Installation("a", "a", str(tmp_path / "config"), None) if watches else None
    listening = Listening("127.0.0.1", 0, unused_tcp_port, linger_seconds=0)

    async with asyncio.TaskGroup() as tasks, aiohttp.ClientSession() as session:
        replica = tasks.create_task(run_webhook(Settings(), listening, tmp_path, where))
        while True:
            with contextlib.suppress(aiohttp.ClientConnectorError):
                answer = await session.get(f"http://127.0.0.1:{unused_tcp_port}/readyz")
                break
            await asyncio.sleep(0.01)
        replica.cancel()
    assert answer.status == status
