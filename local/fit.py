"""`gpufence run --fit`: runs a program several times to find the least quota that it needs.

A caching allocator keeps whatever it is allowed to, so only a refusal shows what it can do without.
"""

import os
import stat
from collections.abc import Callable, Iterator, Sequence

from gpufence.core import self_sizing
from gpufence.core.advice import Method
from gpufence.core.least_quota import TOLERANCE_PERCENT, Search
from gpufence.core.quantity import MIB, format_quantity
from gpufence.local.attempt import Attempt, attempt, describe_refusals, largest_quota
from gpufence.local.child import signals_held
from gpufence.local.node import local_node
from gpufence.local.run import request_lines

_STDIN, _STDOUT, _STDERR = range(3)


def fit(
    command: Sequence[str], memory: int | None, simulate: str | None, tell: Callable[[str], None]
) -> int:
    """`memory` is the first quota to try. Returns 0 if one fits, and else the last run's status."""
    with signals_held(), local_node(simulate) as node:
        largest = largest_quota(node, memory) // MIB * MIB
        # No context fits in less than its estimate, so that need not be tried.
        search = Search(max(0, min(node.context_estimates.values()) - MIB), largest)
        kind = node.gpu_noun
        start, attempts = _start_of_input(), list[Attempt]()
        quota: int | None = memory or largest
        while quota:
            if start is not None:
                os.lseek(_STDIN, start, os.SEEK_SET)
            # Once the program has been seen to work, more of its output would bury the progress.
            silenced = (_STDOUT, _STDERR) if search.enough else ()
            made = attempt(node, command, quota, silenced + ((_STDIN,) if start is None else ()))
            attempts.append(made)
            tell(f"gpufence: run {len(attempts)} {_outcome(made)}.")
            if made.exit.was_interrupted:
                return made.exit.status or 1
            if made.succeeded and not made.gpus and not search.enough:
                tell(f"gpufence: the program took no memory on any {kind}, so it needs no quota.")
                return 0
            # A program that turns to the CPU when the GPU looks small has not fitted.
            search.record(quota, made.succeeded and bool(made.gpus), made.day.gpu_peak)
            quota = search.next_quota()
        if not search.enough:
            tell(f"gpufence: it fails at any size: {_why_it_fails(attempts[-1], kind)}")
            return attempts[-1].exit.status
        tell(
            f"gpufence: the least quota under which it succeeds on a {kind} is "
            f"{format_quantity(search.enough)}, to within {TOLERANCE_PERCENT} %."
        )
        for line in _advice(attempts, Method(largest_gpu=largest)):
            tell(line)
        return 0


def _start_of_input() -> int | None:
    """None unless it is a file. Every run must get the same input, and a pipe gives it once."""
    is_file = stat.S_ISREG(os.fstat(_STDIN).st_mode)
    return os.lseek(_STDIN, 0, os.SEEK_CUR) if is_file else None


def _outcome(made: Attempt) -> str:
    end = "succeeded" if made.succeeded else f"failed with status {made.exit.status}"
    return (
        f"under {format_quantity(made.quota)} "
        f"{'was interrupted' if made.exit.was_interrupted else end}: "
        f"peak {format_quantity(made.day.gpu_peak)}{describe_refusals(made.day)}"
    )


def _why_it_fails(last: Attempt, kind: str) -> str:
    whole = f"all {format_quantity(last.quota)} of the largest {kind}"
    if last.day.refusals:
        return f"it was refused memory with {whole}. Use a larger GPU, or make it need less."
    return f"it was refused nothing with {whole}. See its own output for the cause."


def _advice(attempts: Sequence[Attempt], method: Method) -> Iterator[str]:
    successes = [made for made in attempts if made.succeeded and made.gpus]
    unharmed = [made for made in successes if not made.day.refusals]
    if trials := self_sizing.proof([made.day for made in successes]):
        yield (
            f"gpufence: but {self_sizing.describe(*trials)}. With less it may do less, or run "
            "slowly, so choose its request from its own settings."
        )
    elif not unharmed:
        yield (
            "gpufence: but it was refused memory in every run, and went on without it. "
            "It may take all that it can get, so choose its request from its own settings."
        )
    else:
        least = min(unharmed, key=lambda made: made.quota)
        if least is not successes[-1]:
            yield (
                f"gpufence: but below {format_quantity(least.quota)} it was refused memory and "
                "went on without it, so it may have skipped work."
            )
        yield f"gpufence: with {method.margin} % to spare, ask for:"
        yield from request_lines(method.covering(least.quota) * least.day.gpus, least.day.gpus)
