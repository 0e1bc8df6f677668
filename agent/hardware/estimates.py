"""What a CUDA context costs on each model of GPU. A MIG profile is a model of its own."""

import logging
from collections.abc import Iterable
from pathlib import Path

from gpufence.agent.hardware.context_probe import measure_context
from gpufence.agent.hardware.nvml import Nvml, NvmlError
from gpufence.agent.hardware.nvml_devices import Device
from gpufence.agent.hardware.saved import SavedFigures
from gpufence.core.quantity import MIB

log = logging.getLogger(__name__)

# For a GPU that only its MPS server may use. Each pod's real contexts are still measured.
ASSUMED_CONTEXT = 400 * MIB


class ContextEstimates:
    """Measured once for each model and driver, and kept: a restart may find the GPUs full."""

    def __init__(self, folder: Path, driver_root: Path) -> None:
        self.by_model: dict[str, int] = {}
        self._folder = folder
        self._driver_root = driver_root
        self._failed: set[str] = set()

    def lack(self, device: Device) -> str:
        """Why a usable GPU has no estimate. Empty if it has one."""
        if device.model in self.by_model or device.unusable:
            return ""
        if device.model in self._failed:
            return "no CUDA context could be made on it"
        return "a CUDA context is being measured on it"

    def complete(self, nvml: Nvml, devices: Iterable[Device]) -> None:
        """Blocks for as long as the driver does."""
        for device in filter(self.lack, devices):
            try:
                self.by_model[device.model] = self._estimate(nvml, device)
            except NvmlError as error:
                self._failed.add(device.model)
                log.warning("context not measured", extra={"gpu": device.uuid, "error": error})

    def _estimate(self, nvml: Nvml, device: Device) -> int:
        saved = SavedFigures(self._folder, f"{nvml.driver_version()} in {self._driver_root}")
        if (size := saved.get(device.model)) is not None:
            return size
        try:
            size = measure_context(nvml, device.uuid)
        except NvmlError:
            if not nvml.is_exclusive(device.uuid):
                raise
            log.info("context assumed: the GPU is in exclusive mode", extra={"gpu": device.uuid})
            return ASSUMED_CONTEXT
        saved.set(device.model, size)
        return size
