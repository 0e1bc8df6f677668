"""A device plugin that deals with the kubelet as NVIDIA's does, in its default `envvar` way.

It runs on the node, and takes a JSON object of device ids by resource, then the folder of the
simulated driver, which it mounts as NVIDIA's runtime would the real one. For each Allocate it
prints the ids, and the pods whose quotas are pending just then. A line of input makes it stall the
next call that comes after gpufence's, until another line. It leaves when its input ends.
"""

import json
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import grpc

from gpufence.agent.admission.kubelet import device_plugin_pb2 as api
from gpufence.agent.admission.kubelet import device_plugin_pb2_grpc as services

PLUGINS = Path("/var/lib/kubelet/device-plugins")
PODS = Path("/var/lib/gpufence/pods")

OPTIONS = api.DevicePluginOptions(get_preferred_allocation_available=True)

leaving, flowing = threading.Event(), threading.Event()
flowing.set()


def uuid_of(device_id):
    return device_id.partition("::")[0]


def spread(wish):
    """Replicas of whichever GPUs have the most free."""
    chosen = list(wish.must_include_deviceIDs)
    while len(chosen) < wish.allocation_size:
        free = sorted(set(wish.available_deviceIDs) - set(chosen))
        counts = Counter(map(uuid_of, free))
        chosen.append(max(free, key=lambda each: counts[uuid_of(each)]))
    return {"deviceIDs": chosen}


def serve(resource, ids, driver):
    def list_and_watch(request, context):
        devices = [{"ID": each, "health": "Healthy"} for each in ids]
        yield api.ListAndWatchResponse(devices=devices)
        leaving.wait()
        yield api.ListAndWatchResponse()  # Or the kubelet shows them for five minutes more.

    def prefer(request, context):
        return api.PreferredAllocationResponse(
            container_responses=map(spread, request.container_requests)
        )

    def allocate(request, context):
        [container] = request.container_requests
        pending = [marker.parent.name for marker in PODS.glob("*/pending")]
        print(json.dumps({"ids": list(container.devices_ids), "pending": pending}), flush=True)
        if pending:
            flowing.wait()
        uuids = ",".join(dict.fromkeys(map(uuid_of, container.devices_ids)))
        answer = {
            "envs": {"NVIDIA_VISIBLE_DEVICES": uuids},
            "mounts": [{"container_path": "/usr/local/nvidia/lib64", "host_path": driver}],
        }
        return api.AllocateResponse(container_responses=[answer])

    methods = SimpleNamespace(
        GetDevicePluginOptions=lambda request, context: OPTIONS,
        ListAndWatch=list_and_watch,
        GetPreferredAllocation=prefer,
        Allocate=allocate,
    )
    server = grpc.server(ThreadPoolExecutor(4))
    services.add_DevicePluginServicer_to_server(methods, server)
    endpoint = f"nvidia-{resource.partition('/')[2]}.sock"
    server.add_insecure_port(f"unix:{PLUGINS / endpoint}")
    server.start()
    registration = api.RegisterRequest(
        version="v1beta1", endpoint=endpoint, resource_name=resource, options=OPTIONS
    )
    authority = [("grpc.default_authority", "localhost")]
    with grpc.insecure_channel(f"unix:{PLUGINS}/kubelet.sock", authority) as kubelet:
        services.RegistrationStub(kubelet).Register(registration)
    return server


def main(resources, driver):
    servers = [serve(resource, ids, driver) for resource, ids in json.loads(resources).items()]
    for _ in sys.stdin:
        flowing.clear() if flowing.is_set() else flowing.set()
    flowing.set()
    leaving.set()
    for server in servers:
        server.stop(grace=10).wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
