"""Finds the one GPU with room on a cluster so large that kube-scheduler shows us only a sample.

Each try samples the nodes after the last. So a pod that missed, while we know of room elsewhere,
is tried again at once and may preempt nobody meanwhile. That room may be of no use to it, for lack
of CPU say, so a search ends after a few laps of the cluster.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from gpufence.kube.client import Client
from gpufence.scheduler.cluster import Cluster
from gpufence.scheduler.pods import Pod
from gpufence.scheduler.shortfall import Prospects
from gpufence.scheduler.version_bump import wake

SMALLEST_SAMPLE = 100  # With fewer candidates than this, kube-scheduler has shown them all.
_LAPS = 3
_REST_SECONDS = 60


class _Progress(NamedTuple):
    nodes_seen: int
    last_try: float


class Searcher:
    def __init__(self, client: Client, cluster: Cluster) -> None:
        self._client = client
        self._cluster = cluster
        self._searches: dict[str, _Progress] = {}  # Least recently tried first.
        self._latest = ""  # The UID of the pod that was last refused, if its search goes on.
        self._retries: asyncio.Queue[Pod] = asyncio.Queue()

    def goes_on(self, pod: Pod, refused: Sequence[str]) -> bool:
        """Whether the pod will now be tried on other nodes."""
        now, self._latest = time.monotonic(), ""
        self._forget_before(now - _REST_SECONDS)
        seen, _ = self._searches.get(pod.uid, (0, now))
        if (
            len(refused) < SMALLEST_SAMPLE
            or seen >= _LAPS * len(self._cluster.nodes)
            or not self._has_room_elsewhere(pod)
        ):
            return False
        self._searches.pop(pod.uid, None)
        self._searches[pod.uid] = _Progress(seen + len(refused), now)
        self._retries.put_nowait(pod)
        self._latest = pod.uid
        return True

    def holds_back(self, pod: Pod) -> bool:
        """Asked by preempt, which follows straight on the filter call that refused the pod."""
        held_back, self._latest = self._latest == pod.uid, ""
        return held_back

    async def run(self) -> None:
        while True:
            pod = await self._retries.get()
            if not self._cluster.is_placed(pod.uid):
                await wake(self._client, pod)

    def _has_room_elsewhere(self, pod: Pod) -> bool:
        if pod.placer is None:
            return False
        prospects = Prospects(self._cluster, pod.placer, self._cluster.reach(pod.rules).usable)
        return any(self._cluster.open_nodes(pod, prospects.hopeful_nodes()))

    def _forget_before(self, limit: float) -> None:
        while self._searches:
            uid, progress = next(iter(self._searches.items()))
            if progress.last_try >= limit:
                return
            del self._searches[uid]
