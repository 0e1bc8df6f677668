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

import grpc

from gpufence.agent.admission import protocol

PLUGINS = Path("/var/lib/kubelet/device-plugins")
PODS = Path("/var/lib/gpufence/pods")

CLASSES = protocol.message_classes(
    protocol.MESSAGES
    | {
        "Options": {"get_preferred_allocation_available": (2, "bool")},
        "RegisterRequest": protocol.MESSAGES["RegisterRequest"] | {"options": (4, "Options")},
        "ContainerAllocateRequest": {"ids": (1, ["string"])},
        "PreferredRequest": {"containers": (1, ["Wish"])},
        "Wish": {"free": (1, ["string"]), "required": (2, ["string"]), "size": (3, "int32")},
        "PreferredResponse": {"containers": (1, ["ContainerAllocateRequest"])},
    }
)
OPTIONS = CLASSES["Options"](get_preferred_allocation_available=True)

leaving, flowing = threading.Event(), threading.Event()
flowing.set()


def uuid_of(device_id):
    return device_id.partition("::")[0]


def spread(wish):
    """Replicas of whichever GPUs have the most free."""
    chosen = list(wish.required)
    while len(chosen) < wish.size:
        free = sorted(set(wish.free) - set(chosen))
        counts = Counter(map(uuid_of, free))
        chosen.append(max(free, key=lambda each: counts[uuid_of(each)]))
    return {"ids": chosen}


def serve(resource, ids, driver):
    def list_and_watch(request, context):
        devices = [{"ID": each, "health": "Healthy"} for each in ids]
        yield CLASSES["ListAndWatchResponse"](devices=devices)
        leaving.wait()
        yield CLASSES["ListAndWatchResponse"]()  # Or the kubelet shows them for five minutes more.

    def prefer(request, context):
        return CLASSES["PreferredResponse"](containers=map(spread, request.containers))

    def allocate(request, context):
        [container] = request.container_requests
        pending = [marker.parent.name for marker in PODS.glob("*/pending")]
        print(json.dumps({"ids": list(container.ids), "pending": pending}), flush=True)
        if pending:
            flowing.wait()
        uuids = ",".join(dict.fromkeys(map(uuid_of, container.ids)))
        answer = {
            "envs": [{"key": "NVIDIA_VISIBLE_DEVICES", "value": uuids}],
            "mounts": [{"container_path": "/usr/local/nvidia/lib64", "host_path": driver}],
        }
        return CLASSES["AllocateResponse"](container_responses=[answer])

    unary, write = grpc.unary_unary_rpc_method_handler, protocol.serialize
    methods = {
        "GetDevicePluginOptions": unary(lambda request, context: OPTIONS, None, write),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch, None, write),
        "GetPreferredAllocation": unary(prefer, CLASSES["PreferredRequest"].FromString, write),
        "Allocate": unary(allocate, CLASSES["AllocateRequest"].FromString, write),
    }
    handler = grpc.method_handlers_generic_handler(protocol.PLUGIN_SERVICE, methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    endpoint = f"nvidia-{resource.partition('/')[2]}.sock"
    server.add_insecure_port(f"unix:{PLUGINS / endpoint}")
    server.start()
    registration = CLASSES["RegisterRequest"](
        version=protocol.VERSION, endpoint=endpoint, resource_name=resource, options=OPTIONS
    )
    authority = [("grpc.default_authority", "localhost")]
    with grpc.insecure_channel(f"unix:{PLUGINS}/kubelet.sock", authority) as kubelet:
        kubelet.unary_unary(protocol.REGISTER, write)(registration)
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
