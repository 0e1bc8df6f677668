"""The two variables that decide what a container sees: LD_PRELOAD and NVIDIA_VISIBLE_DEVICES."""

import re
from typing import Any

from gpufence.core import names
from gpufence.core.raw import mapping, quoted, sequence, string
from gpufence.webhook.patch import opened

_PRELOAD = "LD_PRELOAD"
_DEVICES = "NVIDIA_VISIBLE_DEVICES"
_NO_DEVICES = "void"


class Environment:
    """Of one container, which it edits. Where a variable is listed twice, the last one counts.

    The methods about devices return their warnings.
    """

    def __init__(self, container: dict[str, Any], field: str) -> None:
        self._container, self._field = container, field
        self._variables = sequence(container.get("env"), f"{field}.env")

    def preload(self, library: str) -> None:
        """Where the value comes from elsewhere, /etc/ld.so.preload is left to do the job alone."""
        if (index := self._last(_PRELOAD)) is None:
            if not self._may_import(_PRELOAD):
                self._replace([*self._variables, {"name": _PRELOAD, "value": library}])
        elif (variable := self._variables[index]).get("valueFrom") is None:
            listed = string(variable.get("value"), f"{self._field}.env[{index}].value")
            if library not in re.split("[: ]", listed):
                # Last, because sanitizers and some allocators insist on being first.
                self._set(index, f"{listed}:{library}" if listed.strip() else library)

    def leave_devices_to_agent(self) -> list[str]:
        """The pod's own value would replace the one that the agent gives."""
        warning = f"{self._field}: {_DEVICES} was removed. To choose GPUs, use {names.GPU_UUID}"
        warnings = [warning] if self._chooses_devices() else []
        if self._last(_DEVICES) is not None:
            self._replace([each for each in self._variables if not _is_named(each, _DEVICES)])
        return warnings

    def leave_devices_to(self, picker: str) -> list[str]:
        """Another plugin grants the device, in whichever way the node is set up for."""
        if self._chooses_devices():
            return [f"{self._field}: {_DEVICES} may replace the GPU that {picker} picks. Remove it"]
        return self.leave_devices_to_agent()  # Our own `void`, if a later webhook added the GPU.

    def hide_devices(self) -> list[str]:
        """Most CUDA images set `all`, which hands a container every GPU of the node."""
        if (index := self._last(_DEVICES)) is None:
            self._replace([*self._variables, {"name": _DEVICES, "value": _NO_DEVICES}])
        elif self._chooses_devices():
            self._set(index, _NO_DEVICES)
            return [
                f"{self._field}: {_DEVICES} is now {quoted(_NO_DEVICES)}, since this container "
                f"asks for no GPU. To get one, ask for {names.MEMORY}"
            ]
        return []

    def _last(self, name: str) -> int | None:
        listed = enumerate(self._variables)
        return max((index for index, each in listed if _is_named(each, name)), default=None)

    def _replace(self, variables: list[Any]) -> None:
        self._container["env"] = self._variables = variables

    def _set(self, index: int, value: str) -> None:
        self._replace([*self._variables])
        variable = opened(self._variables, index)
        variable.pop("valueFrom", None)
        variable["value"] = value

    def _chooses_devices(self) -> bool:
        if (index := self._last(_DEVICES)) is None:
            return False
        variable = self._variables[index]
        return variable.get("value") != _NO_DEVICES or variable.get("valueFrom") is not None

    def _may_import(self, name: str) -> bool:
        field = f"{self._field}.envFrom"
        return any(
            name.startswith(string(mapping(source, field).get("prefix"), f"{field}.prefix"))
            for source in sequence(self._container.get("envFrom"), field)
        )


def _is_named(variable: object, name: str) -> bool:
    return isinstance(variable, dict) and variable.get("name") == name
