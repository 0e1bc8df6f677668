"""Events for `kubectl describe`. Posting one never waits and never fails the work."""

import asyncio
import logging
import time
from collections import OrderedDict
from datetime import UTC, datetime

from gpufence.kube.client import Client
from gpufence.kube.errors import KubeError, NotFoundError
from gpufence.kube.resources import EVENTS, Object

log = logging.getLogger(__name__)

_MOST_WAITING = 1000
_MOST_REMEMBERED = 4096
_LONGEST_MESSAGE = 1024


class Events:
    """Run `run()` as a task. It needs the right to create and patch `events`.

    A repeat raises the count of the first Event. Past 1,000 waiting Events, new ones are dropped.
    """

    def __init__(self, client: Client, component: str, host: str | None = None) -> None:
        self._client = client
        self._source = {"component": component, "host": host}
        self._waiting: asyncio.Queue[Object] = asyncio.Queue(_MOST_WAITING)
        self._sent: OrderedDict[tuple[str, ...], tuple[str, int]] = OrderedDict()

    def post(self, about: Object, reason: str, message: str, *, warning: bool = True) -> None:
        """`about` needs its apiVersion, kind, and its metadata's name, namespace and uid."""
        subject = {key: about.get(key) for key in ("apiVersion", "kind")}
        subject |= {key: about["metadata"].get(key) for key in ("name", "namespace", "uid")}
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "involvedObject": subject,
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:_LONGEST_MESSAGE],
            "source": self._source,
            "firstTimestamp": now,
            "lastTimestamp": now,
        }
        try:
            self._waiting.put_nowait(event)
        except asyncio.QueueFull:
            log.debug("event dropped: too many are waiting", extra={"reason": reason})

    async def run(self) -> None:
        while True:
            event = await self._waiting.get()
            try:
                await self._send(event)
            except KubeError as error:
                log.warning("event dropped", extra={"reason": event["reason"], "error": error})

    async def _send(self, event: Object) -> None:
        subject = event["involvedObject"]
        namespace = subject["namespace"] or "default"
        key = (*subject.values(), event["reason"], event["message"])
        name, count = self._sent.pop(key, ("", 0))
        if count:
            repeat = {"count": count + 1, "lastTimestamp": event["lastTimestamp"]}
            try:
                await self._client.patch(EVENTS, name, namespace, changes=repeat)
            except NotFoundError:  # Events expire, by default after an hour.
                count = 0
        if not count:
            name = f"{subject['name'][:200].rstrip('.-')}.{time.time_ns():x}"
            metadata = {"name": name, "namespace": namespace}
            await self._client.create(EVENTS, {**event, "metadata": metadata, "count": 1})
        self._sent[key] = name, count + 1
        if len(self._sent) > _MOST_REMEMBERED:
            self._sent.popitem(last=False)
