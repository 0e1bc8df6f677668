"""JAX and CuPy under a quota."""

import functools
import importlib.util
from typing import Any

from gpufence.core.quantity import MIB
from gpufence.local.selftest.allocators import Undo
from gpufence.local.selftest.check import (
    FRAMEWORK_SECONDS,
    TOLERANCE,
    Checks,
    NotRunError,
    Trial,
    mib,
)
from gpufence.local.selftest.driver import OutOfMemoryError
from gpufence.local.selftest.filling import STEPS, fill, hold_to_quota, note_reading
from gpufence.local.selftest.training import framework

checks = Checks(needs_real_gpu=True, seconds=FRAMEWORK_SECONDS)

JAX_FRACTION = 0.75  # Of the total, which JAX takes at its first allocation.


def _start_jax(trial: Trial) -> Any:
    jax = framework("jax", "JAX")
    if not importlib.util.find_spec("jax_plugins"):
        raise NotRunError("JAX is installed without its CUDA plugin")
    trial.note(jax=jax.__version__)
    return jax


@checks.add("jax-product")
def jax_product(trial: Trial) -> None:
    """The compiler and cuBLAS find room beside the pool."""
    jax = _start_jax(trial)
    ones = jax.device_put(jax.numpy.ones((256, 256)), jax.devices("gpu")[0])
    trial.expect_computed(float((ones @ ones)[0, 0]) == 256, "a matrix product came out wrong")


def _put(jax: Any, size: int) -> Undo:
    """A copy from the host compiles no kernel, which could be refused in its turn."""
    zeros = framework("numpy", "NumPy").zeros(size, "uint8")
    try:
        undo: Undo = jax.device_put(zeros, jax.devices("gpu")[0]).block_until_ready().delete
    except (RuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise OutOfMemoryError from error
        raise
    return undo


@checks.add("jax-preallocation")
def jax_preallocation(trial: Trial) -> None:
    _put(jax := _start_jax(trial), MIB)
    limit = jax.devices("gpu")[0].memory_stats()["bytes_limit"]
    trial.note(pool_bytes=limit)
    trial.expect_size("JAX's pool", limit, int(trial.pod.cuda_total * JAX_FRACTION))
    end = note_reading(trial, "end")
    trial.expect(limit <= end.used <= trial.pod.quota + TOLERANCE, f"took {mib(end.used)}")
    trial.expect(not end.refusals, f"JAX was refused {end.refusals} times")


@checks.add("jax-on-demand", environment={"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"})
def jax_on_demand(trial: Trial) -> None:
    """From 0.10 this too is a pool, which grows to CUDA's total and gives nothing back. JAX then
    runs out inside it, so the library may have nothing to refuse."""
    take, quota = functools.partial(_put, _start_jax(trial)), trial.pod.quota
    undos, granted = fill(take, STEPS[:1], OutOfMemoryError, most=quota)
    full = note_reading(trial, "full")
    trial.note(granted_bytes=granted)
    trial.expect_size("JAX's use, when full,", full.used, quota, STEPS[0] + TOLERANCE)
    trial.expect(full.used <= quota + TOLERANCE, f"took {mib(full.used)} of {mib(quota)}")
    trial.expect_size("the ledger, when full,", full.ledger, full.used)
    while undos:
        undos.pop()()
    take(STEPS[0])


@checks.add("cupy")
def cupy_pool(trial: Trial) -> None:
    cupy = framework("cupy", "CuPy")
    trial.note(cupy=cupy.__version__)
    trial.expect_computed(int(cupy.arange(100).sum()) == 4950, "a sum came out wrong")
    total = cupy.cuda.runtime.memGetInfo()[1]
    trial.expect_size("the total", total, trial.pod.cuda_total, 0)
    hold_to_quota(
        trial,
        lambda size: [cupy.empty(size, cupy.uint8)].clear,
        cupy.get_default_memory_pool().free_all_blocks,
        refusal=cupy.cuda.memory.OutOfMemoryError,
    )
