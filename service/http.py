"""Serves an aiohttp application for the length of a `with` block."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing

from aiohttp import web

from gpufence.core.errors import UserError

IDLE_SECONDS = 30
MOST_CONNECTIONS = 1024
DRAIN_SECONDS = 10
_LINGER_SECONDS = 2  # For the rest of a body that was refused, so that its sender sees why.


class _Refused(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


@asynccontextmanager
async def serve(
    app: web.Application,
    host: str | None,
    port: int,
    tls: ssl.SSLContext | None = None,
    idle_seconds: float = IDLE_SECONDS,
) -> AsyncIterator[int]:
    """Yield the port, which is a free one if `port` is 0. No host means every address.

    A connection is closed once it has gone `idle_seconds` without the whole head of a request. On
    the way out, requests in progress are finished.
    """
    runner = web.AppRunner(
        app,
        access_log=None,
        shutdown_timeout=DRAIN_SECONDS,
        keepalive_timeout=idle_seconds,
        lingering_time=_LINGER_SECONDS,
    )
    await runner.setup()

    def accept() -> asyncio.BaseProtocol:
        assert runner.server
        return runner.server() if len(runner.server.connections) < MOST_CONNECTIONS else _Refused()

    try:
        async with listen(accept, host, port, tls, idle_seconds) as chosen_port:
            yield chosen_port
    finally:
        await runner.cleanup()


@asynccontextmanager
async def listen(
    accept: Callable[[], asyncio.BaseProtocol],
    host: str | None,
    port: int,
    tls: ssl.SSLContext | None,
    handshake_seconds: float = IDLE_SECONDS,
) -> AsyncIterator[int]:
    try:
        listener = await asyncio.get_running_loop().create_server(
            accept,
            host,
            port,
            ssl=tls,
            ssl_handshake_timeout=handshake_seconds if tls else None,
            backlog=1024,
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise UserError(
            f"cannot listen on {host or ''}:{port}: {cause}", "Choose another address or port."
        ) from error
    with closing(listener):
        yield listener.sockets[0].getsockname()[1]
