"""KAI Scheduler: annotations on the pod, counted for each GPU, for one container."""

from gpufence.core import names
from gpufence.core.containers import Container, Role
from gpufence.core.errors import UserError
from gpufence.core.quantity import MIB
from gpufence.core.raw import about, quoted
from gpufence.core.request import MAX_GPUS
from gpufence.webhook.translation.original import (
    Original,
    as_percent,
    parse_count,
    parse_memory_count,
    parse_number,
)
from gpufence.webhook.translation.tool import Tool, Translation

_MEMORY = "gpu-memory"
_FRACTION = "gpu-fraction"
_DEVICES = "gpu-fraction-num-devices"
_CONTAINER = "gpu-fraction-container-name"


def _translate(pod: Original) -> Translation:
    memory, fraction, devices = map(pod.annotation, (_MEMORY, _FRACTION, _DEVICES))
    if memory and fraction:
        raise UserError(f"the pod has both annotations {_MEMORY} and {_FRACTION}", "Keep one.")
    if not memory and not fraction:
        raise UserError(
            "the pod names no amount for KAI", f"Set annotation {_MEMORY} or {_FRACTION}."
        )
    with about(f"annotation {_DEVICES}"):
        gpus = parse_count(devices or "1", "GPUs", 1, MAX_GPUS)
    container, annotations = _container(pod), {names.GPUS: str(gpus)}
    if memory:
        with about(f"annotation {_MEMORY}"):
            total = parse_memory_count(memory, "MiB", MIB, least=1) * gpus
        return Translation({container: total}, annotations)
    with about(f"annotation {_FRACTION}"):
        if not 0 < (part := parse_number(fraction)) < 1:
            raise UserError(f"{quoted(fraction)} is not allowed", "Use a number between 0 and 1.")
    return Translation({container: 0}, annotations | {names.MEMORY_PERCENT: as_percent(part)})


def _container(pod: Original) -> Container:
    if not (name := pod.annotation(_CONTAINER)):
        return pod.apps()[0]
    container = next((each for each in pod.containers if each.name == name), None)
    if container is None:
        raise UserError(f"annotation {_CONTAINER}: {quoted(name)} is no container", "Name one.")
    if container.role is Role.INIT:
        raise UserError(
            f"annotation {_CONTAINER}: {quoted(name)} is an init container, so the pod would hold "
            "its GPU unused until it ends",
            "Move that work to an app container or to a Job.",
        )
    return container


KAI = Tool(
    "kai",
    "KAI",
    _translate,
    annotations=(_MEMORY, _FRACTION, _DEVICES),
    details=(_CONTAINER,),
    scheduler="kai-scheduler",
)
