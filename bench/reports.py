"""`python -m bench.reports`: how `gpufence report` grows from 1,000 to 10,000 workloads.

It times the command's own CPU, from the bytes of the API's answers to the finished text.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Sequence
from random import Random
from typing import Any, cast

import click
import orjson

from bench.traces import SHAPES
from gpufence.core.usage_days import DAY, date_of
from gpufence.core.usage_format import PLURAL, encode_usage
from gpufence.kube.client import Client
from gpufence.kube.config import connect
from gpufence.kube.resources import USAGES, Object
from gpufence.kube.transport import Query, Transport
from gpufence.report.formats import render
from gpufence.report.period import Period
from gpufence.report.selector import Selector
from gpufence.report.source import Source
from gpufence.report.tally import Grouping
from gpufence.report.usage import usage_report
from tests.cluster import harness
from tests.report.definition import install_definition

GROWTH = 10
DAYS = 30
NAMESPACES = 50
ROUNDS = 3

_NOW = 20_000 * DAY
_Connect = Callable[[], contextlib.AbstractAsyncContextManager[Client]]


def records(first: int, end: int) -> Iterator[Object]:
    random = Random(1)
    traces = [shape(random, DAYS) for shape in SHAPES for _ in range(10)]
    models = [encode_usage(each.record("team", "name", _NOW - DAYS * DAY, DAYS)) for each in traces]
    for number in range(first, end):
        model, name = models[number % len(models)], f"workload-{number}"
        metadata = {"namespace": f"team-{number % NAMESPACES}", "name": name}
        yield model | {"metadata": metadata, "workload": model["workload"] | {"name": name}}


class Recording:
    """Stands in for the API server, with its answers ready as bytes."""

    def __init__(self, items: list[Object]) -> None:
        self._items = [orjson.dumps(item) for item in items]

    async def call(self, method: str, path: str, query: Query) -> Any:
        items = self._items if path.endswith(PLURAL) else []
        start = int(query.get("continue") or 0)
        end = start + int(query["limit"] or 0)
        page = orjson.loads(b"[%s]" % b",".join(items[start:end]))
        return {"items": page, "metadata": {"continue": str(end) if end < len(items) else ""}}

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Client]:
        yield Client(cast(Transport, self), "default")


def in_process(sizes: Sequence[int]) -> Generator[_Connect, None, None]:
    for size in sizes:
        yield Recording(list(records(0, size))).connect


def on_an_api_server(sizes: Sequence[int]) -> Generator[_Connect, None, None]:
    async def create(items: Iterator[Object]) -> None:
        async with connect(cluster.kubeconfig) as client:

            async def work() -> None:
                for item in items:
                    await client.create(USAGES, item)

            await asyncio.gather(*(work() for _ in range(8)))

    with harness.control_plane(programs=()) as cluster:
        install_definition(cluster)
        for number in range(NAMESPACES):
            cluster.namespace(f"team-{number}")
        for first, end in zip((0, *sizes), sizes, strict=False):
            asyncio.run(create(records(first, end)))
            yield lambda: connect(cluster.kubeconfig)


async def measure(connection: _Connect, size: int) -> tuple[float, float]:
    """Seconds of CPU, and of waiting."""
    period = Period(date_of(_NOW - DAYS * DAY), date_of(_NOW), _NOW)
    async with connection() as client:
        cpu, wall = time.process_time(), time.perf_counter()
        source = Source(client, None, True, click.echo)
        result = await usage_report(source, period, Selector(), Grouping("workload"))
        render(result, "table")
        if len(result.items.rows) != size:
            raise click.ClickException(f"the report has {len(result.items.rows)} of {size} rows")
        return time.process_time() - cpu, time.perf_counter() - wall


@click.command()
@click.option("--cluster", is_flag=True, help="Read from a real API server. Needs root.")
@click.option("--workloads", default=1_000, show_default=True, help="In the smaller run.")
def main(cluster: bool, workloads: int) -> None:
    where = "from a real API server" if cluster else "in process"
    click.echo(f"report -A over {DAYS} days of synthetic records, {where}; best of {ROUNDS}")
    sizes, times = (workloads, workloads * GROWTH), []
    with contextlib.closing((on_an_api_server if cluster else in_process)(sizes)) as connections:
        for size, connection in zip(sizes, connections, strict=True):
            cpu, wall = min(asyncio.run(measure(connection, size)) for _ in range(ROUNDS))
            click.echo(f"{size:>7,} workloads: {cpu:.2f} s of CPU, {wall:.2f} s in all")
            times.append(cpu)
    click.echo(f"{GROWTH} times the workloads: {times[1] / times[0]:.1f} times the CPU")


if __name__ == "__main__":
    main()
