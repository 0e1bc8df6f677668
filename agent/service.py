"""Puts the agent's parts together. It is the one place on the node that knows every back end."""

from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from prometheus_client import REGISTRY

from gpufence.agent.admission.admission import Admission
from gpufence.agent.admission.backend import Host, Offer
from gpufence.agent.admission.by_dra.backend import DraBackend
from gpufence.agent.admission.by_dra.plugin import DraPlugin
from gpufence.agent.admission.by_gpufence import GpufenceBackend
from gpufence.agent.admission.by_nvidia.backend import NvidiaBackend
from gpufence.agent.admission.grants import Granter
from gpufence.agent.admission.kubelet.allocate import allocate, as_response
from gpufence.agent.admission.kubelet.device_plugin_pb2 import ContainerAllocateResponse
from gpufence.agent.admission.kubelet.plugin import DevicePlugin
from gpufence.agent.admission.kubelet.standby import serve_standby
from gpufence.agent.admission.publishing import Publisher
from gpufence.agent.hardware.gpus import Hardware
from gpufence.agent.namespaces import Namespaces
from gpufence.agent.node_pods import NodePods
from gpufence.agent.quota.driver_limit import DriverLimits
from gpufence.agent.quota.enforcement import no_driver_limit
from gpufence.agent.quota.lending import Lender
from gpufence.agent.quota.recall import Recaller
from gpufence.agent.quota.reconciler import Reconciler
from gpufence.agent.quota.sockets import Sockets
from gpufence.agent.quota.store import PodStore
from gpufence.agent.quota.turns import Turns
from gpufence.agent.quota.watchdog import Rules
from gpufence.agent.usage.metrics import UsageMetrics
from gpufence.agent.usage.observer import Observer, Pace
from gpufence.core import names, reasons
from gpufence.core.grant import KubeletProtocol
from gpufence.kube.client import Client
from gpufence.kube.events import Events
from gpufence.kube.mirror import Mirror
from gpufence.kube.resources import NODES, Object
from gpufence.service.http import serve
from gpufence.service.lifecycle import run_together
from gpufence.service.probes import probe_app
from gpufence.shim.files import LIBRARY, LIBRARY_WITH_TURNS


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
    compute_shares: bool = False
    backend: KubeletProtocol = KubeletProtocol.DEVICE_PLUGIN


async def run_agent(client: Client, settings: Settings) -> None:
    node, granter, kubelet_dir = settings.node, settings.granter, settings.kubelet_dir
    events = Events(client, names.AGENT, node)
    hardware = Hardware(granter.driver, settings.state_dir, settings.headroom)
    node_pods, sockets = NodePods(client, node), Sockets(hardware.processes)
    nodes = Mirror(client, NODES, fields=f"metadata.name={node}", read=dict)
    turns = Turns() if settings.compute_shares else None
    store = PodStore(settings.state_dir, LIBRARY_WITH_TURNS if turns else LIBRARY)
    reconciler = Reconciler(store, node_pods, sockets, events, turns)
    if turns:
        sockets.answerers["turns"] = turns.page

    def our_node() -> Object | None:
        return next(iter(nodes.records()), None)

    def warn_of_no_limit(message: str) -> None:
        about = our_node() or {"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}}
        events.post(about, reasons.NO_DRIVER_LIMIT, message)

    limits = DriverLimits(hardware, reconciler, warn_of_no_limit)
    namespaces = Namespaces(client)
    lender = Lender(hardware, node_pods, namespaces, reconciler, settings.rules)
    recaller = Recaller(client, events, hardware, node_pods, reconciler, lender, settings.rules)
    sockets.answerers.update(recaller.answerers)
    observer = Observer(
        client,
        node,
        events,
        hardware=hardware,
        node_pods=node_pods,
        reconciler=reconciler,
        recaller=recaller,
        sockets=sockets,
        spool=settings.state_dir / "history.json",
        rules=settings.rules,
        pace=settings.pace,
        hold_on=limits.hold_on if settings.driver_limit else no_driver_limit,
    )
    REGISTRY.register(UsageMetrics(node, observer, hardware, node_pods))

    audit = settings.rules.audit
    host = Host(
        client,
        events,
        node,
        kubelet_dir,
        hardware,
        node_pods,
        namespaces,
        reconciler,
        our_node,
        audit,
    )
    uses_dra, ours = settings.backend is KubeletProtocol.DRA, GpufenceBackend(host, granter)
    backends = NvidiaBackend(host, granter.extras), DraBackend(host, ours) if uses_dra else ours
    offer = Offer(host, backends)
    admission = Admission(offer)

    async def answer() -> ContainerAllocateResponse:
        return as_response(await allocate(kubelet_dir, admission))

    plugin: DraPlugin | DevicePlugin = (
        DraPlugin(host, admission, granter.cdi_dir)
        if uses_dra
        else DevicePlugin(kubelet_dir, answer)
    )
    publisher = Publisher(offer)

    probes = probe_app("agent", lambda: plugin.registered.is_set() and publisher.offering)
    mirrors = nodes, node_pods.mirror
    parts = (plugin, reconciler, recaller, admission, *backends, *mirrors, observer, events)
    async with serve(probes, None, settings.probe_port), aclosing(sockets):
        await run_together(
            *(part.run() for part in parts),
            *([] if uses_dra else [serve_standby(kubelet_dir, answer)]),
            hardware.run(publisher.report_fault),
            publisher.run(nodes.synced, plugin.registered),
            *([limits.run()] if settings.driver_limit else []),
        )
