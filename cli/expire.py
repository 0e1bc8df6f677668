"""`gpufence expire`, the chart's daily job."""

import time
from functools import partial

import click

from gpufence.agent.history.records import expire
from gpufence.cli.options import cluster_options
from gpufence.core.usage import KEEP_DAYS
from gpufence.core.usage_days import MAX_DAYS
from gpufence.kube.config import with_client
from gpufence.service.lifecycle import run_service


@click.command("expire")
@click.option("--keep-days", type=click.IntRange(1, MAX_DAYS), default=KEEP_DAYS, show_default=True)
@cluster_options
def command(keep_days: int, kubeconfig: str | None, context: str | None) -> None:
    """Remove the usage history that is older than --keep-days, in all namespaces."""

    work = partial(expire, now=int(time.time()), keep_days=keep_days)
    run_service(with_client(kubeconfig, context, work))
