"""The verbs over HTTP: limits, metrics, and each failure in the form that its verb understands.

They are served over HTTP/2. kube-scheduler keeps only two idle connections, so over HTTP/1.1 most
binds of a burst would need a TLS handshake, which costs as much as placing a pod.
"""

import logging
import time
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import orjson
from prometheus_client import Counter, Histogram

from gpufence.core.errors import GpufenceError
from gpufence.scheduler.calls import MalformedCallError, arguments_of
from gpufence.scheduler.key import LOOPBACK, server_context
from gpufence.scheduler.leadership import Leadership
from gpufence.scheduler.verbs import Verbs
from gpufence.service.http2 import serve_http2

log = logging.getLogger(__name__)

MAX_BODY = 8 << 20
VERBS = ("filter", "prioritize", "preempt", "bind")

# kube-scheduler shows the pod their Error, but only with status 200. To the others, any body with
# that status is an answer.
_WITH_ERROR_FIELD = ("filter", "bind")

CALLS = Counter("gpufence_scheduler_calls_total", "Calls from kube-scheduler.", ["verb", "outcome"])
CALL_SECONDS = Histogram(
    "gpufence_scheduler_call_seconds",
    "Time taken to answer kube-scheduler.",
    ["verb"],
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10),
)


class Server:
    def __init__(self, verbs: Verbs, leadership: Leadership) -> None:
        self._verbs = verbs
        self._leadership = leadership
        self._seconds = {verb: CALL_SECONDS.labels(verb) for verb in VERBS}
        self._answered = {verb: CALLS.labels(verb, "ok") for verb in VERBS}
        self._failed = {verb: CALLS.labels(verb, "error") for verb in VERBS}

    def listening(self, port: int, key: Path) -> AbstractAsyncContextManager[int]:
        return serve_http2(self._route, LOOPBACK, port, server_context(key), MAX_BODY)

    async def answer(self, verb: str, body: bytes) -> tuple[int, bytes]:
        began, status = time.monotonic(), 200
        try:
            await self._leadership.wait()
            answer = await getattr(self._verbs, verb)(arguments_of(body))
            self._answered[verb].inc()
        except GpufenceError as error:
            answer, status = self._failure(verb, str(error)), 503
        except MalformedCallError as error:
            answer, status = self._failure(verb, f"cannot read the {verb} call: {error}"), 400
        self._seconds[verb].observe(time.monotonic() - began)
        return 200 if verb in _WITH_ERROR_FIELD else status, orjson.dumps(answer)

    async def _route(self, path: str, body: bytes) -> tuple[int, bytes]:
        verb = path.removeprefix("/")
        return await self.answer(verb, body) if verb in VERBS else (404, b"")

    def _failure(self, verb: str, why: str) -> dict[str, str]:
        self._failed[verb].inc()
        log.warning("call failed", extra={"verb": verb, "error": why})
        return {"Error": f"gpufence: {why}"}
