"""The extender's parts, put together as one service."""

import socket
from pathlib import Path

from prometheus_client import Gauge

from gpufence.kube.client import Client
from gpufence.kube.events import Events
from gpufence.scheduler.binding import Binder
from gpufence.scheduler.cluster import Cluster
from gpufence.scheduler.filtering import NodeFilter
from gpufence.scheduler.leadership import Leadership
from gpufence.scheduler.preemption import Preemptor
from gpufence.scheduler.search import Searcher
from gpufence.scheduler.server import Server
from gpufence.scheduler.verbs import Verbs
from gpufence.scheduler.waiting import Announcer, Waker
from gpufence.scheduler.watching import Watcher
from gpufence.service.http import serve
from gpufence.service.lifecycle import run_together
from gpufence.service.probes import probe_app

LEADING = Gauge("gpufence_scheduler_leading", "1 on the replica that places pods.")
RESERVATIONS = Gauge(
    "gpufence_scheduler_reservations", "Pods that hold room, but have not been seen bound."
)
UNSCHEDULABLE = Gauge(
    "gpufence_scheduler_unschedulable_pods", "Pods that ask for GPU memory and have found no node."
)


class Extender:
    def __init__(self, client: Client, lease: str, namespace: str, hostname: str) -> None:
        self.cluster = cluster = Cluster()
        self.watcher = Watcher(client, cluster)
        self.leadership = Leadership(client, lease, namespace, hostname)
        self.binder = Binder(client, cluster, self.leadership)
        self.waker = Waker(client, cluster)
        self.searcher = Searcher(client, cluster)
        self._events = Events(client, "gpufence-scheduler")
        self.preemptor = Preemptor(client, cluster, self.leadership, self._events)
        self.verbs = Verbs(
            client,
            cluster,
            NodeFilter(cluster),
            self.binder,
            self.waker,
            self.searcher,
            self.preemptor,
        )
        self.server = Server(self.verbs, self.leadership)
        self.announcer = Announcer(self._events, cluster)

    async def run(self) -> None:
        await run_together(
            self.watcher.run(),
            self.leadership.run(self.watcher.catch_up),
            self.binder.run(),
            self.waker.run(),
            self.searcher.run(),
            self.preemptor.run(),
            self.announcer.run(lambda: self.leadership.leading),
            self._events.run(),
        )


async def run_extender(
    lease: str, namespace: str | None, port: int, probe_port: int, key: Path, client: Client
) -> None:
    extender = Extender(client, lease, namespace or client.namespace, socket.gethostname())
    LEADING.set_function(lambda: extender.leadership.leading)
    RESERVATIONS.set_function(lambda: len(extender.cluster.reservations))
    UNSCHEDULABLE.set_function(lambda: len(extender.cluster.unschedulable))
    async with (
        extender.server.listening(port, key),
        serve(probe_app("scheduler", lambda: extender.watcher.has_synced), None, probe_port),
    ):
        await extender.run()
