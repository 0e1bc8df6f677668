"""A pod's evidence file, in which the library notes what tells a program's need from its peak."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from gpufence.core.evidence import NO_EVIDENCE, Evidence
from gpufence.core.quantity import MAX_MEMORY
from gpufence.shim.ledger import Usage, binding, opened_untrusted, raise_errno

_MOST_REFUSALS = 1 << 32
_END_OF_TIME = 1 << 62


@dataclass(frozen=True, slots=True)
class Observations:
    """What the ledger and the evidence file say of a pod's programs, over all its GPUs."""

    unmet: int = 0  # Refusals that it did not recover from.
    largest_unmet: int = 0
    evidence: Evidence = NO_EVIDENCE


def read_observations(path: Path, ledger: Collection[Usage], now: float | None) -> Observations:
    """Read the ledger first, or a refusal that comes between the two is taken for unmet.

    `now` is the monotonic clock, or None once the pod has ended and can recover from nothing more.
    If the file is missing or damaged, every refusal in the ledger counts as unmet.
    """
    ffi, library = binding()
    gpus = ffi.new("struct gpufence_evidence[]", len(ledger))
    refusals = min(sum(gpu.refusals for gpu in ledger), _MOST_REFUSALS)
    last = min(max((gpu.last_refused for gpu in ledger), default=0), MAX_MEMORY)
    now_ms = _END_OF_TIME if now is None else int(now * 1000)
    try:
        with opened_untrusted(path) as descriptor:
            raise_errno(library.gpufence_evidence_read(descriptor, now_ms, len(ledger), gpus))
    except OSError:
        return Observations(refusals, last)

    def greatest(name: str) -> int:
        return min(max((getattr(gpu, name) for gpu in gpus), default=0), MAX_MEMORY)

    recovered = min(sum(gpu.recovered for gpu in gpus), refusals)
    unmet = max(0, refusals - recovered - sum(gpu.open for gpu in gpus))
    evidence = Evidence(
        observed=1,
        recovered=recovered,
        largest_possible=greatest("largest_possible"),
        after_look=greatest("after_look"),
        in_one_go=greatest("in_one_go"),
    )
    return Observations(unmet, greatest("largest_refused") or (last if unmet else 0), evidence)
