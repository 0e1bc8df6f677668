"""Runs test code as a CUDA process, so that pytest's own process never loads a driver."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import traceback

import pynvml
import pytest
from cuda.bindings import driver

from gpufence.sim.machine import Machine

KIB, MIB, GIB = 2**10, 2**20, 2**30
CONTEXT = 100 * MIB
SPEC = "2x4Gi,context=100Mi,reserved=0"
TIMEOUT_SECONDS = 120


class CudaError(Exception):
    pass


class Cuda:
    """cuda-bindings, with errors raised and the remaining results returned."""

    def __getattr__(self, name):
        def call(*arguments):
            status, *results = getattr(driver, name)(*arguments)
            if status:
                raise CudaError(status.name)
            return results[0] if len(results) == 1 else results

        return call


cuda = Cuda()


def fails(error):
    return pytest.raises(CudaError, match=f"^CUDA_ERROR_{error}$")


def libcuda(machine):
    return ctypes.CDLL(str(machine.library_dir / "libcuda.so.1"))


def enter_context(device=0):
    cuda.cuInit(0)
    context = cuda.cuDevicePrimaryCtxRetain(device)
    cuda.cuCtxSetCurrent(context)
    return context


def nvml_processes(gpu=0):
    pynvml.nvmlInit()
    listed = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(gpu))
    return {process.pid: process.usedGpuMemory for process in listed}


class Client:
    """A forked process that runs `body`, and then lives on until the `with` block ends."""

    def __init__(self, machine, body, **environment):
        self._results, writer = multiprocessing.Pipe(duplex=False)
        self._reaped = False
        self.pid = os.fork()
        if self.pid == 0:
            try:
                writer.send(_run(machine, body, environment))
                while True:
                    signal.pause()
            finally:
                os._exit(1)
        writer.close()

    def result(self):
        assert self._results.poll(TIMEOUT_SECONDS), "the client did not finish"
        succeeded, result = self._results.recv()
        assert succeeded, result
        return result

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)

    def kill(self):
        if not self._reaped:
            self._reaped = True
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._results.close()


def _run(machine, body, environment):
    for name in [name for name in os.environ if name.startswith(("CUDA_", "NVIDIA_"))]:
        del os.environ[name]
    os.environ.update(machine.environment() | environment)
    try:
        # The loader's path was read long ago, but a library that is loaded is found by its name.
        libcuda(machine)
        pynvml.nvmlLib = ctypes.CDLL(str(machine.library_dir / "libnvidia-ml.so.1"))
        pynvml._nvmlGetFunctionPointer_cache.clear()
        return True, body()
    except BaseException:
        return False, traceback.format_exc()


def run(machine, body, **environment):
    with Client(machine, body, **environment) as client:
        return client.result()


@contextlib.contextmanager
def holding(machine, size, **environment):
    """Another process, with a context and `size` bytes."""

    def body():
        enter_context()
        cuda.cuMemAlloc(size)

    with Client(machine, body, **environment) as client:
        client.result()
        yield client


def as_client(test=None, *, spec=SPEC, context=True, **environment):
    """Runs a test, which takes a `machine`, in a CUDA process that starts with a context."""
    if test is None:
        return lambda test: as_client(test, spec=spec, context=context, **environment)

    def wrapper(tmp_path):
        machine = Machine.create(tmp_path, spec)

        def body():
            if context:
                enter_context()
            test(machine)

        run(machine, body, **environment)

    return wrapper
