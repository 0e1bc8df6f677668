"""The seam between back ends: all that the scheduler and the agent may ask about placing a pod."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from gpufence.core import names
from gpufence.core.assignment import Assignment, Portion
from gpufence.core.containers import Container
from gpufence.core.errors import UserError
from gpufence.core.gpu import Gpu
from gpufence.core.placement.bookings import Booking, Bookings
from gpufence.core.request import Request

Nodes = Mapping[str, Sequence[Gpu]]  # By name. A node with an empty name goes unnamed in messages.

Harm = tuple[float, int, int]  # Less is better.

MOST_NAMED = 4
WAIT = "Wait, or ask for less."


class NoRoomError(UserError):
    def __init__(self, cause: str, remedy: str, *, never: bool = True) -> None:
        super().__init__(f"{'never fits' if never else 'busy'}: {cause}", remedy)
        self.never = never  # True if the request would not fit even on empty, healthy GPUs.


@dataclass(frozen=True, slots=True)
class Placer(ABC):
    """One request, under the rules of whoever picks its GPUs. No method books anything."""

    request: Request
    resource: str = ""  # If another plugin grants the GPUs, the resource by which the pod asks it.

    picker: ClassVar[str]  # Who that is, in words.
    picks_gpus: ClassVar[bool]  # Whether gpufence picks and grants them, and not just the node.

    def validate(self, containers: Sequence[Container], annotations: dict[str, Any]) -> None:  # noqa: B027
        """Refuses, at admission, a pod that this back end could not serve."""

    @abstractmethod
    def is_offered(self, gpu: Gpu) -> bool:
        """A GPU has one owner, and serves only the kind of pod that its owner places."""

    @abstractmethod
    def could_fit(self, gpus: Sequence[Gpu]) -> bool:
        """Whether it would fit if the GPUs were empty and healthy."""

    @abstractmethod
    def rank(self, node: Bookings) -> int | None:
        """How well it fits now, by the GPUs that it would get. Lower is better, and None is not."""

    @abstractmethod
    def assignment_on(self, node: Bookings) -> Assignment | None:
        """None if the GPUs are picked later. Raises `NoRoomError` if the node has no room."""

    @abstractmethod
    def presumed_portions(self, gpus: Sequence[Gpu]) -> dict[str, Portion]:
        """By UUID, what a bound pod counts for until it has an assignment."""

    @abstractmethod
    def victims(
        self, node: Bookings, priorities: Mapping[str, int], proposed: Collection[str]
    ) -> list[str]:
        """The fewest of the pods in `priorities` whose leaving makes room. Empty if none do."""

    @abstractmethod
    def describe(self) -> str:
        """What the pod asks for, worded to follow "asks for"."""

    @abstractmethod
    def verdicts(self, node: Bookings) -> Iterator[tuple[Gpu | None, str]]:
        """What stands in the way on each GPU, and on the node as a whole."""

    @abstractmethod
    def why_unsuitable(self, gpus: Sequence[Gpu]) -> str:
        """In a few words, for a node on which it could never fit."""

    @abstractmethod
    def _busy(self, nodes: Nodes) -> NoRoomError:
        """It could fit on each of these."""

    @abstractmethod
    def _none_offered(self, gpus: Sequence[Gpu], resources: str) -> NoRoomError:
        """`resources` names what their owners offer them as."""

    @abstractmethod
    def _never(self, nodes: Sequence[Sequence[Gpu]]) -> NoRoomError:
        """These GPUs are offered to it, but could never hold it."""

    @property
    def fewest_gpus(self) -> int:
        """Another picker may give one GPU several times over."""
        return self.request.gpus if self.picks_gpus else 1

    def offered(self, gpus: Iterable[Gpu]) -> list[Gpu]:
        return [gpu for gpu in gpus if self.is_offered(gpu)]

    def has_room(self, node: Bookings) -> bool:
        return self.rank(node) is not None

    def require_room(self, node: Bookings) -> None:
        if not self.has_room(node):
            raise self.refusal({"": node.gpus})

    def place(self, node: Bookings) -> Booking:
        """What the pod would have there, or `NoRoomError`."""
        return Booking(self, self.assignment_on(node))

    def refusal(self, nodes: Nodes) -> NoRoomError:
        """One reason for nodes of which none has room."""
        if hopeful := {name: gpus for name, gpus in nodes.items() if self.could_fit(gpus)}:
            return self._busy(hopeful)
        if any(offered := [self.offered(gpus) for gpus in nodes.values()]):
            return self._never(offered)
        if gpus := [gpu for gpus in nodes.values() for gpu in gpus]:
            resources = sorted({gpu.resource for gpu in gpus} - {""})[:MOST_NAMED]
            return self._none_offered(gpus, " or ".join(resources))
        return NoRoomError("no GPU is on offer", f"Label a GPU node {names.ENABLED}=true.")


def fewest(victims: list[str], fits_without: Callable[[list[str]], bool]) -> list[str] | None:
    """Evict all, then spare as many as still leave room, from the last and most important."""
    if not fits_without(victims):
        return None
    for candidate in reversed(victims):
        if fits_without(fewer := [victim for victim in victims if victim != candidate]):
            victims = fewer
    return victims


def harm_of(priorities: Collection[int]) -> Harm:
    """Of preempting pods with these: first the highest priority among them, then their number."""
    return max(priorities, default=-math.inf), len(priorities), sum(priorities)
