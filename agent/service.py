"""Puts the agent's parts together."""

from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from prometheus_client import REGISTRY

from gpufence.agent.admission.admissions import Admissions
from gpufence.agent.admission.allocator import Allocator
from gpufence.agent.admission.grants import Granter
from gpufence.agent.admission.offer import Offer
from gpufence.agent.admission.ownership import Ownership
from gpufence.agent.admission.pending import PendingQuotas
from gpufence.agent.admission.plugin import DevicePlugin
from gpufence.agent.admission.upkeep import Upkeep
from gpufence.agent.hardware.gpus import Hardware
from gpufence.agent.node_pods import NodePods
from gpufence.agent.quota import driver_limit
from gpufence.agent.quota.enforcement import no_driver_limit
from gpufence.agent.quota.sockets import Sockets
from gpufence.agent.quota.store import PodStore
from gpufence.agent.quota.watchdog import Rules
from gpufence.agent.usage.metrics import UsageMetrics
from gpufence.agent.usage.observer import Observer, Pace
from gpufence.kube.cache import Cache
from gpufence.kube.client import Client
from gpufence.kube.events import Events
from gpufence.kube.resources import NODES
from gpufence.service.http import serve
from gpufence.service.lifecycle import run_together
from gpufence.service.probes import probe_app
from gpufence.shim.files import LIBRARY


@dataclass(frozen=True)
class Settings:
    node: str
    kubelet_dir: Path
    state_dir: Path
    headroom: int
    granter: Granter
    rules: Rules
    pace: Pace
    probe_port: int
    driver_limit: bool = False


async def run_agent(client: Client, settings: Settings) -> None:
    node, granter = settings.node, settings.granter
    events = Events(client, "gpufence-agent", node)
    store = PodStore(settings.state_dir, LIBRARY)
    hardware = Hardware(granter.driver, settings.state_dir, settings.headroom)
    node_pods, sockets = NodePods(client, node), Sockets(hardware.processes)
    nodes = Cache(client, NODES, fields=f"metadata.name={node}")

    def warn_of_no_limit(message: str) -> None:
        about = nodes.get(node) or {"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}}
        events.post(about, driver_limit.REASON, message, warning=True)

    limits = driver_limit.DriverLimits(hardware, store, warn_of_no_limit)
    observer = Observer(
        client,
        node,
        events,
        hardware=hardware,
        node_pods=node_pods,
        store=store,
        sockets=sockets,
        spool=settings.state_dir / "history.json",
        rules=settings.rules,
        pace=settings.pace,
        hold_on=limits.hold_on if settings.driver_limit else no_driver_limit,
    )
    REGISTRY.register(UsageMetrics(node, observer, hardware, node_pods))
    offer = Offer(hardware, Ownership(settings.kubelet_dir), granter.way, lambda: nodes.get(node))
    admissions = Admissions(
        client, node, settings.kubelet_dir, store, settings.rules.audit, observer.welcome
    )
    pending = PendingQuotas(admissions, hardware, events)
    allocator = Allocator(admissions, offer, granter, pending.wake)
    plugin = DevicePlugin(settings.kubelet_dir, allocator.allocate)
    upkeep = Upkeep(allocator, node_pods, events)
    probes = probe_app("agent", lambda: plugin.registered.is_set() and upkeep.offering)
    async with serve(probes, None, settings.probe_port), aclosing(sockets):
        await run_together(
            plugin.run(),
            hardware.run(upkeep.report_fault),
            upkeep.run(nodes.synced, plugin.registered),
            pending.run(),
            nodes.run(),
            node_pods.cache.run(),
            observer.run(),
            events.run(),
            *([limits.run()] if settings.driver_limit else []),
        )
