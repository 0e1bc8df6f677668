"""The GPUs and bytes given to a pod, and their form in the pod's annotation."""

from dataclasses import dataclass
from typing import Self

from gpufence.core import names, stored
from gpufence.core.errors import UserError
from gpufence.core.raw import about, annotations_of, mapping
from gpufence.core.request import MAX_COMPUTE

VERSION = 1


@dataclass(frozen=True, slots=True)
class Portion:
    """A pod's part of one GPU."""

    uuid: str
    request: int  # Bytes that are kept for it.
    compute: int = 0
    borrowable: int = 0  # Bytes that it may take beyond those. The annotation does not hold this.

    @property
    def limit(self) -> int:
        return self.request + self.borrowable


@dataclass(frozen=True, slots=True)
class Assignment:
    portions: tuple[Portion, ...]

    def encode(self) -> str:
        return stored.dump(
            VERSION,
            gpus=[
                {"uuid": portion.uuid, "memory": portion.request, "compute": portion.compute}
                for portion in self.portions
            ],
        )

    @classmethod
    def decode(cls, value: object) -> Self:
        with about(f"annotation {names.ASSIGNMENT}"):
            portions = tuple(
                Portion(
                    entry["uuid"],
                    stored.number(entry, "memory", least=1),
                    stored.number(entry, "compute", most=MAX_COMPUTE),
                )
                for entry in stored.gpu_entries(stored.load(value, VERSION))
            )
            if not portions:
                raise UserError("it lists no GPU.")
        return cls(portions)


def read_assignment(pod: object) -> Assignment | None:
    value = annotations_of(pod).get(names.ASSIGNMENT)
    return None if value is None else Assignment.decode(value)


def has_finished(pod: object) -> bool:
    """Whether the pod has given its GPUs back. One that is still terminating has not."""
    status = mapping(mapping(pod, "the pod").get("status"), "status")
    return status.get("phase") in ("Succeeded", "Failed")
