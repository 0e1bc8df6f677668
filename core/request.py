"""What a pod asks for. Reading it checks the whole contract, and mutation does not change it."""

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction
from typing import Any, TypeVar

from gpufence.core import names
from gpufence.core.choice import Choice
from gpufence.core.containers import Container, Role, effective_memory, read_containers
from gpufence.core.errors import UserError
from gpufence.core.nvidia_request import nvidia_count, nvidia_resource
from gpufence.core.quantity import MAX_MEMORY, MIB, format_quantity, split_memory
from gpufence.core.raw import about, annotations_of, mapping, quoted, string

MAX_GPUS = 16  # As many as a ledger has.
MAX_COMPUTE = 100
MAX_WARNINGS = 16

_KNOWN_ANNOTATIONS = (
    *names.REQUEST_ANNOTATIONS,
    names.ASSIGNMENT,
    names.ENFORCEMENT,
    names.TRANSLATED_FROM,
)
_ANY = Choice()
_T = TypeVar("_T")
_Word = TypeVar("_Word", bound=StrEnum)


class Policy(StrEnum):
    SPREAD = "spread"
    BINPACK = "binpack"


class Preload(StrEnum):
    ENV = "env"
    FILE = "file"


@dataclass(frozen=True, slots=True)
class Request:
    memory: int = 0  # The pod's total in bytes, or zero where `percent` is set.
    percent: Fraction | None = None
    gpus: int = 1
    compute: int = 0
    policy: Policy = Policy.SPREAD
    models: Choice = _ANY
    uuids: Choice = _ANY
    inject: bool = True
    preload: Preload | None = None  # None leaves it to the installation.
    containers: tuple[Container, ...] = ()  # Those that get the GPUs, in starting order.
    nvidia: str = ""  # NVIDIA's resource, if its plugin picks the GPUs. `gpus` is then its count.

    def memory_on(self, capacity: int) -> int:
        """The bytes that the pod takes on each of its GPUs, given that GPU's capacity."""
        if self.percent is None:
            return split_memory(self.memory, self.gpus)
        return (
            max(1, capacity * self.percent.numerator // (self.percent.denominator * 100 * MIB))
            * MIB
        )

    def allows(self, model: str, uuid: str) -> bool:
        return (self.models is _ANY or self.models.allows_substring(model)) and (
            self.uuids is _ANY or self.uuids.allows_exactly(uuid)
        )


def read_request(pod: object) -> Request | None:
    """The request of a raw pod or pod template, or None if it asks for nothing."""
    annotations = annotations_of(pod)
    containers = read_containers(mapping(mapping(pod, "the pod").get("spec"), "spec"))
    memory = effective_memory(containers)
    percent = _setting(annotations, names.MEMORY_PERCENT, _percent, None)
    asking = [container for container in containers if container.asks]
    if not memory and percent is None:
        _refuse_half_a_request(annotations, asking)
        return None

    if memory and percent is not None:
        raise UserError(f"the pod sets both {names.MEMORY} and {names.MEMORY_PERCENT}", "Keep one.")
    if memory > MAX_MEMORY:
        raise UserError(
            f"{names.MEMORY}: the pod's total is over {format_quantity(MAX_MEMORY)}",
            "Ask for less.",
        )
    asking = asking or [container for container in containers if container.role is Role.APP][:1]
    if not asking:
        raise UserError(
            "spec.containers is empty", f"Add the one that {names.MEMORY_PERCENT} is for."
        )
    if asking[-1].role is Role.INIT:
        raise UserError(
            f"{asking[-1].field} asks for a GPU, which the pod would hold unused until it ends",
            "Ask in a later container too, or move this work to one.",
        )
    nvidia = nvidia_resource(containers, annotations)
    if (gpus := nvidia_count(containers) if nvidia else 1) > MAX_GPUS:
        raise UserError(f"{nvidia}: a quota covers at most {MAX_GPUS} GPUs", "Ask for fewer.")
    if annotations.keys().isdisjoint(names.REQUEST_ANNOTATIONS):  # As in most pods.
        return Request(memory, gpus=gpus, containers=tuple(asking), nvidia=nvidia)
    return Request(
        memory=memory,
        percent=percent,
        gpus=_setting(annotations, names.GPUS, lambda text: _count(text, MAX_GPUS), gpus),
        compute=_setting(annotations, names.COMPUTE, lambda text: _count(text, MAX_COMPUTE), 0),
        policy=_setting(annotations, names.POLICY, lambda text: _word(text, Policy), Policy.SPREAD),
        models=_setting(annotations, names.GPU_MODEL, Choice.parse, _ANY),
        uuids=_setting(annotations, names.GPU_UUID, Choice.parse, _ANY),
        inject=not opts_out(pod),
        preload=_setting(annotations, names.PRELOAD, lambda text: _word(text, Preload), None),
        containers=tuple(asking),
        nvidia=nvidia,
    )


def opts_out(pod: object) -> bool:
    return not _setting(annotations_of(pod), names.INJECT, _boolean, True)


def warnings_about(pod: object, request: Request) -> list[str]:
    """What is allowed in the pod's request, but may not do what its author expects."""
    warnings = [
        f"init container {quoted(container.name)} asks for a GPU: "
        "a kubelet restart may end this pod, even after the container has finished"
        for container in request.containers
        if container.role is Role.INIT
    ]
    together = [each.name for each in request.containers if each.role is not Role.INIT]
    if len(together) > 1:
        where = " wherever NVIDIA's plugin gives them the same GPU" if request.nvidia else ""
        warnings.append(
            f"containers {', '.join(map(quoted, together))} share one quota{where}: "
            "any of them may use all of it"
        )
    for key in annotations_of(pod):
        if len(warnings) >= MAX_WARNINGS:  # Each guess at a spelling is slow.
            break
        if isinstance(key, str) and key.startswith(names.PREFIX) and key not in _KNOWN_ANNOTATIONS:
            near = difflib.get_close_matches(key[:80], names.REQUEST_ANNOTATIONS, n=1, cutoff=0.9)
            hint = f"; did you mean {near[0]}?" if near else ""
            warnings.append(f"annotation {quoted(key)} means nothing on a pod{hint}")
    return warnings


def _refuse_half_a_request(annotations: dict[str, Any], asking: list[Container]) -> None:
    remedy = f"Put {names.MEMORY} in a container's resources.limits."
    if asking:
        raise UserError(f"{asking[0].field} holds {names.SHARE}, but names no amount", remedy)
    if annotations.get(names.MEMORY) is not None:
        raise UserError(f"{names.MEMORY} is a resource, not an annotation", remedy)
    for name in (names.GPUS, names.COMPUTE):
        if annotations.get(name) is not None:
            raise UserError(f"annotation {name} is set, but the pod names no amount", remedy)


def _setting(annotations: dict[str, Any], name: str, parse: Callable[[str], _T], default: _T) -> _T:
    if annotations.get(name) is None:
        return default
    text = string(annotations[name], f"annotation {name}")
    with about(f"annotation {name}"):
        return parse(text.strip())


def _count(text: str, most: int) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= most:
        raise UserError(f"{quoted(text)} is not allowed", f"Use a whole number from 1 to {most}.")
    return int(text)


def _percent(text: str) -> Fraction:
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,20})?", text) or not 0 < Fraction(text) <= 100:
        raise UserError(
            f"{quoted(text)} is not allowed", "Use a number over 0 and up to 100, like 12.5."
        )
    return Fraction(text)


def _word(text: str, words: type[_Word]) -> _Word:
    try:
        return words(text)
    except ValueError:
        raise UserError(f"{quoted(text)} is not allowed", f"Use {' or '.join(words)}.") from None


def _boolean(text: str) -> bool:
    if text not in ("true", "false"):
        raise UserError(f"{quoted(text)} is not allowed", 'Use "true" or "false".')
    return text == "true"
