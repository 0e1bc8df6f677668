"""The few protobuf messages that the kubelet and the agent exchange, with no generated code.

Field numbers are those of k8s.io/kubelet's deviceplugin/v1beta1 and podresources/v1. Fields that
the agent does not use are left out, and protobuf skips them.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

VERSION = "v1beta1"
REGISTER = "/v1beta1.Registration/Register"
PLUGIN_SERVICE = "v1beta1.DevicePlugin"
LIST_POD_RESOURCES = "/v1.PodResourcesLister/List"
ALLOCATABLE_RESOURCES = "/v1.PodResourcesLister/GetAllocatableResources"

Message = Any  # The classes are made at run time.

# Each field is (number, type). A type in a list is repeated.
Messages = dict[str, dict[str, tuple[int, str | list[str]]]]
MESSAGES: Messages = {
    "Empty": {},
    "RegisterRequest": {
        "version": (1, "string"),
        "endpoint": (2, "string"),
        "resource_name": (3, "string"),
    },
    "ListAndWatchResponse": {"devices": (1, ["Device"])},
    "Device": {"ID": (1, "string"), "health": (2, "string")},
    "AllocateRequest": {"container_requests": (1, ["ContainerAllocateRequest"])},
    "ContainerAllocateRequest": {},
    "AllocateResponse": {"container_responses": (1, ["ContainerAllocateResponse"])},
    "ContainerAllocateResponse": {
        "envs": (1, ["EnvsEntry"]),
        "mounts": (2, ["Mount"]),
        "devices": (3, ["DeviceSpec"]),
        "cdi_devices": (5, ["CDIDevice"]),
    },
    "EnvsEntry": {"key": (1, "string"), "value": (2, "string")},
    "Mount": {
        "container_path": (1, "string"),
        "host_path": (2, "string"),
        "read_only": (3, "bool"),
    },
    "DeviceSpec": {
        "container_path": (1, "string"),
        "host_path": (2, "string"),
        "permissions": (3, "string"),
    },
    "CDIDevice": {"name": (1, "string")},
    "ListPodResourcesResponse": {"pod_resources": (1, ["PodResources"])},
    "PodResources": {
        "name": (1, "string"),
        "namespace": (2, "string"),
        "containers": (3, ["ContainerResources"]),
    },
    "ContainerResources": {"name": (1, "string"), "devices": (2, ["ContainerDevices"])},
    "ContainerDevices": {"resource_name": (1, "string"), "device_ids": (2, ["string"])},
    "AllocatableResourcesResponse": {"devices": (1, ["ContainerDevices"])},
}


def message_classes(messages: Messages) -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    scalars = {"string": field.TYPE_STRING, "bool": field.TYPE_BOOL, "int32": field.TYPE_INT32}
    file = descriptor_pb2.FileDescriptorProto(name="kubelet.proto", syntax="proto3")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declared) in fields.items():
            kind = declared if isinstance(declared, str) else declared[0]
            message.field.add(
                name=name,
                number=number,
                label=field.LABEL_OPTIONAL if kind == declared else field.LABEL_REPEATED,
                type=scalars.get(kind, field.TYPE_MESSAGE),
                type_name=None if kind in scalars else kind,
            )
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = message_classes(MESSAGES)
Empty = _CLASSES["Empty"]
RegisterRequest = _CLASSES["RegisterRequest"]
ListAndWatchResponse = _CLASSES["ListAndWatchResponse"]
AllocateRequest = _CLASSES["AllocateRequest"]
AllocateResponse = _CLASSES["AllocateResponse"]
ListPodResourcesResponse = _CLASSES["ListPodResourcesResponse"]
AllocatableResourcesResponse = _CLASSES["AllocatableResourcesResponse"]


def serialize(message: Message) -> bytes:
    return bytes(message.SerializeToString())
