"""A Node as the scheduler keeps it: its GPUs, and what each pod claims of them."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from gpufence.core import names, nvidia_placed
from gpufence.core.assignment import Assignment, Portion
from gpufence.core.errors import UserError
from gpufence.core.gpu import Gpu, book, release
from gpufence.core.inventory import read_inventory
from gpufence.core.placement import choose, place
from gpufence.core.refusal import refusal
from gpufence.core.request import Request
from gpufence.kube.resources import Object
from gpufence.scheduler.interning import interned

Claim = Assignment | Request  # A pod whose GPUs are not known claims by its request.


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


@dataclass(slots=True)
class Node:
    name: str
    gpus: list[Gpu]
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    problem: str  # Why it offers no GPU, though it should.
    hardware: str = ""  # Equal on nodes whose GPUs differ only in UUIDs, health and use.
    unassigned: dict[str, Request] = field(default_factory=dict)  # NVIDIA-placed pods, by UID.

    def has_room(self, request: Request) -> bool:
        if request.nvidia:
            return nvidia_placed.has_room(request, self.gpus, self.unassigned.values())
        return bool(choose(request, self.gpus))

    def claim_for(self, request: Request) -> Claim:
        """Raises `NoRoomError`. Reading nothing."""
        if not request.nvidia:
            return place(request, self.gpus)
        if not self.has_room(request):
            raise refusal(request, {"": self.gpus})
        return request

    def take(self, uid: str, claim: Claim) -> None:
        if isinstance(claim, Assignment):
            book(self.gpus, uid, claim)
        elif claim.nvidia:
            self.unassigned[uid] = claim
        else:  # It could be on any GPU, so it counts on each.
            for gpu in self.gpus:
                if claim.allows(gpu.model, gpu.uuid):
                    gpu.take(uid, Portion(gpu.uuid, claim.memory_on(gpu.capacity), claim.compute))

    def give_back(self, uid: str) -> None:
        release(self.gpus, uid)
        self.unassigned.pop(uid, None)

    def without(self, uids: Collection[str]) -> Self:
        """A copy, as it would be once those pods had left."""
        unassigned = {uid: each for uid, each in self.unassigned.items() if uid not in uids}
        return replace(self, gpus=[gpu.without(uids) for gpu in self.gpus], unassigned=unassigned)


def read_node(raw: Object) -> Node | None:
    """None for a node that has nothing to do with gpufence."""
    name, labels = sys.intern(raw["metadata"]["name"]), raw["metadata"].get("labels", {})
    try:
        gpus = read_inventory(raw)
    except UserError as error:
        gpus, problem = [], f"its inventory is unreadable: {error}"
    else:
        if gpus is None and labels.get(names.ENABLED) != "true":
            return None
        problem = "" if gpus else "its agent has reported no GPU. Run gpufence doctor."
    taints = tuple(
        Taint(taint["key"], taint.get("value", ""), taint["effect"])
        for taint in raw.get("spec", {}).get("taints", ())
    )
    labels = {interned(key): interned(value) for key, value in labels.items()} | {
        "metadata.name": name
    }
    return Node(
        name, gpus or [], labels, interned(taints), problem, interned(_hardware(gpus or []))
    )


def _hardware(gpus: list[Gpu]) -> str:
    """Text, whose hash is kept: a refusal looks it up for every candidate."""
    return repr(
        [(g.model, g.capacity, bool(g.parent), g.nvidia_owned, g.nvidia_resource) for g in gpus]
    )
