"""Prepares each pod that arrives, through its back end, and releases each that has ended."""

import asyncio
import math
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from gpufence.agent.admission.backend import Arrival, NotYetError, Offer
from gpufence.agent.admission.edits import ContainerEdits, mounts_of
from gpufence.agent.hardware.gpus import Survey
from gpufence.agent.hardware.nvml import NvmlError
from gpufence.agent.node_pods import NodePod, read_node_pod
from gpufence.agent.pods import uid_of
from gpufence.agent.quota.store import LIBRARY_NAME
from gpufence.core.assignment import Assignment
from gpufence.core.errors import GpufenceError, UnavailableError, UserError
from gpufence.core.placement.bookings import Bookings
from gpufence.core.placement.placer import NoRoomError
from gpufence.core.placement.reading import read_booking
from gpufence.kube.errors import KubeError
from gpufence.kube.resources import PODS, Object
from gpufence.service.lifecycle import repeat, run_together

Pick = Callable[[list[Object]], Object]
Suggest = Callable[[Collection[NodePod]], NodePod | None]

_DRIVER_SECONDS = 30
_API_SECONDS = 30
_SURVIVOR_SECONDS = 15
_FAULT_SECONDS = 30
_ROUND_SECONDS = 2


class Admission:
    def __init__(self, offer: Offer) -> None:
        self._host = offer.host
        self._reconciler = offer.host.reconciler
        self._offer = offer
        # A release with a listing from before an admission would remove the new pod's folder.
        self._turn = asyncio.Lock()
        self._fault_first_met = self._fault_last_met = -math.inf

    async def prepare(self, pick: Pick, suggest: Suggest = lambda pods: None) -> ContainerEdits:
        """`pick` finds the pod among fresh ones. A `NotYetError` is worth another try.

        If `suggest` finds it among the watched pods, the node's pods may not need to be listed.
        """
        if not self._host.hardware.settled.is_set():
            raise NotYetError("the driver is still being loaded", "Try again.", _DRIVER_SECONDS)
        try:
            async with self._turn:
                edits = await self._by_watch(pick, suggest) or await self._by_listing(pick)
        except KubeError as error:
            if error.is_about_the_object:
                raise
            raise NotYetError(error.cause, error.remedy, _API_SECONDS) from None
        except OSError as error:
            cause = f"cannot write the pod's files: {error}"
            raise self._as_passing(UnavailableError(cause, "Check the node.")) from None
        except NvmlError as error:
            raise self._as_passing(error) from None
        self._fault_last_met = -math.inf
        return edits

    async def release(self) -> None:
        """The pods that have ended. The watch says when to look, and a listing decides."""
        if self._reconciler.uids - self._host.node_pods.by_uid.keys():
            async with self._turn:
                await self._release_ended()

    async def readmit(self) -> None:
        """Gives their quotas back to running pods whose files were lost while no agent ran."""
        if not any(map(self._has_lost_files, self._host.node_pods.by_uid.values())):
            return
        async with self._turn:
            gpus = (await self._host.hardware.survey((), _ROUND_SECONDS)).gpus
            for pod in await self._host.list_pods():
                node_pod = read_node_pod(pod)
                if self._has_lost_files(node_pod):
                    assignment = Assignment(tuple(node_pod.portions.values()))
                    await self._host.set_quota(pod, assignment, gpus)
                    self._reconciler.note_loss(uid_of(pod), [LIBRARY_NAME])

    async def run(self) -> None:
        await self._host.node_pods.mirror.synced.wait()
        await self._reconciler.loaded.wait()
        await run_together(
            repeat(self.release, _ROUND_SECONDS), repeat(self.readmit, _ROUND_SECONDS)
        )

    def _as_passing(self, error: GpufenceError) -> GpufenceError:
        """Pods wait for a fault of the node together, or each would hold the kubelet up anew."""
        now = time.monotonic()
        if now - self._fault_last_met > _FAULT_SECONDS:
            self._fault_first_met = now
        self._fault_last_met = now
        if now - self._fault_first_met >= _FAULT_SECONDS:
            return error
        return NotYetError(error.cause, error.remedy, _FAULT_SECONDS)

    def _has_lost_files(self, pod: NodePod) -> bool:
        has_run = pod.portions and pod.containers and not pod.terminating
        return bool(has_run) and pod.subject.uid not in self._reconciler.admitted

    async def _release_ended(self) -> list[Object]:
        """Returns the others."""
        pods = await self._host.list_pods()
        await self._reconciler.keep_only({uid_of(pod) for pod in pods})
        return pods

    async def _by_listing(self, pick: Pick) -> ContainerEdits:
        pods = await self._release_ended()
        return await self._prepare(pick(pods), self._host.node_pods.read(pods))

    async def _by_watch(self, pick: Pick, suggest: Suggest) -> ContainerEdits | None:
        """Admits a new pod that has its assignment, and refuses none.

        The watch must show the assignment of each pod that has files here. If it is behind all the
        same, it shows too little room, and never too much.
        """
        node_pods = self._host.node_pods
        watched = dict(node_pods.by_uid)
        is_loaded = node_pods.mirror.synced.is_set() and self._reconciler.loaded.is_set()
        if not is_loaded or self._reconciler.uids - node_pods.assigned().keys():
            return None
        if not ((likely := suggest(watched.values())) and likely.portions):
            return None
        pod = await self._host.client.find(PODS, likely.subject.name, likely.subject.namespace)
        fresh = pod and node_pods.read([pod]).get(likely.subject.uid)
        if pod and fresh and fresh.portions and not fresh.has_started:
            with suppress(UserError, NotYetError):
                return await self._prepare(pick([pod]), watched)
        return None

    async def _prepare(self, pod: Object, pods: dict[str, NodePod]) -> ContainerEdits:
        uid, booking = uid_of(pod), read_booking(pod)
        others = {other: each for other, each in pods.items() if other != uid}
        foreign_pods, faulty_gpus = set[str](), set[str]()
        assert booking, "a pod that reaches the agent has a booking"
        # A pod that is admitted again keeps what it has, whatever else cannot be read.
        if booking.problem and not (booking.assignment and uid in self._reconciler.admitted):
            raise booking.problem

        async def look(with_expected: bool) -> tuple[Survey, Bookings]:
            ours = {uid, *(other for other, each in others.items() if each.portions)}
            survey = await self._offer.survey(others.values(), ours)
            foreign_pods.update(survey.foreign_pods)
            faulty_gpus.update(gpu.uuid for gpu in survey.gpus if gpu.fault)
            return survey, self._bookings(survey, others, with_expected)

        backend = next(it for it in self._offer.backends if isinstance(booking.placer, it.serves))
        try:
            edits = await backend.prepare(Arrival(pod, booking, look))
        except NoRoomError as error:
            if not error.never and not faulty_gpus.isdisjoint(booking.portions):
                raise self._as_passing(error) from None
            # A force-deleted pod's room is given away seconds before its processes end.
            if error.never or foreign_pods.isdisjoint([*self._reconciler.store.lately_removed]):
                raise
            raise NotYetError(error.cause, error.remedy, _SURVIVOR_SECONDS) from None
        if booking.request.inject:
            edits += await asyncio.to_thread(mounts_of, self._reconciler.store.folder(uid))
        return edits

    def _bookings(self, survey: Survey, pods: dict[str, NodePod], with_expected: bool) -> Bookings:
        bookings = Bookings(survey.gpus)
        for uid, pod in pods.items():
            is_here = pod.has_started or uid in self._reconciler.uids
            # What a pod with no readable assignment uses is already counted, as foreign.
            is_pending = uid in self._reconciler.pending
            if pod.booking and (is_pending or (pod.portions and (is_here or with_expected))):
                bookings.book(uid, pod.booking)
        return bookings
