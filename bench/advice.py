"""`python -m bench.advice`: how the advice from some days would have fared on the days after."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

import click

from bench.traces import MORE_SHAPES, SELF_SIZING, SHAPES, Trace, growing
from gpufence.core.advice import Advice, Method, advise
from gpufence.core.quantity import GIB
from gpufence.core.usage_days import DAY, Day
from gpufence.report import cells
from gpufence.report.formats import render
from gpufence.report.result import Column, Result, Table

_START = 20_000 * DAY
_LARGEST_GPU = 141 * GIB
_ROUNDS, _ROUND_DAYS, _QUIET_ROUNDS = 10, 14, 5
_MOST_BROKEN, _LEAST_SAVED = 2, 20  # Percent.


@dataclass(frozen=True)
class Outcome:
    before: int
    after: int
    need: int  # The most on any held-out day.
    is_offered_a_try: bool
    settles: bool

    @property
    def is_broken(self) -> bool:
        return self.before >= self.need > self.after


Shape = Callable[[Random, int], Trace]
Row = tuple[str, Sequence[Outcome]]


def evaluate(trace: Trace, seen: int, method: Method) -> Outcome:
    advice = _advice(trace, trace.record("bench", "workload", _START, seen).days, method)
    requests = list(_followed(trace, seen, method))
    return Outcome(
        trace.quota,
        advice.recommended or trace.quota,
        max(trace.needs[seen:]),
        advice.to_try is not None,
        len(set(requests[-_QUIET_ROUNDS:])) == 1,
    )


def _advice(trace: Trace, days: Sequence[Day], method: Method) -> Advice:
    return advise(days, trace.quota, 1, method, in_runs=trace.is_job)


def _followed(trace: Trace, seen: int, method: Method) -> Iterator[int]:
    """The request after each round: the same two weeks of work, and then the patch is applied."""
    days: list[Day] = []
    for round_ in range(_ROUNDS):
        start = _START + round_ * _ROUND_DAYS * DAY
        days += trace.record("bench", "workload", start, _ROUND_DAYS).days
        trace = replace(
            trace, quota=_advice(trace, days[-seen:], method).recommended or trace.quota
        )
        yield trace.quota


def _percent(
    outcomes: Sequence[Outcome],
    part: Callable[[Outcome], float],
    whole: Callable[[Outcome], float] = lambda _: 1,
) -> float:
    return cells.percent_of(sum(map(part, outcomes)), sum(map(whole, outcomes))) or 0


_FIGURES: dict[str, Callable[[Sequence[Outcome]], float]] = {
    "LOWERED": lambda all_: _percent(all_, lambda it: it.after < it.before),
    "RAISED": lambda all_: _percent(all_, lambda it: it.after > it.before),
    "TRY": lambda all_: _percent(all_, lambda it: it.is_offered_a_try),
    "SHORT-BEFORE": lambda all_: _percent(all_, lambda it: it.need > it.before),
    "SHORT-AFTER": lambda all_: _percent(all_, lambda it: it.need > it.after),
    "MADE-SHORT": lambda all_: _percent(all_, lambda it: it.is_broken),
    "SAVED": lambda all_: _percent(all_, lambda it: it.before - it.after, lambda it: it.before),
    "AT-BEST": lambda all_: _percent(all_, lambda it: it.before - it.need, lambda it: it.before),
    "SETTLES": lambda all_: _percent(all_, lambda it: it.settles),
}


@click.command()
@click.option("--seed", default=1, show_default=True)
@click.option("--workloads", default=500, show_default=True, help="Of each shape.")
@click.option("--seen", default=30, show_default=True, help="Days that the advice is made from.")
@click.option("--held-out", default=14, show_default=True, help="Days that it is judged on.")
@click.option("--margin", default=Method().margin, show_default=True)
def main(seed: int, workloads: int, seen: int, held_out: int, margin: int) -> None:
    method = Method(margin, largest_gpu=_LARGEST_GPU)
    by_shape: dict[Shape, list[Outcome]] = {}
    for shape in (*SHAPES, *MORE_SHAPES):
        random = Random(f"{seed} {shape.__name__}")
        traces = (shape(random, seen + held_out) for _ in range(workloads))
        by_shape[shape] = [evaluate(trace, seen, method) for trace in traces]

    def of(*shapes: Shape) -> list[Outcome]:
        return [outcome for shape in shapes for outcome in by_shape[shape]]

    rows: list[Row] = [(shape.__name__.replace("_", " "), of(shape)) for shape in by_shape]
    rows += [(f"the first {len(SHAPES)}", of(*SHAPES)), ("all", of(*by_shape))]
    columns: list[Column[Row]] = [Column("shape", "SHAPE", lambda row: row[0])]
    columns += map(_column, _FIGURES)
    click.echo(
        f"Synthetic traces, seed {seed}: {workloads} workloads of each shape. Advice from {seen} "
        f"days with a margin of {margin} %, judged on the next {held_out}.\n"
    )
    click.echo(render(Result("Evaluation", Table.of(columns, rows)), "table"))
    click.echo(
        "TRY: offered a request to try. Only the patch is applied here.\n"
        "SHORT: workloads whose request was too small on at least one held-out day.\n"
        "MADE-SHORT: those that the advice made too small, whose own request would have done.\n"
        "SAVED: of the memory asked for. AT-BEST: the same, knowing the future.\n"
        f"SETTLES: followed {_ROUNDS} times over, the last {_QUIET_ROUNDS} requests were the same."
    )
    targets = {
        f"at most {_MOST_BROKEN} % made short": (
            _FIGURES["MADE-SHORT"](of(*by_shape)) <= _MOST_BROKEN
        ),
        "none that sizes itself made short": not any(it.is_broken for it in of(*SELF_SIZING)),
        f"at least {_LEAST_SAVED} % saved on the first {len(SHAPES)} shapes": (
            _FIGURES["SAVED"](of(*SHAPES)) >= _LEAST_SAVED
        ),
        "all settle that do not grow": all(it.settles for it in of(*by_shape.keys() - {growing})),
    }
    if missed := [target for target, is_met in targets.items() if not is_met]:
        raise click.ClickException(f"missed: {'; '.join(missed)}")


def _column(heading: str) -> Column[Row]:
    return Column(heading, heading, lambda row: _FIGURES[heading](row[1]), "{:.1f}%".format)


if __name__ == "__main__":
    main()
