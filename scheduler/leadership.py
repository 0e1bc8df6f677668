"""The extender leads when the kube-scheduler in its pod does, by following that one's Lease.

A Lease alone does not stop a paused or slow former leader, and we trust no timeout. Instead:

- a bind reads the pod's version, then sees its own term in the Lease, then writes on condition
  of that version;
- a new leader bumps the version of every waiting pod, then lists the pods, and only then answers.

A former leader's Binding therefore lands before the bump and is in the list, or is refused.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any

from gpufence.core.errors import UnavailableError
from gpufence.kube.client import Client
from gpufence.kube.errors import KubeError
from gpufence.kube.resources import LEASES

log = logging.getLogger(__name__)

Term = tuple[str, str, str]  # The Lease's UID, its holder, and when it was acquired.

_POLL_SECONDS = 1.0
_CATCH_UP_SECONDS = 20  # Under the `httpTimeout` of kube-scheduler.yaml.


class NotLeadingError(UnavailableError):
    def __init__(self) -> None:
        super().__init__("this replica does not lead, or has not yet caught up with the cluster")


class Leadership:
    def __init__(self, client: Client, lease: str, namespace: str, hostname: str) -> None:
        self._client = client
        self._lease = lease
        self._namespace = namespace
        self._hostname = hostname
        self._term: Term | None = None
        self._caught_up = asyncio.Event()
        self._one_reader = asyncio.Lock()
        self._read_began = -math.inf
        self._outcome: Term | KubeError | None = None

    @property
    def leading(self) -> bool:
        return self._caught_up.is_set()

    async def run(self, catch_up: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `catch_up()` at the start of each of our terms, and lead once it has ended."""

        async def begin_term() -> None:
            await catch_up()
            self._caught_up.set()
            log.info("leading", extra={"lease": self._lease})

        while True:
            async with asyncio.TaskGroup() as tasks:
                beginning = tasks.create_task(begin_term()) if self._term else None
                following = await self._next_term()
                if beginning:
                    beginning.cancel()
                    log.warning("no longer leading", extra={"lease": self._lease})
            self._caught_up.clear()
            self._term = following

    async def wait(self) -> None:
        """kube-scheduler calls the moment that it leads. Waiting spares its pods a failure."""
        if self.leading:
            return
        if await self._read(time.monotonic()) is None:
            raise NotLeadingError
        try:
            await asyncio.wait_for(self._caught_up.wait(), _CATCH_UP_SECONDS)
        except TimeoutError:
            raise NotLeadingError from None

    async def confirm(self, after: float) -> None:
        """Raises unless the Lease, read after that moment, showed the term that we lead in."""
        term = self._term
        if not self.leading or await self._read(after) != term:
            raise NotLeadingError

    async def _next_term(self) -> Term | None:
        while True:
            try:
                if (term := await self._read(time.monotonic())) != self._term:
                    return term
            except KubeError as error:
                log.warning("cannot read the lease", extra={"lease": self._lease, "error": error})
            await asyncio.sleep(_POLL_SECONDS)

    async def _read(self, after: float) -> Term | None:
        """Our term, if it is ours. One read serves all callers for whom it began late enough."""
        if self._read_began <= after:
            async with self._one_reader:
                if self._read_began <= after:
                    began = time.monotonic()
                    try:
                        self._outcome = await self._fetch()
                    except KubeError as error:
                        self._outcome = error
                    self._read_began = began
        if isinstance(self._outcome, KubeError):
            raise self._outcome.with_traceback(None)
        return self._outcome

    async def _fetch(self) -> Term | None:
        lease = await self._client.find(LEASES, self._lease, self._namespace)
        spec = lease.get("spec", {}) if lease else {}
        holder = spec.get("holderIdentity", "")
        # kube-scheduler calls itself HOSTNAME_UUID.
        if lease is None or holder.rpartition("_")[0] != self._hostname:
            return None
        return lease["metadata"]["uid"], holder, spec.get("acquireTime", "")
