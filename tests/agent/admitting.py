"""The parts of an agent that admit pods and publish GPUs, which a test takes step by step."""

from gpufence.agent.admission.admissions import Admissions
from gpufence.agent.admission.allocator import Allocator
from gpufence.agent.admission.grants import Granter, Way
from gpufence.agent.admission.offer import Offer
from gpufence.agent.admission.ownership import Ownership
from gpufence.agent.admission.pending import PendingQuotas
from gpufence.agent.admission.upkeep import Upkeep
from gpufence.agent.hardware.driver import DriverRoot
from gpufence.agent.node_pods import NodePods
from gpufence.agent.quota.store import PodStore
from gpufence.core import names
from gpufence.core.inventory import read_inventory
from gpufence.shim.files import LIBRARY
from gpufence.shim.folder import PodFolder
from tests.agent.stand_ins import Api, bound_pod

SHARED = names.NVIDIA_SHARED_GPU


def folder_of(answer):
    return PodFolder(answer.mounts[0].on_node)


def nvidia_pod(name, memory="1Gi", count=1, resource=SHARED, **more):
    return bound_pod(name, memory, nvidia={resource: str(count)}, **more)


class AdmittingAgent:
    def __init__(self, kubelet, hardware, folder):
        self.api, self.kubelet, self.hardware, self._folder = Api(), kubelet, hardware, folder
        self.uuids = [device.uuid for device in hardware.devices]
        self.restart()

    def restart(self, way=Way.ENV):
        """With nothing left of the last one but its files and what it wrote to the API."""
        api, kubelet_dir, driver = self.api, self.kubelet.folder, self._folder / "driver"
        self.store = PodStore(self._folder / "state", LIBRARY)
        self.node_pods = NodePods(api, "node")
        admissions = Admissions(api, "node", kubelet_dir, self.store)
        offer = Offer(self.hardware, Ownership(kubelet_dir), way, lambda: api.node)
        self.pending = PendingQuotas(admissions, self.hardware, api)
        granter = Granter(way, DriverRoot(driver, driver), self._folder)
        self.allocator = Allocator(admissions, offer, granter, self.pending.wake)
        self.upkeep = Upkeep(self.allocator, self.node_pods, api)

    async def admit(self, pod):
        self.api.pods += [] if pod in self.api.pods else [pod]
        self.kubelet.admitting = [pod["metadata"]["name"]]
        try:
            return await self.allocator.allocate()
        finally:
            self.kubelet.admitting = []

    async def start_on(self, pod, *ids, resource=SHARED):
        """Admit it, have NVIDIA's plugin give it those devices, and settle its quota."""
        folder = folder_of(await self.admit(pod))
        self.kubelet.given[pod["metadata"]["name"]] = {resource: list(ids)}
        await self.pending.complete()
        return folder

    def time_slice(self, *uuids):
        self.kubelet.healthy = {SHARED: [f"{uuid}::{n}" for uuid in uuids for n in range(4)]}

    async def round(self):
        """The GPUs that the Node then shows."""
        await self.node_pods.cache._list()
        await self.upkeep.publish()
        return read_inventory(self.api.node)
