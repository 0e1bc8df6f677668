"""Calls to the kubelet, and what its pod-resources service says about devices."""

import socket
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import grpc

from gpufence.agent.admission import protocol
from gpufence.agent.admission.protocol import Message
from gpufence.agent.admission.retry import NotYetError

DeviceIds = dict[str, list[str]]  # By resource.
# For each pod that the kubelet has reached, as namespace/name, what each container has been given.
# The kubelet leaves out ordinary init containers, which is why they may not ask alone.
Holdings = dict[str, dict[str, DeviceIds]]

_CALL_SECONDS = 10


async def holdings(kubelet_dir: Path) -> Holdings:
    reply = await _ask(kubelet_dir, protocol.LIST_POD_RESOURCES)
    pods: Holdings = defaultdict(dict)
    for pod in protocol.ListPodResourcesResponse.FromString(reply).pod_resources:
        containers = pods[f"{pod.namespace}/{pod.name}"]
        for container in pod.containers:
            # Of two pods with one name, we cannot tell which has the devices.
            is_twin = container.name in containers
            containers[container.name] = {} if is_twin else _by_resource(container.devices)
    return dict(pods)


async def healthy_devices(kubelet_dir: Path) -> DeviceIds:
    """Of every plugin that is registered now, whether or not a pod holds them."""
    reply = await _ask(kubelet_dir, protocol.ALLOCATABLE_RESOURCES)
    return _by_resource(protocol.AllocatableResourcesResponse.FromString(reply).devices)


async def call_kubelet(address: Path, method: str, request: Message) -> bytes:
    # A channel of its own each time: a shared one would wait out gRPC's back-off after a restart.
    options = [("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1)]
    async with grpc.aio.insecure_channel(f"unix:{address}", options) as channel:
        call = channel.unary_unary(method, protocol.serialize, bytes)
        return await call(request, timeout=_CALL_SECONDS)


def is_listening(address: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(address))
        except OSError:
            return False
        return True


async def _ask(kubelet_dir: Path, method: str) -> bytes:
    try:
        address = kubelet_dir / "pod-resources/kubelet.sock"
        return await call_kubelet(address, method, protocol.Empty())
    except grpc.aio.AioRpcError as error:
        # It limits the rate of calls, and after a restart opens this socket late.
        problem = f"the kubelet does not list its devices: {error.details()}"
        raise NotYetError(problem, "Check the kubelet.", _CALL_SECONDS) from None


def _by_resource(devices: Iterable[Message]) -> DeviceIds:
    found: DeviceIds = {}
    for each in devices:
        found.setdefault(each.resource_name, []).extend(each.device_ids)
    return found
