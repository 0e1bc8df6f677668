"""The HTTPS side of the webhook. It needs no cluster:

certificate = issue(["127.0.0.1"])
async with serve_admission(Settings(), Tls(certificate), "127.0.0.1", 0) as port:
    ...  # POST review_of(pod, uid) to PATH, trusting certificate.ca.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import Histogram

from gpufence.service.http import serve
from gpufence.webhook.mutation import Settings
from gpufence.webhook.review import DefaultsOf, MalformedReviewError, Outcome, Reviewer
from gpufence.webhook.tls import Tls

PATH = "/mutate"
MAX_BODY_BYTES = 7 << 20

_DURATION = Histogram(
    "gpufence_webhook_admission_duration_seconds",
    "Time taken to answer a review, by outcome.",
    ["outcome"],
    buckets=(0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5),
)


@asynccontextmanager
async def serve_admission(
    settings: Settings,
    tls: Tls,
    host: str | None,
    port: int,
    linger_seconds: float = 0,
    defaults_of: DefaultsOf | None = None,
) -> AsyncIterator[int]:
    """Yield the port. On the way out, keep answering for `linger_seconds`.

    The API server goes on calling a replica until it learns that the replica has left the
    Service. Lingering answers those calls, and closes each connection so that none is cut later.
    """
    server = AdmissionServer(settings, defaults_of)
    async with serve(server.app, host, port, tls.context) as bound:
        try:
            yield bound
        finally:
            server.keep_alive = False
            await asyncio.sleep(linger_seconds)


class AdmissionServer:
    def __init__(self, settings: Settings, defaults_of: DefaultsOf | None = None) -> None:
        self._reviewer = Reviewer(settings, defaults_of)
        for outcome in Outcome:  # So that each series starts at zero.
            _DURATION.labels(outcome)
        self.keep_alive = True
        self.app = web.Application(client_max_size=MAX_BODY_BYTES)
        self.app.router.add_post(PATH, self._handle)

    async def _handle(self, request: web.Request) -> web.Response:
        began, outcome = time.perf_counter(), Outcome.MALFORMED
        try:
            outcome, body = await self._reviewer.answer(await request.read())
            response = web.Response(body=body, content_type="application/json")
        except web.HTTPRequestEntityTooLarge:
            limit = f"{MAX_BODY_BYTES >> 20} MiB"
            response = web.Response(status=413, text=f"the body is over the limit of {limit}\n")
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            response = web.Response(status=400, text="the body is cut short or wrongly encoded\n")
        except MalformedReviewError as error:
            response = web.Response(status=400, text=f"{error}\n")
        if not self.keep_alive:
            response.force_close()
        _DURATION.labels(outcome).observe(time.perf_counter() - began)
        return response
