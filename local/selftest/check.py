"""What a check is, and how its process speaks to the runner, which watches from outside."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from gpufence.core.quantity import MIB

# Two readings of the same memory may differ by the driver's page tables and the like.
TOLERANCE = 16 * MIB
ARITHMETIC = "arithmetic: "
DRIVER_SECONDS = 30
FRAMEWORK_SECONDS = 90  # The first import may come from a cold disk.


class NotRunError(Exception):
    """Something that the check needs is missing. The message names it."""


class NotApplicableError(NotRunError):
    """The check is about a feature that this machine does not use."""

    def __init__(self, why: str) -> None:
        super().__init__(f"not applicable: {why}")


@dataclass(frozen=True)
class Pod:
    """What every check is given."""

    uuid: str
    quota: int
    context_estimate: int
    scratch: Path  # Shared by all the checks of one run.

    @property
    def cuda_total(self) -> int:
        return self.quota - self.context_estimate


@dataclass(frozen=True)
class Reading:
    """Taken by the runner, which the library is not loaded into."""

    by_pid: Mapping[int, int]  # NVML's figures for the check's processes.
    whole_gpu: int  # How far NVML's figure for the GPU has risen since the check began.
    ledger: int
    processes: int  # In the ledger.
    refusals: int

    @property
    def used(self) -> int:
        """Inside a container, NVML may have no figure under a pid that we know."""
        return sum(self.by_pid.values()) or self.whole_gpu


class Trial:
    """Everything is sent at once, so what a check has found outlives its crash."""

    def __init__(self, runner: Connection, pod: Pod) -> None:
        self._runner = runner
        self.pod = pod

    def read(self) -> Reading:
        self._runner.send(("read", None))
        reading: Reading = self._runner.recv()
        return reading

    def note(self, **facts: object) -> None:
        """A name ends in `_bytes` or `_seconds` where it has a unit."""
        self._runner.send(("facts", facts))

    def expect(self, holds: object, failure: str) -> None:
        """The check goes on either way, to learn the rest."""
        self._runner.send(("expected", None if holds else failure))

    def expect_computed(self, holds: object, failure: str) -> None:
        """About what kernels have worked out, and not about memory."""
        self.expect(holds, ARITHMETIC + failure)

    def expect_size(self, what: str, size: int, wanted: int, within: int = TOLERANCE) -> None:
        self.expect(abs(size - wanted) <= within, f"{what} is {mib(size)}, not {mib(wanted)}")


def mib(size: int) -> str:
    return f"{size / MIB:.6g}Mi" if abs(size) >= MIB or not size else f"{size}B"


Body = TypeVar("Body", bound=Callable[[Trial], Any])


@dataclass(frozen=True)
class Check:
    name: str
    body: Callable[[Trial], Any]
    held: bool = True  # False runs it without the library.
    seconds: float = DRIVER_SECONDS
    needs_real_gpu: bool = False  # The simulator runs no kernel, and not NVIDIA's cudart.
    environment: Mapping[str, str] = field(default_factory=dict)


class Checks(list[Check]):
    """One module's checks, with the settings that they share."""

    def __init__(self, **shared: Any) -> None:
        super().__init__()
        self._shared = shared

    def add(self, name: str, **settings: Any) -> Callable[[Body], Body]:
        def register(body: Body) -> Body:
            self.append(Check(name, body, **self._shared | settings))
            return body

        return register
