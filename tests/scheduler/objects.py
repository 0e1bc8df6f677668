"""Nodes as an agent leaves them, and pods as the webhook does."""

from typing import Any

from gpufence.core import names
from gpufence.core.gpu import Gpu
from gpufence.core.inventory import encode_inventory
from gpufence.core.quantity import GIB

Json = dict[str, Any]


def node(
    name: str, *gibibytes: int, labels: Json | None = None, nvidia: str = "", **spec: Any
) -> Json:
    """With `nvidia`, NVIDIA's plugin offers each GPU under that name: four times, unless MIG."""
    parent = name if nvidia.startswith(names.NVIDIA_MIG_PREFIX) else ""
    owner: Json = {"parent": parent, "owner": nvidia and names.NVIDIA_PLUGIN, "resource": nvidia}
    gpus = [
        Gpu(f"{name}-{index}", index, "NVIDIA L4", size * GIB, **owner)
        for index, size in enumerate(gibibytes)
    ]
    capacity = {"cpu": "64", "memory": "512Gi", "pods": "110"}
    capacity |= {nvidia: str(len(gpus) * (1 if parent else 4))} if nvidia else {}
    capacity |= {names.MEMORY: f"{sum(gibibytes)}Gi", names.SHARE: "110"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {names.ENABLED: "true", "kubernetes.io/hostname": name, **(labels or {})},
            "annotations": {names.INVENTORY: encode_inventory(gpus)},
        },
        "spec": spec,
        "status": {"capacity": capacity, "allocatable": capacity},
    }


def pod(
    name: str,
    memory: str | None,
    *,
    namespace: str = "default",
    spec: Json | None = None,
    nvidia: Json | None = None,
    **annotations: str,
) -> Json:
    """`gpu_uuid="a-0"` stands for the annotation `gpufence.io/gpu-uuid`."""
    limits = {names.SHARE: "1"} | ({names.MEMORY: memory} if memory else {}) | (nvidia or {})
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "annotations": {names.PREFIX + k.replace("_", "-"): v for k, v in annotations.items()},
        },
        "spec": {
            "schedulerName": names.SCHEDULER_NAME,
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "main", "image": "app", "resources": {"limits": limits}}],
            **(spec or {}),
        },
    }
