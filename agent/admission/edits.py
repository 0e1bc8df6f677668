"""What the kubelet is told to give a container."""

from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any


@dataclass(frozen=True, slots=True)
class Mount:
    on_node: PurePath
    in_container: str
    writable: bool = False


@dataclass(frozen=True, slots=True)
class ContainerEdits:
    variables: dict[str, str] = field(default_factory=dict)
    mounts: tuple[Mount, ...] = ()
    devices: tuple[Mount, ...] = ()
    cdi_devices: tuple[str, ...] = ()

    def __add__(self, other: "ContainerEdits") -> "ContainerEdits":
        return ContainerEdits(
            self.variables | other.variables,
            self.mounts + other.mounts,
            self.devices + other.devices,
            self.cdi_devices + other.cdi_devices,
        )

    def as_response(self) -> dict[str, Any]:
        """The fields of a ContainerAllocateResponse."""
        return {
            "envs": [{"key": key, "value": value} for key, value in self.variables.items()],
            "mounts": [_paths(mount) | {"read_only": not mount.writable} for mount in self.mounts],
            "devices": [_paths(device) | {"permissions": "rw"} for device in self.devices],
            "cdi_devices": [{"name": name} for name in self.cdi_devices],
        }


def _paths(mount: Mount) -> dict[str, Any]:
    return {"host_path": str(mount.on_node), "container_path": mount.in_container}
