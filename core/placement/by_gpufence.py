"""The default back end: gpufence picks a pod's GPUs, and its own device plugin grants them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gpufence.core import names
from gpufence.core.assignment import Assignment, Portion
from gpufence.core.errors import UserError
from gpufence.core.gpu import Gpu
from gpufence.core.placement.bookings import Bookings
from gpufence.core.placement.fit import Obstacle, obstacle, preference, verdict
from gpufence.core.placement.placer import (
    MOST_NAMED,
    WAIT,
    Harm,
    Nodes,
    NoRoomError,
    Placer,
    fewest,
    harm_of,
)
from gpufence.core.quantity import MAX_MEMORY, format_quantity, humanize


@dataclass(frozen=True, slots=True)
class GpufencePlacer(Placer):
    picker = "gpufence"
    picks_gpus = True

    def is_offered(self, gpu: Gpu) -> bool:
        # A CUDA process cannot count on more than one MIG instance.
        return not gpu.owner and not (gpu.parent and self.request.gpus > 1)

    def could_fit(self, gpus: Sequence[Gpu]) -> bool:
        possible = (obstacle(self.request, gpu) < Obstacle.TOO_SMALL for gpu in self.offered(gpus))
        return sum(possible) >= self.request.gpus

    def rank(self, node: Bookings) -> int | None:
        """A node ranks as the last GPU that it would give."""
        chosen = self._choose(node.gpus)
        return self._cost(chosen[-1]) if chosen else None

    def assignment_on(self, node: Bookings) -> Assignment:
        if not (chosen := sorted(self._choose(node.gpus), key=lambda gpu: gpu.index)):
            raise self.refusal({"": node.gpus})
        return Assignment(tuple(map(self._portion, chosen)))

    def presumed_portions(self, gpus: Sequence[Gpu]) -> dict[str, Portion]:
        """It could be on any GPU that it allows, so it counts on each."""
        allows = self.request.allows
        return {gpu.uuid: self._portion(gpu) for gpu in gpus if allows(gpu.model, gpu.uuid)}

    def check(self, assignment: Assignment, node: Bookings) -> None:
        """Refuses an assignment that `place` could not have given. The pod must not be booked."""
        request, remedy = self.request, "Delete the pod, so that it is placed again."
        if (count := len(assignment.portions)) != request.gpus:
            cause = f"lists {count} GPUs, but the pod asks for {request.gpus}"
            raise UserError(f"{names.ASSIGNMENT} {cause}", remedy)
        by_uuid = {gpu.uuid: gpu for gpu in node.gpus}
        for portion in assignment.portions:
            if not (gpu := by_uuid.get(portion.uuid)):
                cause = f"lists {portion.uuid}, which this node lacks"
                raise UserError(f"{names.ASSIGNMENT} {cause}", remedy)
            if portion != self._portion(gpu):
                cause = (
                    f"does not give the {request.on_each_gpu} that the pod asks of GPU {gpu.index}"
                )
                raise UserError(f"{names.ASSIGNMENT} {cause}", remedy)
            if not self._fits(gpu):
                never = not self.is_offered(gpu) or obstacle(request, gpu) >= Obstacle.TOO_SMALL
                cause = f"the assigned GPU {gpu.index} {self._verdict(gpu)}"
                raise NoRoomError(cause, remedy, never=never)

    def victims(
        self, node: Bookings, priorities: Mapping[str, int], proposed: Collection[str]
    ) -> list[str]:
        def plan_for(gpu: Gpu) -> list[str] | None:
            def fewest_by(size: Callable[[Portion], int]) -> list[str] | None:
                tenants = sorted(
                    (uid for uid in priorities if uid in gpu.portions),
                    key=lambda uid: (
                        priorities[uid],
                        uid not in proposed,
                        -size(gpu.portions[uid]),
                    ),
                )
                return fewest(tenants, lambda uids: self._fits(gpu.without(uids)))

            found = fewest_by(lambda it: it.request), fewest_by(lambda it: it.compute)
            return min((plan for plan in found if plan is not None), key=harm, default=None)

        def harm(plan: list[str]) -> Harm:
            return harm_of([priorities[uid] for uid in plan])

        plans = [plan for gpu in node.gpus if (plan := plan_for(gpu)) is not None]
        if len(plans) < self.request.gpus:
            return []
        plans.sort(key=harm)
        return [*dict.fromkeys(uid for plan in plans[: self.request.gpus] for uid in plan)]

    def describe(self) -> str:
        request = self.request
        gpus = "one GPU" if request.gpus == 1 else f"each of {request.gpus} GPUs"
        return f"{request.on_each_gpu} on {gpus} ({request.policy})"

    def verdicts(self, node: Bookings) -> Iterator[tuple[Gpu | None, str]]:
        return ((gpu, self._verdict(gpu)) for gpu in node.gpus)

    def why_unsuitable(self, gpus: Sequence[Gpu]) -> str:
        if not self.offered(gpus):
            return f"each GPU {self._verdict(gpus[0])}"
        return f"no GPUs that could ever give {self.request.gpus} x {self.request.on_each_gpu}"

    def _fits(self, gpu: Gpu) -> bool:
        return self.is_offered(gpu) and obstacle(self.request, gpu) is Obstacle.NONE

    def _choose(self, gpus: Sequence[Gpu]) -> list[Gpu]:
        """Best first. Empty if too few fit."""
        fitting, request = [*filter(self._fits, gpus)], self.request
        fitting.sort(key=lambda gpu: (self._cost(gpu), gpu.index))
        return fitting[: request.gpus] if len(fitting) >= request.gpus else []

    def _cost(self, gpu: Gpu) -> int:
        """A GPU on which a loan may have to be recalled comes after all others."""
        may_recall = gpu.lent and self.request.memory_on(gpu.capacity) > gpu.room - gpu.lent
        return preference(self.request.policy, gpu) + (MAX_MEMORY if may_recall else 0)

    def _portion(self, gpu: Gpu) -> Portion:
        return Portion(gpu.uuid, self.request.memory_on(gpu.capacity), self.request.compute)

    def _verdict(self, gpu: Gpu) -> str:
        if self.is_offered(gpu):
            return verdict(self.request, gpu)
        if gpu.owner:
            return f"belongs to {gpu.owner}"
        return "is a MIG instance, which cannot be one of several GPUs"

    def _busy(self, nodes: Nodes) -> NoRoomError:
        request, count = self.request, self.request.gpus

        def distance(gpu: Gpu) -> tuple[int, int, int]:
            memory_short = max(0, request.memory_on(gpu.capacity) - gpu.room)
            return obstacle(request, gpu), memory_short, -gpu.free_compute

        # A node is as far off as the last of the GPUs that it would have to give.
        last = {name: sorted(self.offered(nodes[name]), key=distance)[count - 1] for name in nodes}
        name = min(last, key=lambda name: (distance(last[name]), name))
        lack = "no GPU has" if count == 1 else f"no node has {count} GPUs with"
        nearest = f"GPU {last[name].index}{name and f' of {name}'}, {verdict(request, last[name])}"
        cause = f"{lack} {request.on_each_gpu} free. The nearest, {nearest}"
        return NoRoomError(cause, WAIT, never=False)

    def _none_offered(self, gpus: Sequence[Gpu], resources: str) -> NoRoomError:
        if not all(gpu.owner for gpu in gpus):
            return NoRoomError(
                "a MIG instance cannot be one of several GPUs", f"Remove {names.GPUS}."
            )
        ask = f"Ask for {resources or names.NVIDIA_GPU} beside {names.MEMORY}"
        return NoRoomError(
            f"{gpus[0].owner} owns every GPU", f"{ask}, or turn that plugin off on a node."
        )

    def _never(self, nodes: Sequence[Sequence[Gpu]]) -> NoRoomError:
        request = self.request
        chosen = [[gpu for gpu in gpus if request.allows(gpu.model, gpu.uuid)] for gpus in nodes]
        if not (most := max(map(len, chosen))):
            models = sorted({gpu.model for gpus in nodes for gpu in gpus})
            if any(map(request.models.allows_model, models)):
                return NoRoomError(f"no GPU matches {names.GPU_UUID}", "Correct or remove it.")
            listed = ", ".join(models[:MOST_NAMED]) + (", ..." if models[MOST_NAMED:] else "")
            return NoRoomError(f"no GPU matches {names.GPU_MODEL}", f"Choose from {listed}.")
        allowed = " that the pod allows" if sum(map(len, chosen)) < sum(map(len, nodes)) else ""
        if most < request.gpus:
            cause = f"no node has {request.gpus} GPUs{allowed}: the most is {most}"
            return NoRoomError(cause, f"Lower {names.GPUS}.")
        return self._too_large(chosen, allowed)

    def _too_large(self, nodes: list[list[Gpu]], allowed: str) -> NoRoomError:
        count = self.request.gpus
        largest = max(
            sorted(gpu.capacity for gpu in gpus)[-count] for gpus in nodes if len(gpus) >= count
        )
        amount = format_quantity(memory := self.request.memory_on(largest))
        if count == 1:
            noun = next(gpu.noun for gpus in nodes for gpu in gpus if gpu.capacity == largest)
            lack = f"no GPU has {amount}: the largest {noun}{allowed} is"
        else:
            lack = f"no node has {count} GPUs of {amount}: the best has {count}{allowed} of"
        remedy = f"Ask for at most {format_quantity(largest * count)}"
        for more in range(count + 1, max(map(len, nodes)) + 1):
            if any(map(GpufencePlacer(replace(self.request, gpus=more)).could_fit, nodes)):
                remedy += f', or for {names.GPUS}: "{more}" to spread it over {more}'
                break
        return NoRoomError(
            f"{lack} {humanize(largest)}, {humanize(memory - largest)} short", f"{remedy}."
        )
