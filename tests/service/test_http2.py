"""The HTTP/2 server, under a client of another make. kube-scheduler calls it in tests/cluster."""

import asyncio
import contextlib
import random

import httpx2
import pytest
from h2.connection import H2Connection
from h2.events import DataReceived, StreamEnded

from gpufence.core.errors import UserError
from gpufence.scheduler.key import LOOPBACK, make_key, server_context
from gpufence.service import http2
from tests.scheduler.replica import as_holder_of

MAX_BODY = 1 << 20


@pytest.fixture
def key(tmp_path):
    make_key(path := tmp_path / "key.pem")
    return path


@contextlib.asynccontextmanager
async def calling(handler, key, **settings):
    async with http2.serve_http2(handler, LOOPBACK, 0, server_context(key), MAX_BODY) as port:
        address = f"https://{LOOPBACK}:{port}"
        async with httpx2.AsyncClient(base_url=address, **as_holder_of(key) | settings) as client:
            yield client


class Caller:
    """Sends frames one by one, and keeps the small windows that HTTP/2 starts with."""

    def __init__(self, reader, writer):
        self.reader, self.writer, self.h2 = reader, writer, H2Connection()
        self.h2.initiate_connection()

    @classmethod
    async def to(cls, port, key):
        return cls(*await asyncio.open_connection(LOOPBACK, port, ssl=as_holder_of(key)["verify"]))

    def call(self, path, *, end=True):
        stream = self.h2.get_next_available_stream_id()
        head = {":method": "POST", ":scheme": "https", ":authority": LOOPBACK, ":path": path}
        self.h2.send_headers(stream, [*head.items()], end_stream=end)
        self.flush()
        return stream

    def flush(self):
        self.writer.write(self.h2.data_to_send())

    async def answer(self, stream):
        """None if the connection ends first."""
        body = b""
        while data := await self.reader.read(1 << 16):
            for event in self.h2.receive_data(data):
                if isinstance(event, DataReceived):
                    self.h2.acknowledge_received_data(len(event.data), event.stream_id)
                    body += event.data if event.stream_id == stream else b""
                elif isinstance(event, StreamEnded) and event.stream_id == stream:
                    return body
            self.flush()
        return None


@contextlib.asynccontextmanager
async def frames_to(handler, key):
    async with http2.serve_http2(handler, LOOPBACK, 0, server_context(key), MAX_BODY) as port:
        caller = await Caller.to(port, key)
        yield caller


async def echo(path, body):
    return 200, body


async def test_calls_that_wait_for_each_other_share_one_connection(key):
    everyone = asyncio.Barrier(50)

    async def meet(path, body):
        await everyone.wait()
        return 200, path.encode() + body

    async with calling(meet, key, limits=httpx2.Limits(max_connections=1)) as client:
        calls = (client.post(f"/{number}", content=b"!") for number in range(50))
        answers = await asyncio.gather(*calls)
    assert [each.text for each in answers] == [f"/{number}!" for number in range(50)]


@pytest.mark.parametrize("size", [0, 1, 16384, 16385, 65535, 65536, MAX_BODY])
async def test_a_body_of_any_allowed_size_passes_both_ways_again_and_again(key, size):
    body = random.Random(size).randbytes(size)
    async with calling(echo, key) as client:
        for _ in range(3):
            assert (await client.post("/", content=body)).content == body


async def test_a_long_answer_waits_for_the_callers_window(key):
    long = random.Random(0).randbytes(500_000)

    async def answer_at_length(path, body):
        return 200, long

    async with frames_to(answer_at_length, key) as caller:
        assert await caller.answer(caller.call("/")) == long


async def test_a_body_past_the_limit_is_refused_and_the_connection_goes_on(key):
    async with calling(echo, key) as client:
        for size in (MAX_BODY + 1, 3 * MAX_BODY):
            assert (await client.post("/", content=bytes(size))).status_code == 413
        assert (await client.post("/", content=b"next")).text == "next"


async def test_a_handler_that_fails_is_answered_for(key, caplog):
    async def fail(path, body):
        raise KeyError(path)

    async with calling(fail, key) as client:
        assert (await client.post("/")).status_code == 500
    assert "call not answered" in caplog.text


async def test_a_call_whose_caller_has_left_is_finished_and_harms_no_other(key):
    began, left, finished = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def handler(path, body):
        if path == "/slow":
            began.set()
            await left.wait()
            finished.set()
        else:
            left.set()
            await finished.wait()
        return 200, path.encode()

    async with frames_to(handler, key) as caller:
        stream = caller.call("/slow")
        await began.wait()
        caller.h2.reset_stream(stream)
        assert await caller.answer(caller.call("/next")) == b"/next"


async def test_a_caller_may_give_up_on_thousands_of_calls_and_keep_its_connection(key):
    async def name(path, body):
        return 200, path.encode()

    async with frames_to(name, key) as caller:
        for _ in range(3000):
            caller.h2.reset_stream(caller.call("/unfinished", end=False))
        assert await caller.answer(caller.call("/next")) == b"/next"


async def test_a_call_may_end_with_trailers(key):
    async with frames_to(echo, key) as caller:
        stream = caller.call("/", end=False)
        caller.h2.send_data(stream, b"body")
        caller.h2.send_headers(stream, [("checksum", "0")], end_stream=True)
        caller.flush()
        assert await caller.answer(stream) == b"body"


async def test_a_caller_that_breaks_the_protocol_later_is_dropped_and_logged(key, caplog):
    async with frames_to(echo, key) as caller:
        assert await caller.answer(caller.call("/")) == b""
        caller.writer.write(bytes(9))  # An empty DATA frame that belongs to no stream.
        await caller.reader.read()
    assert "does not speak HTTP/2" in caplog.text


@pytest.mark.parametrize(("seconds", "expected"), [(0.05, b"done"), (3600, None)])
async def test_calls_in_progress_get_some_time_to_finish(key, monkeypatch, seconds, expected):
    monkeypatch.setattr(http2, "DRAIN_SECONDS", 120 if expected else 0.05)
    began = asyncio.Event()

    async def slow(path, body):
        began.set()
        await asyncio.sleep(seconds)
        return 200, b"done"

    async with frames_to(slow, key) as caller:
        answer = asyncio.create_task(caller.answer(caller.call("/")))
        await began.wait()
    assert await answer == expected


async def test_a_caller_that_speaks_only_http_1_is_dropped_with_the_cause_logged(key, caplog):
    async with calling(echo, key, http2=False) as client:
        with pytest.raises(httpx2.TransportError):
            await client.post("/", content=b"{}")
    assert "does not speak HTTP/2" in caplog.text


async def test_a_port_that_is_taken_is_named(key):
    async with http2.serve_http2(echo, LOOPBACK, 0, server_context(key), MAX_BODY) as port:
        with pytest.raises(UserError, match=f"cannot listen on {LOOPBACK}:{port}"):
            async with http2.serve_http2(echo, LOOPBACK, port, server_context(key), MAX_BODY):
                pass
