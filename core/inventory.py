"""A node's GPUs in the Node's annotation. Bookings are not in it: they are rebuilt from pods."""

from collections.abc import Iterable

from gpufence.core import names, stored
from gpufence.core.errors import UserError
from gpufence.core.gpu import Gpu
from gpufence.core.raw import about, annotations_of

VERSION = 1


def encode_inventory(gpus: Iterable[Gpu]) -> str:
    return stored.dump(VERSION, gpus=[_entry(gpu) for gpu in gpus])


def _entry(gpu: Gpu) -> dict[str, object]:
    unusual = {
        "parent": gpu.parent,
        "nvidiaOwned": bool(gpu.owner),
        "nvidiaResource": stored.as_text(gpu.resource),
    }
    return {
        "uuid": gpu.uuid,
        "index": gpu.index,
        "model": stored.as_text(gpu.model),
        "capacity": gpu.capacity,
        "foreign": gpu.foreign,
        "contextEstimate": gpu.context_estimate,
        "fault": stored.as_text(gpu.fault),
        **{key: value for key, value in unusual.items() if value},
    }


def decode_inventory(value: object) -> list[Gpu]:
    with about(f"annotation {names.INVENTORY}"):
        return [
            Gpu(
                uuid=entry["uuid"],
                index=stored.number(entry, "index"),
                model=stored.text(entry, "model"),
                capacity=stored.number(entry, "capacity"),
                foreign=stored.number(entry, "foreign"),
                context_estimate=stored.number(entry, "contextEstimate"),
                fault=stored.text(entry, "fault"),
                parent=stored.text(entry, "parent"),
                owner=names.NVIDIA_PLUGIN if stored.flag(entry, "nvidiaOwned") else "",
                resource=stored.text(entry, "nvidiaResource"),
            )
            for entry in stored.gpu_entries(stored.load(value, VERSION))
        ]


def read_inventory(node: object) -> list[Gpu] | None:
    """The GPUs of a raw Node, or None if no agent has reported any."""
    value = annotations_of(node).get(names.INVENTORY)
    return None if value is None else decode_inventory(value)


def published(node: object) -> list[Gpu]:
    """As `read_inventory`, where one that is missing or cannot be read counts as empty."""
    try:
        return read_inventory(node) or []
    except UserError:
        return []
