"""A pod's control page, through which the agent changes its limit. See native/control.h."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpufence.shim.ledger import binding, max_gpus, raise_errno


class Limits(NamedTuple):
    """On one GPU."""

    memory: int
    compute_weight: int = 0


def format_control(descriptor: int) -> None:
    raise_errno(binding()[1].gpufence_control_format(descriptor))


def write_control(path: Path, limits: Sequence[Limits], now: float) -> None:
    """`limits` are in the quota file's order, and `now` is the monotonic clock. Raises OSError."""
    ffi, library = binding()
    entries = ffi.new(f"struct gpufence_limits[{max_gpus()}]", list(limits))
    with path.open("r+b", buffering=0) as file:
        raise_errno(library.gpufence_control_write(file.fileno(), int(now * 1000), entries))
