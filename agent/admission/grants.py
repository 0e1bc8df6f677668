"""The four ways of giving a container its GPUs. Which one works depends on the node's runtime."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from gpufence.agent.admission.edits import ContainerEdits, Mount
from gpufence.agent.files import ensure_file
from gpufence.agent.hardware.driver import MULTIARCH, DriverRoot
from gpufence.core import names

VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
CDI_KIND = names.PREFIX + "gpu"

_DEVICE_LIST_FOLDER = "/var/run/nvidia-container-devices"
# Every glibc searches one of these with no cache and no variable, so no hook has to run ldconfig.
_CONTAINER_LIBRARY_FOLDERS = (f"/{MULTIARCH}", "/usr/lib64")


class Way(StrEnum):
    ENV = "env"
    VOLUME_MOUNTS = "volume-mounts"
    CDI = "cdi"
    DEVICES = "devices"

    @property
    def grants_mig_instances(self) -> bool:
        """An instance needs capability files of its own, which only NVIDIA's runtime finds."""
        return self in (Way.ENV, Way.VOLUME_MOUNTS)


@dataclass(frozen=True)
class Granter:
    way: Way
    driver: DriverRoot
    cdi_dir: Path
    extras: ContainerEdits = field(
        default_factory=ContainerEdits
    )  # What else the node's driver needs.

    def prepare(self, minors: Mapping[str, int]) -> None:
        """Call with every GPU before granting any: a runtime is slow to notice a new CDI spec."""
        if self.way is Way.CDI:
            spec = json.dumps(self._cdi_spec(minors), indent=2)
            ensure_file(self.cdi_dir / "gpufence.json", spec.encode())

    def grant(self, minors: Mapping[str, int]) -> ContainerEdits:
        """`minors` has the UUID of each GPU to grant, and the N of its /dev/nvidiaN."""
        return self._gpus(minors) + self.extras

    def _gpus(self, minors: Mapping[str, int]) -> ContainerEdits:
        # Where we bring the driver, NVIDIA's runtime must not act on an image's own `all`.
        runtime_off = {VISIBLE_DEVICES: "void"}
        match self.way:
            case Way.ENV:
                return ContainerEdits({VISIBLE_DEVICES: ",".join(minors)})
            case Way.VOLUME_MOUNTS:
                marks = (Mount(Path("/dev/null"), f"{_DEVICE_LIST_FOLDER}/{gpu}") for gpu in minors)
                return ContainerEdits({VISIBLE_DEVICES: _DEVICE_LIST_FOLDER}, tuple(marks))
            case Way.CDI:
                return ContainerEdits(
                    runtime_off, cdi_devices=tuple(f"{CDI_KIND}={gpu}" for gpu in minors)
                )
            case Way.DEVICES:
                nodes = [*self.driver.control_devices(), *map(self.driver.device, minors.values())]
                return ContainerEdits(runtime_off, self._driver_mounts(), _device_mounts(nodes))

    def _driver_mounts(self) -> tuple[Mount, ...]:
        libraries = (
            Mount(file, f"{folder}/{name}")
            for name, file in self.driver.libraries().items()
            for folder in _CONTAINER_LIBRARY_FOLDERS
        )
        programs = (
            Mount(file, f"/usr/bin/{name}") for name, file in self.driver.programs().items()
        )
        return (*libraries, *programs)

    def _cdi_spec(self, minors: Mapping[str, int]) -> dict[str, Any]:
        def nodes(paths: Sequence[Path]) -> list[dict[str, str]]:
            return [
                {"path": node.in_container, "hostPath": str(node.on_node)}
                for node in _device_mounts(paths)
            ]

        mounts = [
            {
                "hostPath": str(mount.on_node),
                "containerPath": mount.in_container,
                "options": ["bind", "ro", "nosuid", "nodev"],
            }
            for mount in self._driver_mounts()
        ]
        return {
            "cdiVersion": "0.5.0",
            "kind": CDI_KIND,
            "devices": [
                {"name": gpu, "containerEdits": {"deviceNodes": nodes([self.driver.device(minor)])}}
                for gpu, minor in minors.items()
            ],
            "containerEdits": {
                "deviceNodes": nodes(self.driver.control_devices()),
                "mounts": mounts,
            },
        }


def _device_mounts(paths: Sequence[Path]) -> tuple[Mount, ...]:
    return tuple(Mount(path, f"/dev/{path.name}") for path in paths)
