"""`make test-faults`."""

import secrets
import signal

import click

from tests.cluster.harness import ClusterError, images
from tests.cluster.harness.installation import Installation, installed
from tests.cluster.harness.team import Team
from tests.faults.campaign import PATIENCE_SECONDS, FailedRunError, campaign
from tests.faults.guards import GUARDS
from tests.faults.plan import KINDS, Kind, plan
from tests.faults.promises import AT_THE_END
from tests.faults.summary import summary

# Its library is another file, so an upgrade leaves running pods with one that the agent lacks.
NEXT_RELEASE = "open('shim/lib/libgpufence-turns.so', 'ab').write(b'the next release')\n"
BACKENDS = "device-plugin", "dra"
LOGS = images.ROOT / "build/faults"


@click.command(context_settings={"show_default": True})
@click.option("--seed", type=int, help="Fixes the faults and the pods.  [default: a new one]")
@click.option("--faults", type=click.IntRange(1), default=200, help="How many strike.")
@click.option(
    "--kind", "kinds", type=click.Choice(KINDS), multiple=True, help="Only these. May be repeated."
)
@click.option("--backend", type=click.Choice(BACKENDS), default=BACKENDS[0], help="The chart's.")
@click.option(
    "--without",
    type=click.Choice(GUARDS),
    help="Build gpufence with this guard taken out. The run should then fail.",
)
@click.option(
    "--patience",
    type=click.IntRange(1),
    default=PATIENCE_SECONDS,
    help="Seconds to wait for anything that has to happen.",
)
def main(
    seed: int | None,
    faults: int,
    kinds: tuple[str, ...],
    backend: str,
    without: str | None,
    patience: int,
) -> None:
    """Strike a real cluster with faults, and check gpufence's promises all along."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    seed = secrets.randbelow(10**6) if seed is None else seed
    guard = GUARDS[without] if without else None
    possible = [it.name for it in KINDS.values() if backend != "dra" or not it.needs_our_scheduler]
    order = plan(seed, faults, kinds or (guard.kinds if guard else possible))
    change = guard.removal if guard else ""
    values = {
        "backend": backend,
        "history": {"writeSeconds": 6},
        "computeShares": {"enabled": True},
    }
    click.echo(f"Seed {seed}. Building and starting; the first time takes a few minutes.")
    try:
        with installed(small_disk=True, two_nodes=True, change=change, **values) as installation:
            if {KINDS["upgrade"], KINDS["roll-back"]} & set(order):
                archive = images.gpufence("next", change + NEXT_RELEASE)
                for node in installation.nodes:
                    node.load_image(archive)
            _run(installation, seed, order, patience)
    except (ClusterError, FailedRunError) as error:
        raise click.ClickException(str(error)) from None


def _run(installation: Installation, seed: int, order: list[Kind], patience: int) -> None:
    team = Team(installation, installation.namespace("faults"))
    with campaign(team, seed, ["image.tag=next"], patience, click.echo) as run:
        try:
            with run.under_way():
                run.strike(order)
                run.rig.witness.judge(AT_THE_END)
        finally:
            LOGS.mkdir(parents=True, exist_ok=True)
            lines = (f"{line.pod} {line.text}\n" for line in run.rig.witness.service_lines)
            (log := LOGS / f"{seed}.log").write_text("".join(lines))
            click.echo(f"The services' logs are in {log}.")
        click.echo("\n".join(summary(run)))


main()
