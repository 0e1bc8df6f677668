"""`make bench`: the bare simulator beside the library, in one run."""

import shutil
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.table import Table

from bench.library.rig import Rig, simulated_node
from gpufence.core.quantity import MIB

Measure = Callable[[Rig], float]
SIZES = (4096, 4 * MIB)
LIVE = (1, 10, 100, 1000, 10_000, 100_000)


@dataclass(frozen=True)
class Case:
    """A row, with the best and the worst of its variants. The worst must meet the budget."""

    name: str
    variants: Sequence[Measure]
    budget: float | None = None
    rounds: int = 0  # If it is timed, and so a ratio to the bare figure. Otherwise, what is added.

    def figures(self, rig: Rig, bare: Rig) -> list[float]:
        if not self.rounds:
            return [round(measure(rig) - measure(bare)) for measure in self.variants]
        return [
            round(statistics.median(measure(rig) / measure(bare) for _ in range(self.rounds)), 2)
            for measure in self.variants
        ]

    def shown(self, figure: float | None) -> str:
        if figure is None:
            return ""
        return f"x{figure:.2f}" if self.rounds else f"{figure:+,.0f}"


def _counted(*arguments: object, neighbours: int = 0) -> Measure:
    return lambda rig: rig.per_round(*arguments, neighbours=neighbours)


_PAIRS = [
    *(_counted("pair", size, live) for size in SIZES for live in LIVE),
    *(_counted("churn", size, live) for size in SIZES for live in LIVE if size * live < 2**33),
]
CASES = (
    Case("Allocate and free, 1 to 100,000 live", _PAIRS, 200),
    Case("  8 processes", [_counted("pair", size, 1, neighbours=7) for size in SIZES], 250),
    Case("  2 contexts", [_counted("pair", size, 1, "second-context") for size in SIZES], 400),
    Case("  at the brim", [_counted("pair", size, 0, "at-the-brim") for size in SIZES], 1000),
    Case("Async allocate and free", [_counted("async", 4 * MIB, n) for n in (0, 10_000)], 400),
    Case("  at the brim", [_counted("async", 4 * MIB, n, "at-the-brim") for n in (0, 1000)]),
    Case("Stream synchronisation", [_counted("sync"), _counted("sync-with-pool")], 30),
    Case("Graph launch, after the first", [_counted("graph"), _counted("allocating-graph")], 30),
    Case("Looking up a kernel again", [_counted("kernel"), _counted("function", "kernel")], 100),
    Case("  by a name of 200 characters", [_counted("function", "k" * 200)]),
    Case("Kernel launch", [_counted("launch")], 0),
    Case("An unrelated dlsym", [_counted("dlsym")], 60),
    Case("The life of /bin/true", [Rig.per_start], 100_000),
    Case("Filling 16Gi in steps of 2Mi", [Rig.seconds_to_fill], 1.5, rounds=9),
    Case(
        "Creating and destroying arrays",
        [partial(Rig.seconds_for, job="arrays", size=size) for size in (MIB // 4, 16 * MIB)],
        1.5,
        rounds=9,
    ),
    Case("Near the quota, answers of 0.8 s", [Rig.seconds_with_slow_agent], 1.33, rounds=1),
    Case(
        "8 contexts of 100 ms at once",
        [lambda rig: rig.seconds_to_create_contexts(8, 0.1)],
        1.1,
        rounds=9,
    ),
)


@click.command()
@click.option(
    "--peer",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="Another preloaded library to measure. Give it a quota of 16Gi by its own variables.",
)
def main(peer: Path | None) -> None:
    """Measures what the library adds to each call, and fails if any is over its budget."""
    if not shutil.which("valgrind"):
        raise click.ClickException("valgrind counts the instructions. Install it.")
    table = Table("On the simulator: instructions, or time", box=box.SIMPLE)
    for heading in ("best", "worst", "budget", *(["peer's best", "worst"] if peer else [])):
        table.add_column(heading, justify="right")

    over = []
    for case in CASES:
        # A new machine each time: a delay, once set, makes every call of the simulator dearer.
        with simulated_node() as node:
            bare, ours = Rig(node, None), _enforcing(Rig(node, node.library), "gpufence")
            figures = case.figures(ours, bare)
            if case.budget is not None and max(figures) > case.budget:
                over.append(case.name.strip())
            row = [case.name, *map(case.shown, (min(figures), max(figures), case.budget))]
            if peer:
                row += _of_peer(case, _enforcing(Rig(node, peer), peer.name), bare)
            table.add_row(*row)
    Console().print(table)
    if over:
        sys.exit(f"over budget: {', '.join(over)}")


def _enforcing(rig: Rig, name: str) -> Rig:
    if not rig.enforces_quota():
        raise click.ClickException(
            f"{name} does not hold a program to 16Gi, so its speed would mean nothing. "
            "Set its quota."
        )
    return rig


def _of_peer(case: Case, rig: Rig, bare: Rig) -> list[str]:
    try:
        figures = case.figures(rig, bare)
    except ChildProcessError:
        return ["failed", ""]
    return [case.shown(min(figures)), case.shown(max(figures))]


main()
