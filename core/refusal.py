"""Why a request was not placed: the shortfall, and whether waiting can help."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpufence.core import names, nvidia_placed
from gpufence.core.errors import UserError
from gpufence.core.fit import Obstacle, is_offered, obstacle, verdict
from gpufence.core.gpu import Gpu
from gpufence.core.quantity import format_quantity, humanize
from gpufence.core.request import Request

_MOST_NAMED = 4


class NoRoomError(UserError):
    def __init__(self, cause: str, remedy: str = "", *, never: bool) -> None:
        super().__init__(f"{'never fits' if never else 'busy'}: {cause}", remedy)
        self.never = never  # True if the request would not fit even on empty, healthy GPUs.


def can_ever_fit(request: Request, gpus: Sequence[Gpu]) -> bool:
    if request.nvidia:
        return nvidia_placed.could_fit(request, gpus)
    return sum(obstacle(request, gpu) < Obstacle.TOO_SMALL for gpu in gpus) >= request.gpus


def refusal(request: Request, nodes: Mapping[str, Sequence[Gpu]]) -> NoRoomError:
    """One reason for nodes of which none has room. A node with an empty name goes unnamed."""
    hopeful = {name: gpus for name, gpus in nodes.items() if can_ever_fit(request, gpus)}
    if hopeful:
        why = _why_nvidia_busy if request.nvidia else _why_busy
        return NoRoomError(why(request, hopeful), never=False)
    return NoRoomError(_why_never(request, list(nodes.values())), never=True)


def describe(request: Request) -> str:
    """What the request needs of each GPU: `4Gi`, or `25% of its memory and 50% compute`."""
    if request.percent is None:
        memory = format_quantity(request.memory_on(0))
    else:
        memory = f"{float(request.percent):g}% of the memory"
    return f"{memory} and {request.compute}% compute" if request.compute else memory


def _why_busy(request: Request, nodes: Mapping[str, Sequence[Gpu]]) -> str:
    def distance(gpu: Gpu) -> tuple[int, int, int]:
        memory_short = max(0, request.memory_on(gpu.capacity) - gpu.room)
        return obstacle(request, gpu), memory_short, -gpu.free_compute

    # A node is as far off as the last of the GPUs that it would have to give.
    last = {name: sorted(gpus, key=distance)[request.gpus - 1] for name, gpus in nodes.items()}
    name = min(last, key=lambda name: (distance(last[name]), name))
    gpu = last[name]
    lack = "no GPU has" if request.gpus == 1 else f"no node has {request.gpus} GPUs with"
    return (
        f"{lack} {describe(request)} free. The nearest, GPU {gpu.index}"
        f"{f' of {name}' if name else ''}, {verdict(request, gpu)}. Wait, or ask for less."
    )


def _why_nvidia_busy(request: Request, nodes: Mapping[str, Sequence[Gpu]]) -> str:
    name, gpu = max(
        ((name, gpu) for name in sorted(nodes) for gpu in nodes[name] if is_offered(request, gpu)),
        key=lambda each: (not each[1].fault, each[1].room),
    )
    state = f"is unhealthy ({gpu.fault})" if gpu.fault else f"has {humanize(gpu.room)} free"
    return (
        f"the GPUs behind {request.nvidia} have no room for {format_quantity(request.memory)} "
        f"beside the pods on them or on their way. The nearest, GPU {gpu.index}"
        f"{f' of {name}' if name else ''}, {state}. Wait, or ask for less."
    )


def _why_never(request: Request, nodes: list[Sequence[Gpu]]) -> str:
    if not any(nodes):
        return f"no GPU is on offer. Label a GPU node {names.ENABLED}=true."
    offered = [[gpu for gpu in gpus if is_offered(request, gpu)] for gpus in nodes]
    if not any(offered):
        return _why_none_offered(request, [gpu for gpus in nodes for gpu in gpus])
    if request.nvidia:
        return _why_too_large_for_nvidia(request, offered)
    return _why_unsuitable(request, offered)


def _why_none_offered(request: Request, gpus: list[Gpu]) -> str:
    theirs = " or ".join(sorted({gpu.nvidia_resource for gpu in gpus} - {""})[:_MOST_NAMED])
    if request.nvidia:
        remedy = (
            f"Ask for {theirs}"
            if theirs
            else f"Label a node that has it {names.ENABLED}=true, or remove it to let gpufence pick"
        )
        return f"NVIDIA's device plugin offers no GPU as {request.nvidia}. {remedy}."
    if all(gpu.nvidia_owned for gpu in gpus):
        return (
            f"NVIDIA's device plugin owns every GPU. Ask for {theirs or names.NVIDIA_GPU} beside "
            f"{names.MEMORY}, or turn that plugin off on a node."
        )
    return f"a MIG instance cannot be one of several GPUs. Remove {names.GPUS}."


def _why_too_large_for_nvidia(request: Request, nodes: list[list[Gpu]]) -> str:
    gpu = max((gpu for gpus in nodes for gpu in gpus), key=lambda gpu: gpu.capacity)
    return (
        f"{format_quantity(request.memory)} is more than {request.gpus} x {request.nvidia} can "
        f"hold: the largest {gpu.noun} is {format_quantity(gpu.capacity)}. Lower {names.MEMORY}, "
        "or ask for a larger device."
    )


def _why_unsuitable(request: Request, nodes: list[list[Gpu]]) -> str:
    chosen = [[gpu for gpu in gpus if request.allows(gpu.model, gpu.uuid)] for gpus in nodes]
    most = max(map(len, chosen))
    if not most:
        models = sorted({gpu.model for gpus in nodes for gpu in gpus})
        if any(request.models.allows_substring(model) for model in models):
            return f"no GPU matches {names.GPU_UUID}. Correct or remove it."
        listed = ", ".join(models[:_MOST_NAMED]) + (", ..." if models[_MOST_NAMED:] else "")
        return f"no GPU matches {names.GPU_MODEL}. Choose from {listed}."

    allowed = " that the pod allows" if sum(map(len, chosen)) < sum(map(len, nodes)) else ""
    if most < request.gpus:
        return f"no node has {request.gpus} GPUs{allowed}: the most is {most}. Lower {names.GPUS}."
    return _why_too_large(request, chosen, allowed)


def _why_too_large(request: Request, nodes: list[list[Gpu]], allowed: str) -> str:
    count = request.gpus
    largest = max(
        sorted(gpu.capacity for gpu in gpus)[-count] for gpus in nodes if len(gpus) >= count
    )
    memory = request.memory_on(largest)
    amount = format_quantity(memory)
    if count == 1:
        noun = next(gpu.noun for gpus in nodes for gpu in gpus if gpu.capacity == largest)
        lack = f"no GPU has {amount}: the largest {noun}{allowed} is"
    else:
        lack = f"no node has {count} GPUs of {amount}: the best has {count}{allowed} of"
    shortfall = f"{humanize(largest)}, {humanize(memory - largest)} short"
    return f"{lack} {shortfall}. {_remedy(request, nodes, largest)}"


def _remedy(request: Request, nodes: list[list[Gpu]], largest: int) -> str:
    at_most = f"at most {format_quantity(largest * request.gpus)}"
    for count in range(request.gpus + 1, max(map(len, nodes)) + 1):
        wider = replace(request, gpus=count)
        if any(can_ever_fit(wider, gpus) for gpus in nodes):
            return f'Ask for {at_most}, or for {names.GPUS}: "{count}" to spread it over {count}.'
    return f"Ask for {at_most}."
