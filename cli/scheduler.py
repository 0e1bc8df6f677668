from functools import partial
from pathlib import Path

import click

from gpufence.cli.options import PORT, cluster_options, service_options
from gpufence.kube.config import with_client
from gpufence.scheduler.extender import run_extender
from gpufence.scheduler.key import make_key
from gpufence.service.lifecycle import run_service


@click.command()
@click.option(
    "--port",
    type=PORT,
    default=8888,
    show_default=True,
    metavar="PORT",
    help="Port of the extender's verbs, on 127.0.0.1 only.",
)
@click.option(
    "--key",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Serve the verbs only to callers that hold this key too.  [required]",
)
@click.option(
    "--make-key",
    "new_key",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a key there, unless there is one, and exit.",
)
@click.option(
    "--lease",
    default="gpufence-scheduler",
    show_default=True,
    metavar="NAME",
    help="Lease of the kube-scheduler in this pod.",
)
@click.option(
    "-n", "--namespace", metavar="NAME", help="That Lease's namespace.  [default: the pod's]"
)
@service_options
@cluster_options
def command(
    port: int,
    key: Path | None,
    new_key: Path | None,
    lease: str,
    namespace: str | None,
    probe_port: int,
    log_level: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Serve the kube-scheduler extender that picks each pod's GPUs."""
    if new_key:
        make_key(new_key)
        return
    if not key:
        raise click.UsageError("Missing option '--key'. Make a key with --make-key.")

    work = partial(run_extender, lease, namespace, port, probe_port, key)
    run_service(with_client(kubeconfig, context, work), log_level)
