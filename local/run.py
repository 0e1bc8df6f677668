"""`gpufence run`: one program under a quota, and what to ask for next time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gpufence.core import names, self_sizing
from gpufence.core.advice import FIT, Method, Verdict, advise
from gpufence.core.quantity import format_quantity
from gpufence.local.attempt import Attempt, attempt, describe_refusals, largest_quota
from gpufence.local.child import signals_held
from gpufence.local.node import local_node


def run(
    command: Sequence[str], memory: int | None, simulate: str | None, tell: Callable[[str], None]
) -> int:
    """With no `memory`, nothing is refused. Returns the program's exit status."""
    with signals_held(), local_node(simulate) as node:
        method = Method(min_days=0, largest_gpu=largest_quota(node, memory))
        made = attempt(node, command, memory)
        kind = node.gpu_noun
        if not made.gpus:
            tell(f"gpufence: peak 0: the program took no memory on any {kind}.")
            return made.exit.status
        quota = f" of {format_quantity(memory)}" if memory else ""
        peaks = (
            f"{format_quantity(usage.peak)}{quota} on {kind} {device.index}"
            for device, usage in made.gpus.items()
        )
        tell(f"gpufence: peak {', '.join(peaks)}{describe_refusals(made.day) if memory else ''}.")
        for line in (_advice if memory else _profile)(made, method):
            tell(line)
        return made.exit.status


def request_lines(request: int, gpus: int) -> Iterator[str]:
    """As they go into a manifest. `request` is the total over the GPUs."""
    yield f"{names.MEMORY}: {format_quantity(request)}"
    if gpus > 1:
        yield f'{names.GPUS}: "{gpus}"'


def _advice(made: Attempt, method: Method) -> Iterator[str]:
    day = made.day
    if made.exit.was_interrupted:  # That is how a server is stopped, and no failure.
        day = replace(day, failed=0)
    advice = advise([day], day.quota, day.gpus, method, in_runs=not made.exit.was_interrupted)
    if advice.verdict is Verdict.LOWER and made.exit.was_interrupted:
        doubt = "it was interrupted, so its peak may be short of its need"
        advice = replace(advice, reason=doubt, recommended=None, to_try=advice.recommended)

    if advice.recommended is None:
        yield f"gpufence: {advice.reason}."
        if advice.to_try and advice.verdict is not Verdict.RAISE:
            again = format_quantity(advice.to_try // day.gpus)
            yield f"gpufence: try --memory {again} to see if less will do. Until then, keep this:"
            yield from request_lines(day.quota, day.gpus)
        return
    if advice.verdict is Verdict.RAISE:
        yield "gpufence: it wanted more than it got, so ask for at least this much:"
    elif advice.verdict is Verdict.KEEP:
        yield f"gpufence: {advice.reason}. Keep this:"
    else:
        yield f"gpufence: with {method.margin} % to spare, ask for:"
    yield from request_lines(advice.recommended, day.gpus)


def _profile(made: Attempt, method: Method) -> Iterator[str]:
    day = made.day
    enough = method.covering(day.gpu_peak)
    if not made.succeeded and not made.exit.was_interrupted:
        yield "gpufence: it failed, so its peak may be short of its need. There is no advice."
    elif suspicion := self_sizing.suspicion([day]):
        yield f"gpufence: {suspicion}, so it may size itself to whatever it is given."
        yield f"gpufence: try --memory {format_quantity(enough)}, or let {FIT} find out."
    else:
        so_far = "" if made.succeeded else "for what it did before it was interrupted, "
        yield f"gpufence: {so_far}with {method.margin} % to spare, ask for:"
        yield from request_lines(enough * day.gpus, day.gpus)
