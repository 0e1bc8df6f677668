"""The two variables that decide what a container sees: LD_PRELOAD and NVIDIA_VISIBLE_DEVICES."""

import re

from gpufence.core import names
from gpufence.core.raw import mapping, quoted, sequence, string
from gpufence.webhook.patch import Editor

_PRELOAD = "LD_PRELOAD"
_DEVICES = "NVIDIA_VISIBLE_DEVICES"
_OURS = (_PRELOAD, _DEVICES)
_NO_DEVICES = "void"


class Environment:
    """Of one container. Where a variable is listed twice, the last one counts.

    The methods about devices return their warnings. Call one of them, and call it last.
    """

    __slots__ = ("_container", "_devices", "_field", "_preload")

    def __init__(self, container: Editor, field: str) -> None:
        self._container, self._field = container, field
        self._preload: int | None = None
        self._devices: list[int] = []
        for index, variable in enumerate(sequence(container.value.get("env"), f"{field}.env")):
            if isinstance(variable, dict) and variable.get("name") in _OURS:
                if variable["name"] == _PRELOAD:
                    self._preload = index
                else:
                    self._devices.append(index)

    def preload(self, library: str) -> None:
        """Where the value comes from elsewhere, /etc/ld.so.preload is left to do the job alone."""
        if self._preload is None:
            if "envFrom" not in self._container.value or not self._may_import(_PRELOAD):
                self._container.append("env", {"name": _PRELOAD, "value": library})
            return
        variable = self._container.item("env", self._preload)
        if variable.value.get("valueFrom") is None:
            listed = string(
                variable.value.get("value"), f"{self._field}.env[{self._preload}].value"
            )
            if library not in re.split("[: ]", listed):
                # Last, because sanitizers and some allocators insist on being first.
                variable.put("value", f"{listed}:{library}" if listed.strip() else library)

    def leave_devices_to_agent(self) -> list[str]:
        """The pod's own value would replace the one that the agent gives."""
        if not self._devices:
            return []
        self._container.drop_items("env", self._devices)
        if self._is_void():
            return []
        return [f"{self._field}: {_DEVICES} was removed. To choose GPUs, use {names.GPU_UUID}"]

    def leave_devices_to(self, picker: str) -> list[str]:
        """Another plugin grants the device, in whichever way the node is set up for."""
        if not self._devices or self._is_void():  # Our own, if a later webhook added the GPU.
            return self.leave_devices_to_agent()
        return [f"{self._field}: {_DEVICES} may replace the GPU that {picker} picks. Remove it"]

    def hide_devices(self) -> list[str]:
        """Most CUDA images set `all`, which hands a container every GPU of the node."""
        if not self._devices:
            self._container.append("env", {"name": _DEVICES, "value": _NO_DEVICES})
            return []
        if self._is_void():
            return []
        variable = self._container.item("env", self._devices[-1])
        variable.drop("valueFrom")
        variable.put("value", _NO_DEVICES)
        return [
            f"{self._field}: {_DEVICES} is now {quoted(_NO_DEVICES)}, since this container asks "
            f"for no GPU. To get one, ask for {names.MEMORY}"
        ]

    def _is_void(self) -> bool:
        variable = self._container.value["env"][self._devices[-1]]
        return variable.get("value") == _NO_DEVICES and variable.get("valueFrom") is None

    def _may_import(self, name: str) -> bool:
        field = f"{self._field}.envFrom"
        return any(
            name.startswith(string(mapping(source, field).get("prefix"), f"{field}.prefix"))
            for source in sequence(self._container.value["envFrom"], field)
        )
