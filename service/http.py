"""Serves an aiohttp application for the length of a `with` block."""

import os
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from gpufence.core.errors import UserError

_DRAIN_SECONDS = 10


@asynccontextmanager
async def serve(
    app: web.Application, host: str | None, port: int, tls: ssl.SSLContext | None = None
) -> AsyncIterator[int]:
    """Yield the port, which is a free one if `port` is 0. No host means every address.

    On the way out, requests in progress are finished.
    """
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_DRAIN_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls, backlog=1024).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise UserError(
                f"cannot listen on {host or ''}:{port}: {cause}", "Choose another address or port."
            ) from error
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
