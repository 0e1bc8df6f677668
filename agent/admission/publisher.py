"""What the agent writes on its Node: the inventory, and the total `gpufence.io/memory`."""

from collections.abc import Sequence
from dataclasses import replace

from gpufence.core import names
from gpufence.core.errors import UserError
from gpufence.core.gpu import Gpu
from gpufence.core.inventory import encode_inventory, read_inventory
from gpufence.core.quantity import format_quantity
from gpufence.core.raw import annotations_of
from gpufence.kube.resources import Object


def node_changes(node: Object, gpus: Sequence[Gpu], promised: int) -> Object | None:
    """A merge patch for the Node's status, or None if the Node is right as it is.

    The total ignores faults and foreign use, and covers what pods have been `promised` even if a
    GPU is gone: a kubelet that restarts kills the pods that no longer fit under it.
    """
    inventory = encode_inventory(gpus)
    total = format_quantity(max(promised, sum(gpu.capacity for gpu in gpus)))
    status = node.get("status", {})
    shown = (
        annotations_of(node).get(names.INVENTORY),
        status.get("capacity", {}).get(names.MEMORY),
        status.get("allocatable", {}).get(names.MEMORY),
    )
    if not gpus or shown == (inventory, total, total):
        return None
    return {
        "metadata": {"annotations": {names.INVENTORY: inventory}},
        "status": {"capacity": {names.MEMORY: total}, "allocatable": {names.MEMORY: total}},
    }


def published(node: Object) -> list[Gpu]:
    """An inventory that cannot be read counts as none, and is written anew."""
    try:
        return read_inventory(node) or []
    except UserError:
        return []


def withdrawn(node: Object, reason: str) -> list[Gpu]:
    """The GPUs last published, closed to new pods, which then wait rather than fail here."""
    return [replace(gpu, fault=reason) for gpu in published(node)]
