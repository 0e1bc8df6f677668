"""The extender's parts in one process, on a stand-in for the API that can be made to misbehave.

What a real API server and kube-scheduler do is checked in tests/cluster/test_scheduler.py.
"""

import asyncio
import contextlib
import copy
import itertools

from gpufence.core import names
from gpufence.core.assignment import Assignment, Portion
from gpufence.core.quantity import parse_memory
from gpufence.kube.errors import ConflictError, NotFoundError
from gpufence.kube.resources import LEASES, NODES
from gpufence.scheduler.extender import Extender
from gpufence.scheduler.nodes import read_node
from gpufence.scheduler.pods import read_pod
from tests.scheduler import objects


class Api:
    def __init__(self):
        self.pods = {}
        self.nodes = []
        self.budgets = []
        self.holder = "here_1"
        self.bumped = []
        self.failure = None  # Raised by every call on a pod while it is set.
        self._versions = itertools.count(1)

    def store(self, pod):
        pod["metadata"].setdefault("uid", pod["metadata"]["name"])
        pod["metadata"]["resourceVersion"] = str(next(self._versions))
        self.pods[pod["metadata"]["name"]] = pod
        return copy.deepcopy(pod)

    def store_node(self, node):
        node["metadata"] |= {"uid": node["metadata"]["name"], "resourceVersion": "1"}
        self.nodes.append(node)

    async def pages(self, resource, namespace=None, *, labels=None, fields=None):
        items = self.nodes if resource is NODES else [*self.pods.values()]
        if fields and fields.startswith("spec.nodeName=,"):
            items = [pod for pod in items if "nodeName" not in pod["spec"]]
        yield {"metadata": {"resourceVersion": "1"}, "items": copy.deepcopy(items)}

    async def watch(self, *arguments, **options):
        """It never reports anything, so only a listing can show a change."""
        yield await asyncio.Future()

    async def find(self, resource, name, namespace):
        await asyncio.sleep(0)
        if resource is LEASES:
            return {"metadata": {"uid": "lease"}, "spec": {"holderIdentity": self.holder}}
        if self.failure:
            raise self.failure
        return copy.deepcopy(self.pods.get(name))

    async def list(self, resource):
        return self.budgets

    async def patch(self, resource, name, namespace, *, changes, subresource):
        pod = await self._existing(name)
        self.bumped.append(name)
        return self.store(pod)

    async def bind(self, name, namespace, *, uid, node, annotations, resource_version):
        pod = await self._existing(name)
        if (uid, resource_version) != (pod["metadata"]["uid"], pod["metadata"]["resourceVersion"]):
            raise ConflictError(409, "the object has been modified")
        pod["metadata"]["annotations"] |= annotations
        pod["spec"]["nodeName"] = node
        self.store(pod)

    async def _existing(self, name):
        await asyncio.sleep(0)
        if self.failure:
            raise self.failure
        if name not in self.pods:
            raise NotFoundError(404, "not found")
        return self.pods[name]


class World(Extender):
    def __init__(self):
        self.api = Api()
        super().__init__(self.api, "lease", "default", "here")

    @contextlib.asynccontextmanager
    async def leading(self):
        async with running(self.leadership.run(lambda: asyncio.sleep(0))):
            await self.leadership.wait()
            yield

    def node(self, name, *gibibytes, **options):
        self.cluster.put_node(read_node(objects.node(name, *gibibytes, **options)))

    def pod(self, name, memory, *, status=None, labels=None, **options):
        raw = objects.pod(name, memory, **options) | {"status": status or {}}
        raw["metadata"]["labels"] = labels or {}
        raw = self.api.store(raw)
        self.watch_shows(name)
        return raw

    def tenant(self, name, memory, uuid, priority=0, **options):
        spec = {"nodeName": uuid.rpartition("-")[0], "priority": priority}
        assignment = Assignment((Portion(uuid, parse_memory(memory)),)).encode()
        return self.pod(name, memory, spec=spec, assignment=assignment, **options)

    def watch_shows(self, name):
        self.cluster.put_pod(read_pod(self.api.pods[name]))

    def room(self, node):
        return [gpu.room >> 30 for gpu in self.cluster.nodes[node].gpus]

    async def filter(self, pod, among=None):
        return await self.verbs.filter({"Pod": pod, "NodeNames": among or list(self.cluster.nodes)})

    async def passed(self, pod, among=None):
        return (await self.filter(pod, among))["NodeNames"]

    async def bind(self, name, node):
        await self.binder.bind("default", name, name, node)

    def assignment_of(self, name):
        return Assignment.decode(self.api.pods[name]["metadata"]["annotations"][names.ASSIGNMENT])


@contextlib.asynccontextmanager
async def running(work):
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(work)
        yield
        task.cancel()


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.01)
