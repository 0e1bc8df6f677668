"""A kubelet that can be put in states which the real one passes through too quickly."""

import asyncio
import contextlib
import os
import subprocess
import sys

import grpc

from gpufence.agent.admission.kubelet import device_plugin_pb2 as plugin_api
from gpufence.agent.admission.kubelet import device_plugin_pb2_grpc as plugin_services
from gpufence.agent.admission.kubelet import pod_resources_pb2 as resources_api
from gpufence.agent.admission.kubelet import pod_resources_pb2_grpc as resources_services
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
        "spec": {
            "nodeName": "node",
            "containers": [{"name": "main", "resources": {"limits": limits}}],
        },
        "status": status,
    }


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
        self._server = grpc.aio.server()
        plugin_services.add_RegistrationServicer_to_server(self, self._server)
        resources_services.add_PodResourcesListerServicer_to_server(self, self._server)
        for name in ("device-plugins", "pod-resources"):
            self._server.add_insecure_port(f"unix:{self.folder}/{name}/kubelet.sock")
        await self._server.start()

    async def stop(self):
        await self._server.stop(None)
        while self._channels:
            await self._channels.pop().close()

    async def allocate(self):
        plugin = plugin_services.DevicePluginStub(self._channels[-1])
        reply = await plugin.Allocate(plugin_api.AllocateRequest(container_requests=[{}]))
        (response,) = reply.container_responses
        return response

    async def Register(self, request, context):
        if self.refusals:
            self.refusals -= 1
            await context.abort(grpc.StatusCode.UNKNOWN, "not now")
        address = f"unix:{self.folder}/device-plugins/{request.endpoint}"
        self._channels.append(
            grpc.aio.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])
        )
        plugin = plugin_services.DevicePluginStub(self._channels[-1])
        self._watch = plugin.ListAndWatch(plugin_api.Empty())
        self.device_lists.append(await self._watch.read())
        return plugin_api.Empty()

    async def List(self, request, context):
        if self.throttled_calls:
            self.throttled_calls -= 1
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
        listed = []
        for name in {*self.admitting, *self.given}:
            share = {} if name in self.admitting else {names.SHARE: ["0"]}
            container = {"name": "main", "devices": _devices(share | self.given.get(name, {}))}
            listed.append({"namespace": "team", "name": name, "containers": [container]})
        return resources_api.ListPodResourcesResponse(pod_resources=listed)

    async def GetAllocatableResources(self, request, context):
        return resources_api.AllocatableResourcesResponse(devices=_devices(self.healthy))


def _devices(ids):
    return [{"resource_name": name, "device_ids": [each]} for name in ids for each in ids[name]]
