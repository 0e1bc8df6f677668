"""Answers Allocate: finds the pod, checks or makes its assignment, and lays down its files."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from prometheus_client import Counter, Histogram

from gpufence.agent.admission.admissions import Admissions
from gpufence.agent.admission.edits import ContainerEdits
from gpufence.agent.admission.grants import Granter
from gpufence.agent.admission.identity import pod_being_admitted
from gpufence.agent.admission.kubelet import holdings
from gpufence.agent.admission.offer import Offer
from gpufence.agent.admission.retry import NotYetError, with_retries
from gpufence.agent.hardware.gpus import Survey
from gpufence.agent.pods import assignments, holds_nvidia, request_of, uid_of, unfinished
from gpufence.core import names, nvidia_placed, placement
from gpufence.core.assignment import Assignment, read_assignment
from gpufence.core.errors import GpufenceError, UnavailableError, UserError
from gpufence.core.gpu import book
from gpufence.core.refusal import NoRoomError, refusal
from gpufence.core.request import Request, read_request
from gpufence.kube.errors import KubeError
from gpufence.kube.resources import Object

log = logging.getLogger(__name__)

_DRIVER_SECONDS = 30
_API_SECONDS = 30
_SURVIVOR_SECONDS = 15

_ALLOCATIONS = Counter("gpufence_agent_allocations", "Allocate calls, by result.", ["result"])
_DURATION = Histogram("gpufence_agent_allocate_seconds", "Time taken to answer Allocate.")


@dataclass
class Allocator:
    admissions: Admissions
    offer: Offer
    granter: Granter
    on_pending: Callable[[], None]
    # A sweep with a listing from before an admission would remove the new pod's folder.
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def allocate(self) -> ContainerEdits:
        with _DURATION.time():
            try:
                answer = await with_retries(self._attempt)
            except GpufenceError as error:
                _ALLOCATIONS.labels("refused").inc()
                log.warning("refused a pod", extra={"error": error})
                raise
        _ALLOCATIONS.labels("granted").inc()
        return answer

    async def sweep(self) -> None:
        """Remove the folders of pods that have ended."""
        async with self._turn:
            await self._keep_only(await self.admissions.list_pods())

    async def _attempt(self) -> ContainerEdits:
        if not self.offer.hardware.settled.is_set():
            raise NotYetError("the driver is still being loaded", "Try again.", _DRIVER_SECONDS)
        try:
            async with self._turn:
                held = await holdings(self.admissions.kubelet_dir)
                pods = await self.admissions.list_pods()
                return await self._admit(pod_being_admitted(held, pods), pods)
        except KubeError as error:
            if error.is_about_the_object:
                raise
            raise NotYetError(error.cause, error.remedy, _API_SECONDS) from None
        except OSError as error:
            raise UnavailableError(
                f"cannot write the pod's files: {error}", "Check the node."
            ) from None

    async def _admit(self, pod: Object, pods: list[Object]) -> ContainerEdits:
        """Each of the pod's containers comes here, and so may a pod that is admitted again."""
        request, store, uid = read_request(pod), self.admissions.store, uid_of(pod)
        assert request, "a pod that holds a share has a request, or is refused for lack of one"
        if request.nvidia:
            if not store.is_admitted(uid):
                await self._admit_beside_nvidia(pod, request, pods)
            self.on_pending()
            answer = self.granter.extras
        else:
            assignment = read_assignment(pod)
            if not (assignment and store.is_complete(uid)):
                assignment = await self._admit_ours(pod, request, assignment, pods)
            self.admissions.welcome(pod, assignment)
            answer = self._grant(assignment)
        return answer + store.mounts(uid) if request.inject else answer

    async def _admit_ours(
        self, pod: Object, request: Request, assignment: Assignment | None, pods: list[Object]
    ) -> Assignment:
        # Of two pods given the same memory, the first to be admitted keeps it. But a pod that
        # has been given none must also leave room for those that are on their way.
        survey = await self._survey(pod, pods, self._admitted(pods) if assignment else pods)
        if why := self.offer.ownership.why_nvidias:
            theirs = max((gpu.nvidia_resource for gpu in survey.gpus), default="")
            raise UserError(
                f"NVIDIA's device plugin owns this node's GPUs ({why})",
                f"Ask for {theirs or names.NVIDIA_GPU} beside {names.MEMORY}, or use another node.",
            )
        with self._waiting_for_survivors(survey):
            if assignment:
                placement.check(request, assignment, survey.gpus)
            else:
                assignment = placement.place(request, survey.gpus)
                await self.admissions.record(pod, assignment)
        await self.admissions.set_quota(pod, assignment, survey.gpus)
        return assignment

    async def _admit_beside_nvidia(self, pod: Object, request: Request, pods: list[Object]) -> None:
        await self.offer.ask_kubelet()
        # The kubelet ignores a resource that no plugin offers, and would start the pod with no GPU.
        if request.nvidia not in self.offer.ownership.resources_on_offer:
            raise UserError(
                f"no device plugin offers {request.nvidia} on this node",
                "Remove it to let gpufence pick the GPU, or use another node.",
            )
        admitted = [other for other in self._admitted(pods) if other is not pod]
        survey, assigned = await self._survey(pod, pods, admitted), assignments(admitted)
        pending = (request_of(other) for other in admitted if uid_of(other) not in assigned)
        with self._waiting_for_survivors(survey):
            if not nvidia_placed.has_room(request, survey.gpus, filter(None, pending)):
                raise refusal(request, {"": survey.gpus})
        await asyncio.to_thread(self.admissions.store.create_pending, uid_of(pod))

    async def _survey(self, pod: Object, pods: list[Object], to_book: list[Object]) -> Survey:
        await self._keep_only(pods)
        in_use = any(holds_nvidia(other) for other in pods if other is not pod)
        survey = await self.offer.survey({*assignments(pods), uid_of(pod)}, in_use)
        for uid, assignment in assignments(other for other in to_book if other is not pod).items():
            book(survey.gpus, uid, assignment)
        return survey

    def _admitted(self, pods: list[Object]) -> list[Object]:
        uids = self.admissions.store.uids()
        return [pod for pod in pods if uid_of(pod) in uids or "startTime" in pod.get("status", {})]

    @contextlib.contextmanager
    def _waiting_for_survivors(self, survey: Survey) -> Iterator[None]:
        """A force-deleted pod's room is given away seconds before its processes end."""
        try:
            yield
        except NoRoomError as error:
            if error.never or survey.foreign_pods.isdisjoint(self.admissions.store.lately_removed):
                raise
            raise NotYetError(error.cause, error.remedy, _SURVIVOR_SECONDS) from None

    def _grant(self, assignment: Assignment) -> ContainerEdits:
        minors = {device.uuid: device.minor for device in self.offer.hardware.devices}
        uuids = [portion.uuid for portion in assignment.portions]
        if missing := set(uuids) - minors.keys():
            raise UserError(f"this node has lost {missing.pop()}", "Delete the pod.")
        return self.granter.grant({uuid: minors[uuid] for uuid in uuids})

    async def _keep_only(self, pods: list[Object]) -> None:
        await asyncio.to_thread(self.admissions.store.keep_only, unfinished(pods))
