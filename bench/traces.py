"""Synthetic workloads, from a seed. They are guesses at how programs behave, not recordings."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

from gpufence.core.containers import Role
from gpufence.core.evidence import NO_EVIDENCE, Evidence
from gpufence.core.quantity import GIB, MIB
from gpufence.core.usage import GpuUsage
from gpufence.core.usage_days import DAY
from gpufence.core.usage_samples import (
    AskingContainer,
    GpuSample,
    Interval,
    PodSample,
    Template,
    Workload,
)

CONTEXT = 400 * MIB

_REQUESTS = [size * GIB for size in (2, 4, 6, 8, 12, 16, 24, 32, 40, 48, 64, 80)]
_SERVICE, _JOB = ("apps/v1", "Deployment"), ("batch/v1", "CronJob")


class Outcome(NamedTuple):
    """What the library would see of one day."""

    peak: int
    refused: int = 0  # The size of an unmet refusal.
    failed: bool = False
    evidence: Evidence = NO_EVIDENCE


def as_needed(need: int, quota: int) -> Outcome:
    """When it fails, that is before it has shown all that it needs."""
    return Outcome(min(need, quota), max(0, need - quota) // 2, need > quota)


@dataclass(frozen=True)
class Trace:
    owner: tuple[str, str]
    quota: int  # What its author asked for.
    needs: Sequence[int]  # On each day, the least quota under which it would have worked.
    load: float = 0.95  # Mean use over peak.
    behaviour: Callable[[int, int], Outcome] = as_needed  # Of a day's need, and the quota.

    @property
    def is_job(self) -> bool:
        return self.owner == _JOB

    def record(self, namespace: str, name: str, start: int, days: int) -> GpuUsage:
        """Its first days, as the agent would have written them. Each day has a pod of its own."""
        asking = (AskingContainer("main", Role.APP, self.quota),)
        intervals = []
        for day, need in enumerate(self.needs[:days]):
            begin = start + day * DAY
            peak, refused, failed, seen = self.behaviour(need, self.quota)
            used = max(CONTEXT, int(peak * self.load))
            pod = PodSample(
                f"{day}",
                f"{name}-{day}",
                begin + (7200 if self.is_job else DAY - 1),
                (GpuSample("GPU-0", 0, self.quota, used, peak, CONTEXT, CONTEXT, 30),),
                "library",
                int(refused > 0),
                refused,
                finished=True,
                failed=failed and self.is_job,
                evidence=replace(
                    seen,
                    observed=1,
                    succeeded=int(self.is_job and not failed),
                    restarts=int(failed and not self.is_job),
                    largest_possible=refused,
                ),
            )
            template = Template(begin, self.quota, 1, asking, {"team": namespace})
            intervals.append(Interval.of(template, begin, pod))
        return GpuUsage(namespace, Workload(*self.owner, name), "node").folded(intervals)


def _trace(
    random: Random, factors: Sequence[float], load: float, owner: tuple[str, str] = _SERVICE
) -> Trace:
    """Its author guessed from a typical day: mostly too high, and now and then too low."""
    size = math.exp(random.uniform(math.log(GIB), math.log(24 * GIB)))
    guess = (size + CONTEXT) * random.lognormvariate(0.6, 0.45)
    quota = next((each for each in _REQUESTS if each >= guess), _REQUESTS[-1])
    return Trace(owner, quota, [CONTEXT + int(size * each) // MIB * MIB for each in factors], load)


def steady(random: Random, days: int) -> Trace:
    return _trace(random, [random.gauss(1, 0.015) for _ in range(days)], 0.95)


def weekly(random: Random, days: int) -> Trace:
    busiest, swing = random.randrange(7), random.uniform(0.2, 0.6)
    factors = [random.gauss(1 + swing * (day % 7 == busiest), 0.04) for day in range(days)]
    return _trace(random, factors, 0.6)


def growing(random: Random, days: int) -> Trace:
    rate = random.uniform(0.002, 0.015)
    return _trace(random, [random.gauss((1 + rate) ** day, 0.02) for day in range(days)], 0.85)


def spiky(random: Random, days: int) -> Trace:
    """A heavy tail, which no amount of history bounds."""
    return _trace(random, [random.paretovariate(7) for _ in range(days)], 0.55)


def changing(random: Random, days: int) -> Trace:
    """A new model is rolled out on some day, with no warning."""
    when, step = random.randrange(days), random.uniform(0.7, 1.5)
    factors = [random.gauss(step if day >= when else 1, 0.015) for day in range(days)]
    return _trace(random, factors, 0.95)


def batch(random: Random, days: int) -> Trace:
    return _trace(random, [random.lognormvariate(0, 0.12) for _ in range(days)], 0.7, _JOB)


def caching(random: Random, days: int) -> Trace:
    """Like PyTorch, it keeps up to three times its need, and drops that when it is refused."""
    trace, hoard = steady(random, days), random.uniform(1.2, 3)

    def behaviour(need: int, quota: int) -> Outcome:
        wish = CONTEXT + int((need - CONTEXT) * hoard) // MIB * MIB
        if need > quota or wish <= quota:
            return as_needed(need if need > quota else wish, quota)
        return Outcome(quota - (quota - need) // 20 // MIB * MIB, evidence=Evidence(recovered=40))

    return replace(trace, behaviour=behaviour)


def reads_free_memory(random: Random, days: int) -> Trace:
    """A steady program that logs its free memory as it starts, and pays no heed to it."""

    def behaviour(need: int, quota: int) -> Outcome:
        outcome = as_needed(need, quota)
        return outcome._replace(evidence=Evidence(after_look=outcome.peak - CONTEXT))

    return replace(steady(random, days), behaviour=behaviour)


def _self_sizing(
    random: Random, days: int, taken: Callable[[int], float], *, reads_free: bool = True
) -> Trace:
    """It works only while what it takes of the total covers its need, which nobody can see."""
    first_quota, extra = random.choice(_REQUESTS[2:]), random.uniform(0, 100 * MIB)

    def behaviour(need: int, quota: int) -> Outcome:
        size = min(max(0, int(taken(quota - CONTEXT) + extra)), quota - CONTEXT) // MIB * MIB
        seen = Evidence(after_look=size) if reads_free else Evidence(in_one_go=size)
        return Outcome(CONTEXT + size, evidence=seen)

    needs = [int(first_quota * random.uniform(0.5, 1))] * days
    return Trace(_SERVICE, first_quota, needs, 0.98, behaviour)


def default_share(random: Random, days: int) -> Trace:
    """As JAX, vLLM and TensorFlow do."""
    fraction, reserve = random.choice([(0.75, 0), (0.9, 0), (0.92, 0), (1, 1536 * MIB)])
    return _self_sizing(random, days, lambda total: total * fraction - reserve)


def chosen_share(random: Random, days: int) -> Trace:
    fraction = random.randrange(30, 90, 5) / 100
    return _self_sizing(random, days, lambda total: total * fraction)


def share_of_total(random: Random, days: int) -> Trace:
    """It never reads the free memory, and takes its share as one pool."""
    fraction = random.uniform(0.2, 0.95)
    return _self_sizing(random, days, lambda total: total * fraction, reads_free=False)


def all_but_a_reserve(random: Random, days: int) -> Trace:
    """Like llama.cpp: as much of its model as leaves 1Gi free. The rest runs on the CPU."""
    model = random.uniform(2 * GIB, 40 * GIB)
    trace = _self_sizing(random, days, lambda total: min(model, total - GIB))
    return replace(trace, needs=[min(trace.quota, CONTEXT + int(model) + GIB)] * days)


def until_refused(random: Random, days: int) -> Trace:
    """It asks for ever smaller blocks until it has filled its quota."""
    trace = _self_sizing(random, days, lambda total: total)
    return replace(trace, behaviour=lambda need, quota: Outcome(quota, quota // 2))


SHAPES = (steady, weekly, growing, spiky, changing, batch, default_share, chosen_share)
MORE_SHAPES = (caching, reads_free_memory, share_of_total, all_but_a_reserve, until_refused)
SELF_SIZING = (default_share, chosen_share, share_of_total, all_but_a_reserve, until_refused)
