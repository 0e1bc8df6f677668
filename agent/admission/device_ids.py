"""The GPU behind an id that NVIDIA's device plugin, or GKE's, gives the kubelet."""

import re
from collections.abc import Iterable

from gpufence.agent.hardware.nvml_devices import Device

_REPLICA = re.compile(r"(::|/vgpu)[0-9]+$")


def uuids_by_id(ids: Iterable[str], devices: Iterable[Device]) -> dict[str, str]:
    """Of NVIDIA's `UUID` and `UUID::3`, and GKE's `nvidia0` and `nvidia0/vgpu3`. No others."""
    known = {}
    for device in devices:
        known[device.uuid] = device.uuid
        if not device.parent:
            known[f"nvidia{device.minor}"] = device.uuid
    return {each: uuid for each in ids if (uuid := known.get(_REPLICA.sub("", each)))}
