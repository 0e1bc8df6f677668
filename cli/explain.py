import asyncio

import click

from gpufence.cli.options import cluster_options, namespace_option
from gpufence.core.raw import one_line
from gpufence.kube.config import with_client
from gpufence.scheduler.explain import Row, explain

_HEADINGS: Row = ("NODE", "GPU", "MODEL", "VERDICT")


@click.command()
@click.argument("pod")
@namespace_option
@cluster_options
def command(pod: str, namespace: str | None, kubeconfig: str | None, context: str | None) -> None:
    """Say why POD waits, GPU by GPU, or where it runs and what it was refused."""
    kind, _, name = pod.rpartition("/")
    if not name or kind not in ("", "pod", "pods", "po"):
        raise click.BadParameter("give a pod's name, and its namespace with -n.", param_hint="POD")

    work = with_client(kubeconfig, context, lambda it: explain(it, namespace or it.namespace, name))
    explanation = asyncio.run(work)
    table = ["", *_aligned([_HEADINGS, *explanation.rows])] if explanation.rows else []
    for line in (*explanation.lines, *table):
        click.echo(one_line(line))


def _aligned(rows: list[Row]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
