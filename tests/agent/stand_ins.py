"""A kubelet and an API that can be put in states which the real ones pass through too quickly."""

import asyncio
import contextlib
import copy
import os
import subprocess
import sys

import grpc

from gpufence.agent.admission import protocol
from gpufence.core import names

HOLD = """
import ctypes, sys
cuda, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0))
assert not cuda.cuCtxSetCurrent(handle)
assert not cuda.cuMemAlloc_v2(ctypes.byref(handle), ctypes.c_size_t(int(sys.argv[1])))
print(flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def holding(machine, size):
    """A process with a context and `size` bytes on GPU 0."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | machine.environment()
    with subprocess.Popen(
        [sys.executable, "-c", HOLD, str(size)], env=environment, **pipes
    ) as child:
        assert child.stdout.readline()
        yield child


async def eventually(condition):
    async with asyncio.timeout(60):
        while not (result := await _value(condition())):
            await asyncio.sleep(0.01)
    return result


async def _value(result):
    return await result if asyncio.iscoroutine(result) else result


def bound_pod(name, memory="1Gi", annotations=None, nvidia=None, **status):
    limits = {names.MEMORY: memory, names.SHARE: "1"} | (nvidia or {})
    metadata = {"name": name, "namespace": "team", "uid": f"uid-{name}"}
    metadata |= {"creationTimestamp": "2026-01-01T00:00:00Z", "resourceVersion": "1"}
    return {
        "metadata": metadata | {"annotations": annotations or {}},
        "spec": {"containers": [{"name": "main", "resources": {"limits": limits}}]},
        "status": status,
    }


class Api:
    def __init__(self):
        self.pods = []
        self.namespace = {"metadata": {}}
        self.node = {"metadata": {"name": "node", "uid": "uid-node", "labels": {}}, "status": {}}
        self.failures = []
        self.events = []

    def told(self, reason):
        return {name: message for name, why, message in self.events if why == reason}

    def post(self, about, reason, message, warning=False):
        self.events.append((about["metadata"]["name"], reason, message))

    async def pages(self, resource, namespace=None, labels=None, fields=""):
        for pod in self.pods:  # Tests change pods in place.
            pod["metadata"]["resourceVersion"] += "1"
        yield {"metadata": {"resourceVersion": "1"}, "items": copy.deepcopy(self.pods)}

    async def list(self, resource, fields):
        if self.failures:
            raise self.failures.pop()
        return self.pods

    async def get(self, resource, name):
        return self.namespace

    async def patch(self, resource, name, namespace=None, *, changes, subresource):
        if resource.kind == "Node":
            metadata, status = self.node["metadata"] | changes["metadata"], self.node["status"]
            amounts = {key: status.get(key, {}) | new for key, new in changes["status"].items()}
            self.node = {"metadata": metadata, "status": status | amounts}
            return
        (pod,) = (pod for pod in self.pods if pod["metadata"]["uid"] == changes["metadata"]["uid"])
        pod["metadata"]["annotations"] |= changes["metadata"]["annotations"]


class Kubelet:
    def __init__(self, folder):
        self.folder = folder
        self.admitting = []  # Names of listed pods whose container has no share yet.
        self.given = {}  # By pod's name, the ids that its container holds of each other resource.
        self.healthy = {}  # Ids, by resource.
        self.throttled_calls = 0
        self.refusals = 0
        self.device_lists = []
        self._channels = []
        for name in ("device-plugins", "pod-resources"):
            (folder / name).mkdir()

    async def start(self):
        for socket in (self.folder / "device-plugins").iterdir():
            socket.unlink()
        handler = grpc.unary_unary_rpc_method_handler
        register = handler(self._register, protocol.RegisterRequest.FromString, protocol.serialize)
        services = {
            "v1beta1.Registration": {"Register": register},
            "v1.PodResourcesLister": {
                "List": handler(self._list, None, protocol.serialize),
                "GetAllocatableResources": handler(self._allocatable, None, protocol.serialize),
            },
        }
        handlers = [grpc.method_handlers_generic_handler(*each) for each in services.items()]
        self._server = grpc.aio.server(handlers=handlers)
        for name in ("device-plugins", "pod-resources"):
            self._server.add_insecure_port(f"unix:{self.folder}/{name}/kubelet.sock")
        await self._server.start()

    async def stop(self):
        await self._server.stop(None)
        while self._channels:
            await self._channels.pop().close()

    async def allocate(self):
        method = f"/{protocol.PLUGIN_SERVICE}/Allocate"
        call = self._channels[-1].unary_unary(
            method, protocol.serialize, protocol.AllocateResponse.FromString
        )
        (response,) = (
            await call(protocol.AllocateRequest(container_requests=[{}]))
        ).container_responses
        return response

    async def _register(self, request, context):
        if self.refusals:
            self.refusals -= 1
            await context.abort(grpc.StatusCode.UNKNOWN, "not now")
        address = f"unix:{self.folder}/device-plugins/{request.endpoint}"
        self._channels.append(
            grpc.aio.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])
        )
        self._watch = self._channels[-1].unary_stream(f"/{protocol.PLUGIN_SERVICE}/ListAndWatch")(
            b""
        )
        self.device_lists.append(protocol.ListAndWatchResponse.FromString(await self._watch.read()))
        return protocol.Empty()

    async def _list(self, request, context):
        if self.throttled_calls:
            self.throttled_calls -= 1
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
        listed = []
        for name in {*self.admitting, *self.given}:
            share = {} if name in self.admitting else {names.SHARE: ["0"]}
            container = {"name": "main", "devices": _devices(share | self.given.get(name, {}))}
            listed.append({"namespace": "team", "name": name, "containers": [container]})
        return protocol.ListPodResourcesResponse(pod_resources=listed)

    async def _allocatable(self, request, context):
        return protocol.AllocatableResourcesResponse(devices=_devices(self.healthy))


def _devices(ids):
    return [{"resource_name": name, "device_ids": [each]} for name in ids for each in ids[name]]
