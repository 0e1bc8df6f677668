"""Choosing a node's GPUs for a request. The scheduler and the agent both decide here."""

from collections.abc import Sequence

from gpufence.core import names
from gpufence.core.assignment import Assignment, Portion
from gpufence.core.errors import UserError
from gpufence.core.fit import Obstacle, obstacle, verdict
from gpufence.core.gpu import Gpu
from gpufence.core.refusal import NoRoomError, describe, refusal
from gpufence.core.request import MAX_COMPUTE, Policy, Request

_FULL = 1_000_000


def place(request: Request, gpus: Sequence[Gpu]) -> Assignment:
    """The best GPUs by the request's policy, or `NoRoomError`. Reading nothing: see `gpu.book`."""
    assert not request.nvidia, "NVIDIA's device plugin picks this pod's GPUs: see nvidia_placed"
    chosen = choose(request, gpus)
    if not chosen:
        raise refusal(request, {"": gpus})
    return Assignment(
        tuple(_portion(request, gpu) for gpu in sorted(chosen, key=lambda gpu: gpu.index))
    )


def choose(request: Request, gpus: Sequence[Gpu]) -> list[Gpu]:
    """The GPUs that `place` would give, best first. Empty if too few fit."""
    fitting = [gpu for gpu in gpus if obstacle(request, gpu) is Obstacle.NONE]
    if len(fitting) < request.gpus:
        return []
    fitting.sort(key=lambda gpu: (preference(request.policy, gpu), gpu.index))
    return fitting[: request.gpus]


def preference(policy: Policy, gpu: Gpu) -> int:
    """Lower is better. Binpack wants the least room; spread, the least memory or compute taken."""
    if policy is Policy.BINPACK:
        return gpu.room
    memory = _FULL - gpu.room * _FULL // max(1, gpu.capacity)
    return max(memory, gpu.booked_compute * _FULL // MAX_COMPUTE)


def check(request: Request, assignment: Assignment, gpus: Sequence[Gpu]) -> None:
    """Refuses an assignment that `place` could not have given. The pod must not be booked yet."""
    remedy = "Delete the pod, so that it is placed again."
    if len(assignment.portions) != request.gpus:
        raise UserError(
            f"{names.ASSIGNMENT} lists {len(assignment.portions)} GPUs, but the pod asks for "
            f"{request.gpus}",
            remedy,
        )
    by_uuid = {gpu.uuid: gpu for gpu in gpus}
    for portion in assignment.portions:
        gpu = by_uuid.get(portion.uuid)
        if gpu is None:
            raise UserError(
                f"{names.ASSIGNMENT} lists {portion.uuid}, which this node lacks", remedy
            )
        if portion != _portion(request, gpu):
            raise UserError(
                f"{names.ASSIGNMENT} does not give the {describe(request)} that the pod asks of "
                f"GPU {gpu.index}",
                remedy,
            )
        if found := obstacle(request, gpu):
            raise NoRoomError(
                f"the assigned GPU {gpu.index} {verdict(request, gpu)}",
                remedy,
                never=found >= Obstacle.TOO_SMALL,
            )


def _portion(request: Request, gpu: Gpu) -> Portion:
    return Portion(gpu.uuid, request.memory_on(gpu.capacity), request.compute)
