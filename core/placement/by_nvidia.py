"""The back end for a pod whose GPUs NVIDIA's device plugin picks. gpufence adds only the quota.

That plugin counts replicas and knows nothing of memory. So room is certain only where it has no
choice to make: on a node with one GPU, and on devices that no two pods share. Elsewhere a pod that
it puts on a full GPU gets no quota, and so no CUDA.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from gpufence.core import names
from gpufence.core.assignment import Assignment, Portion
from gpufence.core.containers import Container, Role, at_one_time
from gpufence.core.errors import UserError
from gpufence.core.gpu import Gpu
from gpufence.core.placement.bookings import Bookings
from gpufence.core.placement.fit import obstacle, verdict
from gpufence.core.placement.placer import WAIT, Nodes, NoRoomError, Placer, fewest
from gpufence.core.quantity import MIB, format_quantity, humanize, split_memory
from gpufence.core.request import MAX_GPUS, Request

_INSTEAD = {
    names.MEMORY_PERCENT: f"Ask for an amount with {names.MEMORY}",
    names.GPUS: "Remove it: the resource's count is the number of GPUs",
    names.COMPUTE: "Remove it",
    names.GPU_MODEL: "Select nodes by the label nvidia.com/gpu.product",
    names.GPU_UUID: "Remove it",
}


@dataclass(frozen=True, slots=True)
class NvidiaPlacer(Placer):
    """`request.gpus` is the count of its `resource`."""

    picker = "NVIDIA's plugin"
    picks_gpus = False

    @classmethod
    def of(cls, request: Request, containers: Sequence[Container]) -> Self | None:
        """None unless one of the containers holds a resource of NVIDIA's."""
        if not (held := _resources_held(containers)):
            return None
        return cls(replace(request, gpus=_count_at_one_time(containers)), held[0])

    def validate(self, containers: Sequence[Container], annotations: dict[str, Any]) -> None:
        resource, *others = _resources_held(containers)
        if others:
            cause = f"the pod holds both {resource} and {others[0]}, and a quota covers one kind"
            raise UserError(cause, "Keep one.")
        for name, remedy in _INSTEAD.items():
            if annotations.get(name) is not None:
                raise UserError(
                    f"annotation {name} cannot hold beside {resource}, whose GPUs "
                    f"{names.NVIDIA_PLUGIN} picks",
                    f"{remedy}, or remove {resource} to let gpufence pick.",
                )
        for position, container in enumerate(containers):
            _check_container(container, containers[position + 1 :], resource)
        if self.request.gpus > MAX_GPUS:
            raise UserError(f"{resource}: a quota covers at most {MAX_GPUS} GPUs", "Ask for fewer.")

    def is_offered(self, gpu: Gpu) -> bool:
        return gpu.owner == names.NVIDIA_PLUGIN and gpu.resource in ("", self.resource)

    def could_fit(self, gpus: Sequence[Gpu]) -> bool:
        return self._fits([gpu.capacity for gpu in self.offered(gpus)], 0)

    def rank(self, node: Bookings) -> int | None:
        return 0 if self._fits(self._rooms(node), self._on_the_way(node)) else None

    def assignment_on(self, node: Bookings) -> None:
        """The agent makes it with `assignment_of`, once the kubelet knows the devices."""
        self.require_room(node)

    def presumed_portions(self, gpus: Sequence[Gpu]) -> dict[str, Portion]:
        return {}

    def assignment_of(self, devices: Mapping[str, Collection[str]]) -> Assignment:
        """The request on each GPU, given the UUIDs that each container got, by its name.

        A container's amount is split evenly over its GPUs, and containers on one GPU add up. The
        kubelet does not tell which of them an init container ran on, so its step must fit each.
        """

        def part(container: Container, uuid: str) -> tuple[Role, int]:
            if container.role is Role.INIT:
                return Role.INIT, split_memory(container.memory, min(_count(container), len(uuids)))
            own = set(devices[container.name])
            return container.role, split_memory(container.memory, len(own)) if uuid in own else 0

        containers = self.request.containers
        uuids = sorted({uuid for own in devices.values() for uuid in own})
        amounts = (at_one_time(part(each, uuid) for each in containers) for uuid in uuids)
        return Assignment(tuple(map(Portion, uuids, amounts)))

    def fitted(self, wanted: Assignment, node: Bookings) -> Assignment:
        """In the node's order, and cut to each GPU's capacity. The pod must not be booked.

        It is a `NoRoomError` if the plugin has picked a GPU that has no room for the pod.
        """
        by_uuid, portions = {each.uuid: each for each in wanted.portions}, []
        if lost := by_uuid.keys() - {gpu.uuid for gpu in node.gpus}:
            raise UserError(f"this node has lost {lost.pop()}", "Delete the pod.")
        for gpu in (gpu for gpu in node.gpus if gpu.uuid in by_uuid):
            part = Request(min(by_uuid[gpu.uuid].request, max(MIB, gpu.capacity)))
            if obstacle(part, gpu):
                raise NoRoomError(
                    f"{names.NVIDIA_PLUGIN} gave it GPU {gpu.index}, which {verdict(part, gpu)}",
                    "Delete the pod, so that it may be given another GPU.",
                    never=False,
                )
            portions.append(Portion(gpu.uuid, part.memory))
        return Assignment(tuple(portions))

    def victims(
        self, node: Bookings, priorities: Mapping[str, int], proposed: Collection[str]
    ) -> list[str]:
        """Every proposed victim stays, since it may hold the replica that the plugin needs."""

        def size(uid: str) -> int:
            if uid in node.unassigned:
                return node.unassigned[uid].request.memory
            return sum(gpu.portions[uid].request for gpu in node.gpus if uid in gpu.portions)

        others = [uid for uid in priorities if uid not in proposed]
        others.sort(key=lambda uid: (priorities[uid], -size(uid)))
        added = fewest(others, lambda uids: self.has_room(node.without([*proposed, *uids])))
        return [] if added is None else [*added, *(uid for uid in priorities if uid in proposed)]

    def describe(self) -> str:
        amount, count = format_quantity(self.request.memory), self.request.gpus
        return f"{amount} on {count} x {self.resource}, which {names.NVIDIA_PLUGIN} picks"

    def verdicts(self, node: Bookings) -> Iterator[tuple[Gpu | None, str]]:
        rooms = self._rooms(node)
        part = Request(self._largest_part(len(rooms) or 1))
        for gpu in node.gpus:
            yield gpu, verdict(part, gpu) if self.is_offered(gpu) else self._not_offered
        if part.memory <= max(rooms, default=0) and not self.has_room(node):
            room, coming = humanize(sum(rooms)), humanize(self._on_the_way(node))
            yield None, f"has {room} free in all, of which pods on their way take {coming}"

    def why_unsuitable(self, gpus: Sequence[Gpu]) -> str:
        if not self.offered(gpus):
            return f"each GPU {self._not_offered}"
        return f"no {self.resource} that could ever give {format_quantity(self.request.memory)}"

    @property
    def _not_offered(self) -> str:
        return f"is not offered as {self.resource}"

    def _rooms(self, node: Bookings) -> list[int]:
        return [0 if gpu.fault else gpu.room for gpu in self.offered(node.gpus)]

    def _on_the_way(self, node: Bookings) -> int:
        ours = (each for each in node.unassigned.values() if isinstance(each, NvidiaPlacer))
        return sum(each.request.memory for each in ours if each.resource == self.resource)

    def _largest_part(self, choices: int) -> int:
        """What some GPU must hold, however well the pod is spread over that many."""
        request = self.request
        parts = [split_memory(it.memory, min(_count(it), choices)) for it in request.containers]
        return max([split_memory(request.memory, choices), *parts])

    def _fits(self, rooms: Sequence[int], on_the_way: int) -> bool:
        if not rooms or self._largest_part(len(rooms)) > max(rooms):
            return False
        return self.request.memory + on_the_way <= sum(rooms)

    def _busy(self, nodes: Nodes) -> NoRoomError:
        name, gpu = max(
            ((name, gpu) for name in sorted(nodes) for gpu in self.offered(nodes[name])),
            key=lambda each: (not each[1].fault, each[1].room),
        )
        state = gpu.condition if gpu.fault else f"has {humanize(gpu.room)} free"
        cause = (
            f"the GPUs behind {self.resource} have no room for "
            f"{format_quantity(self.request.memory)} beside the pods on them or on their way. "
            f"The nearest, GPU {gpu.index}{name and f' of {name}'}, {state}"
        )
        return NoRoomError(cause, WAIT, never=False)

    def _none_offered(self, gpus: Sequence[Gpu], resources: str) -> NoRoomError:
        label = f"Label a node that has it {names.ENABLED}=true, or remove it to let gpufence pick."
        cause = f"{names.NVIDIA_PLUGIN} offers no GPU as {self.resource}"
        return NoRoomError(cause, f"Ask for {resources}." if resources else label)

    def _never(self, nodes: Sequence[Sequence[Gpu]]) -> NoRoomError:
        gpu = max((gpu for gpus in nodes for gpu in gpus), key=lambda gpu: gpu.capacity)
        return NoRoomError(
            f"{format_quantity(self.request.memory)} is more than {self.request.gpus} x "
            f"{self.resource} can hold: the largest {gpu.noun} is {format_quantity(gpu.capacity)}",
            f"Lower {names.MEMORY}, or ask for a larger device.",
        )


def _resources_held(containers: Sequence[Container]) -> list[str]:
    return sorted({name for container in containers for name, _ in container.nvidia_resources})


def _count(container: Container) -> int:
    return container.nvidia[1] if container.nvidia else 1


def _count_at_one_time(containers: Sequence[Container]) -> int:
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
        lasting = _count_at_one_time([each for each in later if each.role is not Role.INIT])
        if 0 < lasting < container.nvidia[1]:
            raise UserError(
                f"{container.field} holds more {resource} than the containers after it, and the "
                "kubelet does not tell which GPUs the extra ones are",
                f"Lower it to {lasting}.",
            )
