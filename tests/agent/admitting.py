"""The parts of an agent that admit pods and publish GPUs, which a test takes step by step."""

import copy

from gpufence.agent.admission.admission import Admission
from gpufence.agent.admission.backend import Host, Offer
from gpufence.agent.admission.by_gpufence import GpufenceBackend
from gpufence.agent.admission.by_nvidia.backend import NvidiaBackend
from gpufence.agent.admission.grants import Granter
from gpufence.agent.admission.kubelet.allocate import allocate
from gpufence.agent.admission.publishing import Publisher
from gpufence.agent.hardware.driver import DriverRoot
from gpufence.agent.namespaces import Namespaces
from gpufence.agent.node_pods import NodePods
from gpufence.agent.quota.reconciler import Reconciler
from gpufence.agent.quota.sockets import Sockets
from gpufence.agent.quota.store import PodStore
from gpufence.core import names
from gpufence.core.grant import Way
from gpufence.core.inventory import read_inventory
from gpufence.shim.files import LIBRARY
from gpufence.shim.folder import PodFolder
from tests.agent.stand_ins import bound_pod
from tests.fake_api import FakeApi

SHARED = names.NVIDIA_SHARED_GPU


def folder_of(answer):
    return PodFolder(answer.mounts[0].on_node)


def nvidia_pod(name, memory="1Gi", count=1, resource=SHARED, **more):
    return bound_pod(name, memory, nvidia={resource: str(count)}, **more)


class AdmittingAgent:
    def __init__(self, kubelet, hardware, folder):
        self.api, self.kubelet, self.hardware, self._folder = FakeApi(), kubelet, hardware, folder
        self.api.store({"metadata": {"name": "node", "labels": {}}, "status": {}}, "nodes")
        self.api.store({"metadata": {"name": "team", "annotations": {}}}, "namespaces")
        self.node, self.namespace = self.api.nodes["node"], self.api.namespaces["team"]
        self.sockets = Sockets(hardware.processes)
        self.uuids = [device.uuid for device in hardware.devices]
        self.restart()

    def restart(self, way=Way.ENV):
        """With nothing left of the last one but its files and what it wrote to the API."""
        api, kubelet_dir, driver = self.api, self.kubelet.folder, self._folder / "driver"
        self.store = PodStore(self._folder / "state", LIBRARY)
        self.node_pods = NodePods(api, "node")
        self.reconciler = Reconciler(self.store, self.node_pods, self.sockets, api)
        host = Host(
            api,
            api,
            "node",
            kubelet_dir,
            self.hardware,
            self.node_pods,
            Namespaces(api),
            self.reconciler,
            lambda: copy.deepcopy(self.node),
        )
        granter = Granter(way, DriverRoot(driver, driver), self._folder)
        nvidia = NvidiaBackend(host, granter.extras)
        backends = nvidia, GpufenceBackend(host, granter)
        offer = Offer(host, backends)
        self.nvidia = nvidia
        self.admission = Admission(offer)
        self.publisher = Publisher(offer)

    async def admit(self, pod):
        self.api.pods[pod["metadata"]["name"]] = pod
        self.kubelet.admitting = [pod["metadata"]["name"]]
        try:
            return await allocate(self.kubelet.folder, self.admission)
        finally:
            self.kubelet.admitting = []

    async def start_on(self, pod, *ids, resource=SHARED):
        """Admit it, have NVIDIA's plugin give it those devices, and settle its quota."""
        folder = folder_of(await self.admit(pod))
        self.kubelet.given[pod["metadata"]["name"]] = {resource: list(ids)}
        await self.nvidia.complete()
        return folder

    def time_slice(self, *uuids):
        self.kubelet.healthy = {SHARED: [f"{uuid}::{n}" for uuid in uuids for n in range(4)]}

    async def round(self):
        """The GPUs that the Node then shows."""
        await self.node_pods.mirror._list()
        await self.reconciler.reconcile()
        await self.publisher.publish()
        return read_inventory(self.node)
