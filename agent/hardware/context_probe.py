"""Measures what one CUDA context costs on a GPU. Pods reserve that much before they create one."""

import os
import select
import subprocess
import sys
from collections.abc import Mapping

from gpufence.agent.hardware.nvml import CUDA, Nvml, NvmlError

TIMEOUT = 120  # Seconds. A cold driver with no persistence daemon is slow to start.

# A child, because a process that has started CUDA never quite gives the GPU back.
_HOLD_A_CONTEXT = """
import ctypes, sys
try:
    cuda = ctypes.CDLL(sys.argv[1])
    error = cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
    print(f"CUDA error {error}" if error else "ready", flush=True)
except OSError as error:
    print(error, flush=True)
sys.stdin.read()
"""


def measure_context(nvml: Nvml, uuid: str, base: Mapping[str, str] = os.environ) -> int:
    """In bytes. It depends on the GPU's model and the driver, so once for each pair is enough."""
    environment = {name: value for name, value in base.items() if name != "GPUFENCE_DIR"}
    command = [sys.executable, "-I", "-S", "-c", _HOLD_A_CONTEXT, nvml.library(CUDA)]
    used_before = nvml.used(uuid)
    with subprocess.Popen(
        command,
        env=environment | {"CUDA_VISIBLE_DEVICES": uuid},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as child:
        try:
            if problem := _await_context(child):
                raise NvmlError(
                    f"could not create a context on {uuid}: {problem}",
                    "Check the driver, and that the GPU has memory free.",
                )
            # From inside a container, some drivers list no process under a pid that we know.
            size = nvml.processes(uuid).get(child.pid) or nvml.used(uuid) - used_before
        finally:
            child.kill()
    return max(0, size)


def _await_context(child: subprocess.Popen[str]) -> str | None:
    assert child.stdout
    if not select.select([child.stdout], [], [], TIMEOUT)[0]:
        return f"no answer in {TIMEOUT} s"
    answer = child.stdout.readline().strip()
    return None if answer == "ready" else answer or "the probe died"
