"""One run: the traffic and the witness in the background, and rounds of faults with lulls."""

import contextlib
import functools
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from gpufence.core import names
from tests.cluster.harness.team import Team
from tests.faults import promises, shapes
from tests.faults.evidence import Pod
from tests.faults.gate import gate_of
from tests.faults.lull import await_kept, await_start, await_work, lull, place
from tests.faults.plan import Kind
from tests.faults.promises import BrokenPromiseError, Promise
from tests.faults.rig import MissedError, Rig, StoppedError
from tests.faults.traffic import GIB, Traffic
from tests.faults.witness import Witness

ROUND = 25  # Faults between two lulls.
MOST_AT_ONCE = 3
PATIENCE_SECONDS = 180

_RESIDENTS = ((shapes.LOOPING, 2), (shapes.STAGED, 3), (shapes.MODEST, 2), (shapes.WIDE, 1))
_SAMPLE_SECONDS = 4  # By when the agent has sampled again.


@dataclass
class Fault:
    number: int
    kind: Kind
    began: float  # Seconds into the run.
    seconds: float | None = None  # None while it lasts.
    detail: str = ""

    def __str__(self) -> str:
        took = "not over" if self.seconds is None else f"{self.seconds:.0f} s"
        return (
            f"{self.number:4} at {self.began:4.0f} s  {self.kind.name:21}{took:>8}  {self.detail}"
        )


class FailedRunError(Exception):
    """It says all that is needed to look into it, and to run it again."""

    def __init__(self, seed: int, faults: Sequence[Fault], cause: BaseException) -> None:
        self.cause = cause
        is_verdict = isinstance(cause, BrokenPromiseError | MissedError)
        verdict = str(cause) if is_verdict else "".join(traceback.format_exception(cause))
        super().__init__(
            "\n".join((f"Seed {seed}. The faults so far:", *map(str, faults), verdict))
        )


class Campaign:
    def __init__(self, rig: Rig, seed: int, report: Callable[[str], None]) -> None:
        self.rig = rig
        self.seed = seed
        self.faults: list[Fault] = []
        self.residents: list[Pod] = []
        self._report = report
        self._began = time.monotonic()
        self._failures: list[Exception] = []
        self._threads: list[threading.Thread] = []

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @contextlib.contextmanager
    def under_way(self) -> Iterator[None]:
        """The residents live through the block. At its end all pods go, and nothing may be left."""
        rig, witness = self.rig, self.rig.witness
        with self._failing_as_a_run():
            self._repeat(lambda: witness.look_at_pods(rig.stopping), 0.1, wait=False)
            self._repeat(witness.look_at_node, 0.2)
            self._repeat(witness.look_at_history, 1.5)
            safe = ",".join(gpu.uuid for gpu in rig.installation.machine.gpus[:-1])
            self.residents = [
                place(rig, shape, size * GIB, "resident", gpu_uuid=safe)
                for shape, size in _RESIDENTS
            ]
            await_start(rig, self.residents, Promise.WORK)
            self._repeat(rig.traffic.step, 0.4)
            yield
            with rig.traffic.turn:
                rig.traffic.dismiss(*witness.evidence.pods.values())
                await_kept(rig, promises.IN_A_LULL)
                rig.stopping.set()

    def strike(self, kinds: Sequence[Kind]) -> None:
        for first in range(0, len(kinds), ROUND):
            before = self.rig.traffic.started
            for count, kind in enumerate(kinds[first : first + ROUND]):
                # One pod for each fault, or they would strike a cluster that does nothing.
                await_work(self.rig, before + count)
                self._await_turn(kind)
                self.faults.append(fault := Fault(len(self.faults) + 1, kind, self.seconds))
                self._start(functools.partial(self._strike, fault))
            self._rest()

    def _rest(self) -> None:
        rig, loop = self.rig, self.residents[0].output
        while self._lasting():
            rig.sleep(0.1)
        await_work(rig, rig.traffic.started + 1)
        rounds = loop.total()
        lull(rig)
        rig.expect(lambda: loop.total() > rounds, "the looping resident to go on")
        self._report(f"     at {self.seconds:4.0f} s  all kept; {rig.traffic.started} pods started")

    def _lasting(self) -> list[Kind]:
        return [fault.kind for fault in self.faults if fault.seconds is None]

    def _await_turn(self, kind: Kind) -> None:
        self.rig.sleep(0.5)
        while len(self._lasting()) >= MOST_AT_ONCE or any(map(kind.clashes_with, self._lasting())):
            self.rig.sleep(0.1)

    def _strike(self, fault: Fault) -> None:
        began = time.time()
        fault.detail = fault.kind.strike(self.rig, Random(f"{self.seed}/{fault.number}"))
        if fault.kind.blinds is not None:
            spell = began - fault.kind.blinds, time.time() + _SAMPLE_SECONDS
            self.rig.witness.evidence.blind_spells.append(spell)
        fault.seconds = time.time() - began
        self._report(str(fault))

    def _repeat(self, work: Callable[[], None], pause: float, wait: bool = True) -> None:
        def loop() -> None:
            while True:
                work()
                self.rig.sleep(pause)

        self._start(loop, wait)

    def _start(self, work: Callable[[], None], wait: bool = True) -> None:
        """The first failure in any thread stops them all."""

        def guarded() -> None:
            try:
                work()
            except StoppedError:
                pass
            except Exception as error:
                # The witness may report a lost container only after the run has ended.
                if isinstance(error, BrokenPromiseError) or not self.rig.stopping.is_set():
                    self._failures.append(error)
                self.rig.stopping.set()

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        if wait:
            self._threads.append(thread)

    @contextlib.contextmanager
    def _failing_as_a_run(self) -> Iterator[None]:
        try:
            yield
        except StoppedError:
            pass
        except Exception as error:
            self._failures.append(error)
        finally:
            self.rig.stopping.set()
            for thread in self._threads:
                thread.join()
        if self._failures:
            raise FailedRunError(self.seed, self.faults, self._failures[0]) from self._failures[0]


@contextlib.contextmanager
def campaign(
    team: Team,
    seed: int,
    next_release: Sequence[str] = (),
    patience: float = PATIENCE_SECONDS,
    report: Callable[[str], None] = print,
) -> Iterator[Campaign]:
    installation = team.installation
    with (
        contextlib.closing(Witness(installation, team.namespace)) as witness,
        gate_of(installation.cluster) as gate,
        _rules_of(team),
    ):
        traffic = Traffic(team, witness, seed)
        rig = Rig(installation, witness, traffic, gate, tuple(next_release), patience)
        yield Campaign(rig, seed, report)


@contextlib.contextmanager
def _rules_of(team: Team) -> Iterator[None]:
    """The team may borrow, has urgent pods, and has a quota on some others."""
    lending = {"metadata": {"annotations": {names.LENDING: "true"}}}
    team.api.patch(f"/api/v1/namespaces/{team.namespace}", lending)
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": [shapes.COUNTED_CLASS]}
    hard = {f"requests.{names.MEMORY}": f"{shapes.TEAM_QUOTA}Mi"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpu"}}
    team.create(quota | {"spec": {"hard": hard, "scopeSelector": {"matchExpressions": [scope]}}})
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    with contextlib.ExitStack() as cleanup:
        for name, value in ((shapes.URGENT_CLASS, 100), (shapes.COUNTED_CLASS, 0)):
            made = team.api.create(kind | {"metadata": {"name": name}, "value": value})
            cleanup.callback(team.api.delete, made)
        yield
