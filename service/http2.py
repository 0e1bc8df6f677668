"""Serves calls over HTTP/2, so that any number of them share one TLS connection.

aiohttp speaks only HTTP/1.1, where each call under way needs a connection of its own.
The `jh2` library keeps the protocol's state, and this module joins it to the event loop.
"""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import cast

from jh2 import events
from jh2.config import H2Configuration
from jh2.connection import H2Connection
from jh2.exceptions import ProtocolError
from jh2.settings import SettingCodes

from gpufence.service.http import DRAIN_SECONDS, listen

log = logging.getLogger(__name__)

# From a call's path and body, to its answer's status and JSON.
Handler = Callable[[str, bytes], Awaitable[tuple[int, bytes]]]

MOST_CALLS = 1000  # At once on one connection. Past that, a caller opens another.

# Only a call's path is read, and an answer's headers are constants.
_WITHOUT_HEADER_CHECKS = H2Configuration(
    client_side=False,
    validate_inbound_headers=False,
    validate_outbound_headers=False,
    normalize_inbound_headers=False,
    normalize_outbound_headers=False,
)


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
        self._h2 = H2Connection(_WITHOUT_HEADER_CHECKS)
        # Both by stream: the calls that are still arriving, and what is left to send of answers.
        self._arriving: dict[int, tuple[str, bytearray]] = {}
        self._unsent: dict[int, memoryview] = {}
        self._will_flush = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._service.connections.add(self)
        self._h2.initiate_connection()
        self._h2.update_settings({SettingCodes.MAX_CONCURRENT_STREAMS: MOST_CALLS})
        self._h2.increment_flow_control_window(self._service.max_body)
        self._flush_soon()

    def connection_lost(self, error: Exception | None) -> None:
        self._service.connections.discard(self)

    def data_received(self, data: bytes) -> None:
        try:
            for event in self._h2.receive_data(data):
                self._take(event)
        except ProtocolError as error:
            log.warning("closed a connection that does not speak HTTP/2", extra={"error": error})
            self.close()
        self._flush_soon()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _take(self, event: events.Event) -> None:
        match event:
            case events.RequestReceived():
                path = dict(event.headers).get(b":path", b"")
                self._arriving[event.stream_id] = path.decode("latin-1"), bytearray()
            case events.DataReceived():
                self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                self._add_to_body(event.stream_id, event.data)
            case events.StreamEnded() if call := self._arriving.pop(event.stream_id, None):
                task = asyncio.create_task(self._carry_out(event.stream_id, *call))
                self._service.answering.add(task)
                task.add_done_callback(self._service.answering.discard)
            case events.StreamReset():
                self._arriving.pop(event.stream_id, None)

    def _add_to_body(self, stream: int, data: bytes) -> None:
        if stream not in self._arriving:  # It was refused, and the rest of it is dropped.
            return
        _, body = self._arriving[stream]
        body += data
        if len(body) > self._service.max_body:
            del self._arriving[stream]
            self._answer(stream, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, b"")

    async def _carry_out(self, stream: int, path: str, body: bytearray) -> None:
        try:
            status, answer = await self._service.handler(path, bytes(body))
        except Exception:  # Its caller would otherwise wait for its own deadline.
            log.exception("call not answered", extra={"path": path})
            status, answer = HTTPStatus.INTERNAL_SERVER_ERROR, b""
        self._answer(stream, status, answer)

    def _answer(self, stream: int, status: int, body: bytes) -> None:
        with suppress(ProtocolError):  # Its caller has left.
            self._h2.send_headers(stream, [(b":status", b"%d" % status)])
            self._unsent[stream] = memoryview(body)
            self._flush_soon()

    def _flush_soon(self) -> None:
        """The answers that are ready in one turn of the loop go out in one write."""
        if not self._will_flush:
            self._will_flush = True
            asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        self._will_flush = False
        unsent, self._unsent = self._unsent, {}
        for stream, body in unsent.items():
            with suppress(ProtocolError):  # Its caller has left.
                if rest := self._send(stream, body):
                    self._unsent[stream] = rest
        if (data := self._h2.data_to_send()) and not self._transport.is_closing():
            self._transport.write(data)

    def _send(self, stream: int, body: memoryview) -> memoryview:
        """Returns the part that must wait until the caller has room for it."""
        while True:
            room = min(self._h2.local_flow_control_window(stream), self._h2.max_outbound_frame_size)
            if len(body) <= room:
                self._h2.send_data(stream, body, end_stream=True)
                return body[:0]
            if room <= 0:
                return body
            self._h2.send_data(stream, body[:room])
            body = body[room:]
