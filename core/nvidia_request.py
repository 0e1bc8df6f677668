"""What a pod must look like to hold a quota on GPUs that NVIDIA's device plugin picks."""

from collections.abc import Sequence
from typing import Any

from gpufence.core import names
from gpufence.core.containers import Container, Role, at_one_time
from gpufence.core.errors import UserError

_INSTEAD = {
    names.MEMORY_PERCENT: f"Ask for an amount with {names.MEMORY}",
    names.GPUS: "Remove it: the resource's count is the number of GPUs",
    names.COMPUTE: "Remove it",
    names.GPU_MODEL: "Select nodes by the label nvidia.com/gpu.product",
    names.GPU_UUID: "Remove it",
}


def nvidia_resource(containers: Sequence[Container], annotations: dict[str, Any]) -> str:
    """Of a pod that asks for a quota: NVIDIA's resource that it holds, or "" if none."""
    held = sorted({name for container in containers for name, _ in container.nvidia_resources})
    if not held:
        return ""
    if len(held) > 1:
        raise UserError(
            f"the pod holds both {held[0]} and {held[1]}, and a quota covers one kind", "Keep one."
        )
    [resource] = held
    for name, remedy in _INSTEAD.items():
        if annotations.get(name) is not None:
            raise UserError(
                f"annotation {name} cannot hold beside {resource}, whose GPUs NVIDIA's device "
                "plugin picks",
                f"{remedy}, or remove {resource} to let gpufence pick.",
            )
    for position, container in enumerate(containers):
        _check_container(container, containers[position + 1 :], resource)
    return resource


def nvidia_count(containers: Sequence[Container]) -> int:
    return at_one_time((each.role, each.nvidia[1]) for each in containers if each.nvidia)


def _check_container(container: Container, later: Sequence[Container], resource: str) -> None:
    if container.nvidia and not container.memory:
        raise UserError(
            f"{container.field} holds {resource} with no {names.MEMORY}, so it would escape the "
            "pod's quota",
            "Give it an amount too.",
        )
    if container.asks and not container.nvidia:
        raise UserError(
            f"{container.field} asks for {names.MEMORY} without {resource}, which the pod's other "
            "containers hold, so it would get no GPU",
            f"Put {resource} in all of them, or in none.",
        )
    # The kubelet hides an init container's devices, but hands them on to later containers first.
    if container.nvidia and container.role is Role.INIT:
        lasting = nvidia_count([each for each in later if each.role is not Role.INIT])
        if 0 < lasting < container.nvidia[1]:
            raise UserError(
                f"{container.field} holds more {resource} than the containers after it, and the "
                "kubelet does not tell which GPUs the extra ones are",
                f"Lower it to {lasting}.",
            )
