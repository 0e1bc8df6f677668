"""Serves calls over HTTP/2, so that any number of them share one TLS connection.

aiohttp speaks only HTTP/1.1, where each call under way needs a connection of its own.
libnghttp2 keeps the protocol's state, through `ngh2`, and this module joins it to the event loop.
"""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import cast

import ngh2

from gpufence.service.http import DRAIN_SECONDS, listen

log = logging.getLogger(__name__)

# From a call's path and body, to its answer's status and JSON.
Handler = Callable[[str, bytes], Awaitable[tuple[int, bytes]]]

MOST_CALLS = 1000  # At once on one connection. Past that, a caller opens another.

# A caller may give up on any number of calls without losing its connection.
_ANY_RATE = (1 << 32, 1 << 32)
_FOR_TRUSTED_CALLERS = ngh2.Configuration(
    stream_reset_rate_limit=_ANY_RATE, glitch_rate_limit=_ANY_RATE
)
_NOT_HTTP2 = "closed a connection that does not speak HTTP/2"


@dataclass
class _Service:
    handler: Handler
    max_body: int
    connections: set["_Connection"] = field(default_factory=set)
    answering: set[asyncio.Task[None]] = field(default_factory=set)


@asynccontextmanager
async def serve_http2(
    handler: Handler, host: str, port: int, tls: ssl.SSLContext, max_body: int
) -> AsyncIterator[int]:
    """Yield the port, which is a free one if `port` is 0.

    `tls` must let in trusted callers only, since their connections are neither counted nor timed.
    A call is carried out even if its caller leaves. On the way out, calls in progress are finished.
    """
    service = _Service(handler, max_body)
    tls.set_alpn_protocols(["h2"])
    try:
        async with listen(lambda: _Connection(service), host, port, tls) as chosen_port:
            yield chosen_port
    finally:
        if service.answering:
            await asyncio.wait(service.answering, timeout=DRAIN_SECONDS)
        for task in service.answering:
            task.cancel()
        for connection in [*service.connections]:
            connection.close()


class _Connection(asyncio.Protocol):
    def __init__(self, service: _Service) -> None:
        self._service = service
        self._h2 = ngh2.Connection(ngh2.Role.SERVER, _FOR_TRUSTED_CALLERS)
        self._arriving: dict[int, tuple[str, bytearray]] = {}  # Paths and bodies, by stream.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._service.connections.add(self)
        self._h2.initiate_connection({ngh2.Setting.MAX_CONCURRENT_STREAMS: MOST_CALLS})
        self._h2.set_local_window_size(self._service.max_body)
        self._advance()

    def connection_lost(self, error: Exception | None) -> None:
        self._service.connections.discard(self)

    def data_received(self, data: bytes) -> None:
        try:
            self._h2.receive_data(data)
        except ngh2.NGH2Error as error:
            log.warning(_NOT_HTTP2, extra={"error": error})
            self.close()
        else:
            self._advance()

    def close(self) -> None:
        self._transport.close()

    def _advance(self) -> None:
        """Sends what is ready, and acts on what has happened."""
        if self._transport.is_closing():
            return
        self._transport.write(self._h2.data_to_send())
        for event in self._h2.events():
            match event:
                case ngh2.RequestReceived():
                    path = dict(event.headers).get(b":path", b"")
                    self._arriving[event.stream_id] = path.decode("latin-1"), bytearray()
                    self._receive(event.stream_id, b"", event.end_stream)
                case ngh2.DataReceived():
                    self._receive(event.stream_id, event.data, event.end_stream)
                case ngh2.TrailersReceived():
                    self._receive(event.stream_id, b"", is_last=True)
                case ngh2.StreamClosed():
                    self._arriving.pop(event.stream_id, None)
                case ngh2.ConnectionClosed():
                    if event.error_code:
                        log.warning(_NOT_HTTP2, extra={"error": event.debug_data})
                    self.close()

    def _receive(self, stream: int, data: bytes, is_last: bool) -> None:
        if stream not in self._arriving:  # It was refused, and the rest of it is dropped.
            return
        path, body = self._arriving[stream]
        body += data
        if len(body) > self._service.max_body:
            del self._arriving[stream]
            self._answer(stream, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, b"")
        elif is_last:
            del self._arriving[stream]
            task = asyncio.create_task(self._carry_out(stream, path, bytes(body)))
            self._service.answering.add(task)
            task.add_done_callback(self._service.answering.discard)

    async def _carry_out(self, stream: int, path: str, body: bytes) -> None:
        try:
            status, answer = await self._service.handler(path, body)
        except Exception:  # Its caller would otherwise wait for its own deadline.
            log.exception("call not answered", extra={"path": path})
            status, answer = HTTPStatus.INTERNAL_SERVER_ERROR, b""
        self._answer(stream, status, answer)

    def _answer(self, stream: int, status: int, body: bytes) -> None:
        with suppress(ngh2.NGH2Error):  # Its caller has left.
            self._h2.send_response(stream, [(b":status", b"%d" % status)])
            self._h2.send_data(stream, body, end_stream=True)
            self._advance()
