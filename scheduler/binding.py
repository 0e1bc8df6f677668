"""Bind: reserve, write the Binding, and give the room back only on proof that it failed."""

import asyncio
import logging
import time

from gpufence.core import names
from gpufence.core.assignment import Assignment, has_finished
from gpufence.core.errors import UserError
from gpufence.kube.client import Client
from gpufence.kube.errors import ApiError, ConflictError, KubeError
from gpufence.kube.resources import PODS, Object
from gpufence.scheduler.batching import Batcher
from gpufence.scheduler.cluster import Cluster, Reservation, Stage
from gpufence.scheduler.leadership import Leadership
from gpufence.scheduler.pods import Pod, read_pod
from gpufence.scheduler.version_bump import bump_version

log = logging.getLogger(__name__)

_ATTEMPTS = 3
_OVERDUE_SECONDS = 30
_GONE = "the pod is gone, or bound already"


class Binder:
    def __init__(self, client: Client, cluster: Cluster, leadership: Leadership) -> None:
        self._client = client
        self._cluster = cluster
        self._leadership = leadership
        self._batcher = Batcher()

    async def bind(self, namespace: str, name: str, uid: str, node: str) -> None:
        pod = self._cluster.pods.get(uid)
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                if pod:
                    await self._attempt(pod, node)
                else:
                    await self._read_and_attempt(namespace, name, uid, node)
                return
            except ConflictError:  # It has changed since the version that we hold.
                if not attempts_left:
                    raise
                pod = None

    async def run(self) -> None:
        while True:
            await asyncio.sleep(1)
            await self.settle_older_than(_OVERDUE_SECONDS)

    async def settle_older_than(self, seconds: float) -> None:
        """Deal with reservations that the watch has not ended, and may never end.

        A pod that is created, bound and deleted during one outage appears in no listing.
        """
        limit = time.monotonic() - seconds
        for reservation in [r for r in self._cluster.reservations.values() if r.since <= limit]:
            if reservation.stage is Stage.CHOSEN:
                self._cluster.cancel(reservation)
            elif reservation.stage is Stage.SENT and self._cluster.is_open(reservation):
                await self._settle(reservation)

    async def _read_and_attempt(self, namespace: str, name: str, uid: str, node: str) -> None:
        raw = await self._client.find(PODS, name, namespace)
        if not raw or raw["metadata"]["uid"] != uid or has_finished(raw):
            self._cluster.cancel_choice(uid)
            raise UserError(_GONE)
        if pod := read_pod(raw):
            await self._attempt(pod, node)
        else:  # It names our scheduler, but asks for no GPU memory.
            version = raw["metadata"]["resourceVersion"]
            await self._client.bind(
                name, namespace, uid=uid, node=node, annotations={}, resource_version=version
            )

    async def _attempt(self, pod: Pod, node: str) -> None:
        if pod.node:
            self._cluster.cancel_choice(pod.uid)
            raise UserError(_GONE)
        reservation = self._cluster.reserve(pod, node, Stage.BINDING)
        with self._batcher:
            try:
                await self._batcher.wait_for_turn()
                await self._leadership.confirm(after=pod.seen)
            except BaseException:
                self._cluster.cancel(reservation)
                raise
            await self._write(reservation, node)

    async def _write(self, reservation: Reservation, node: str) -> None:
        pod = reservation.pod
        assignment = reservation.booking.assignment  # If it has none, the agent writes it.
        try:
            await self._client.bind(
                pod.name,
                pod.namespace,
                uid=pod.uid,
                node=node,
                annotations=_annotations(assignment) if assignment else {},
                resource_version=pod.version,
            )
        except KubeError as error:
            if isinstance(error, ApiError) and error.status < 500:
                self._cluster.cancel(reservation)
                raise
            if await self._settle(reservation) != node:
                raise
        finally:
            reservation.stage = Stage.SENT
        log.debug("bound", extra={"pod": str(pod), "node": node})

    async def _settle(self, reservation: Reservation) -> str:
        """The pod's node, if it is found to have one. The reservation stays while in doubt."""
        pod = reservation.pod
        reservation.since = time.monotonic()
        try:
            now = _if_same(await self._client.find(PODS, pod.name, pod.namespace), pod.uid)
            if now and now.version == pod.version:  # The Binding could still land.
                now = _if_same(await bump_version(self._client, pod), pod.uid)
        except KubeError as error:
            log.warning("bind not settled; room kept", extra={"pod": str(pod), "error": error})
            return ""
        if now and now.node:
            return now.node
        self._cluster.cancel(reservation)
        return ""


def _annotations(assignment: Assignment) -> dict[str, str]:
    uuids = ",".join(portion.uuid for portion in assignment.portions)
    return {names.ASSIGNMENT: assignment.encode(), names.VISIBLE_DEVICES: uuids}


def _if_same(raw: Object | None, uid: str) -> Pod | None:
    return read_pod(raw) if raw and raw["metadata"]["uid"] == uid else None
