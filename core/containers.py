"""A pod's containers as far as GPU memory goes, and Kubernetes' rule for adding them up."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any

from gpufence.core import names
from gpufence.core.errors import UserError
from gpufence.core.quantity import format_quantity, parse_memory, parse_quantity
from gpufence.core.raw import mapping, quoted, sequence, string

# Far past any real pod. They keep the work on one that Kubernetes has not yet checked short.
MAX_CONTAINERS = 512  # Of each kind.
MAX_RESOURCES = 64  # In a container's limits, and in its requests.


class Role(Enum):
    INIT = "init"  # Runs to its end before the next container starts.
    SIDECAR = "sidecar"
    APP = "app"


@dataclass(frozen=True, slots=True)
class Container:
    name: str
    role: Role
    index: int  # Within `section`.
    memory: int  # Zero if it names no amount.
    holds_share: bool
    nvidia_resources: tuple[tuple[str, int], ...] = ()  # Names and counts, none of them zero.

    @property
    def nvidia(self) -> tuple[str, int] | None:
        """NVIDIA's resource and its count. A pod with a quota may hold only one kind."""
        return self.nvidia_resources[0] if self.nvidia_resources else None

    @property
    def section(self) -> str:
        return "containers" if self.role is Role.APP else "initContainers"

    @property
    def field(self) -> str:
        return f"spec.{self.section}[{self.index}]"

    @property
    def asks(self) -> bool:
        return bool(self.memory) or self.holds_share


def read_containers(spec: dict[str, Any]) -> list[Container]:
    """Every container, in the order in which the kubelet starts them."""
    if "resources" in spec and any(
        name.startswith(names.PREFIX) for _, name, _ in _resources(spec, "spec")
    ):
        raise UserError(
            "spec.resources: GPU memory cannot be asked for here",
            f"Move {names.MEMORY} to the resources.limits of a container.",
        )
    return [
        _read_container(raw, section, index)
        for section in ("initContainers", "containers")
        if section in spec
        for index, raw in enumerate(listed_containers(spec, section))
    ]


def listed_containers(spec: dict[str, Any], section: str) -> list[Any]:
    listed = sequence(spec.get(section), f"spec.{section}")
    if len(listed) > MAX_CONTAINERS:
        raise UserError(f"spec.{section} lists over {MAX_CONTAINERS} containers", "Split the pod.")
    return listed


def effective_memory(containers: Iterable[Container]) -> int:
    return at_one_time([(container.role, container.memory) for container in containers])


def at_one_time(amounts: Iterable[tuple[Role, int]]) -> int:
    """The most that runs at one time: an init step beside earlier sidecars, or all the rest."""
    running = largest_step = 0
    for role, amount in amounts:
        if role is Role.INIT:
            largest_step = max(largest_step, running + amount)
        else:
            running += amount
    return max(running, largest_step)


def whole_quantity(value: object) -> int | None:
    """The amount of a resource that is counted, or None if it is no count. Null is zero."""
    if isinstance(value, str) and len(value) < 10 and value.isascii() and value.isdecimal():
        return int(value)
    try:
        count = 0 if value is None else parse_quantity(value)
    except UserError:
        return None
    return int(count) if count >= 0 and count.denominator == 1 else None


def _read_container(raw: object, section: str, index: int) -> Container:
    """This runs for each container of each pod, so messages are put together only when needed."""
    field = f"spec.{section}[{index}]"
    container = mapping(raw, field)
    if section == "containers":
        role = Role.APP
    else:
        role = Role.SIDECAR if container.get("restartPolicy") == "Always" else Role.INIT

    memory = other_memory = 0
    holds_share = False
    nvidia: dict[str, int] = {}
    for kind, name, value in _resources(container, field):
        try:
            if name == names.MEMORY:
                other_memory, memory = memory, parse_memory(value)
            elif name == names.SHARE:
                if not (holds_share := whole_quantity(value) == 1):
                    raise UserError(f"{quoted(value)} is not 1", f"Ask for GPUs with {names.GPUS}.")
            elif names.is_nvidia_resource(name):
                nvidia.setdefault(name, _device_count(value))
            else:
                raise UserError("there is no such resource", _right_place(name))
        except UserError as error:
            raise UserError(
                f"{field}.resources.{kind}[{quoted(name)}]: {error.cause}", error.remedy
            ) from None
    if other_memory not in (0, memory):
        amounts = map(format_quantity, sorted((memory, other_memory)))
        raise UserError(
            f"{field}.resources: the request and the limit of {names.MEMORY} differ "
            f"({' and '.join(amounts)})",
            "Set the limit alone.",
        )
    name = string(container.get("name"), f"{field}.name")
    held = tuple(each for each in nvidia.items() if each[1]) if nvidia else ()
    return Container(name, role, index, memory, holds_share, held)


def _device_count(value: object) -> int:
    if (count := whole_quantity(value)) is None:
        raise UserError(
            f"{quoted(value)} is not a whole number", f"For part of a GPU, ask for {names.MEMORY}."
        )
    return count


def _resources(holder: dict[str, Any], field: str) -> list[tuple[str, str, object]]:
    """Ours and NVIDIA's, limits first. A request that only repeats its limit is left out."""
    found: list[tuple[str, str, object]] = []
    if resources := mapping(holder.get("resources"), f"{field}.resources"):
        limits: dict[str, Any] = {}
        for kind in ("limits", "requests"):
            amounts = mapping(resources.get(kind), f"{field}.resources.{kind}")
            if len(amounts) > MAX_RESOURCES:
                raise UserError(
                    f"{field}.resources.{kind} lists over {MAX_RESOURCES} resources", "Use fewer."
                )
            for name, value in amounts.items():
                if not isinstance(name, str) or "/" not in name:
                    continue
                if isinstance(value, str) and limits.get(name) == value:
                    continue
                if name.startswith(names.PREFIX) or names.is_nvidia_resource(name):
                    found.append((kind, name, value))
            limits = amounts
    return found


def _right_place(name: str) -> str:
    if name in names.REQUEST_ANNOTATIONS:
        return "Move it to the pod's annotations."
    return f"Did you mean {names.MEMORY}?"
