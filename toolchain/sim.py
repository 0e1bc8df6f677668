"""Builds the simulated driver."""

from toolchain.zig import ROOT, shared_library

SOURCE = ROOT / "sim"

# The real libcuda is linked symbolically too: no preloaded library changes what a lookup returns.
FLAGS = ("-Wl,-Bsymbolic", "-Wl,-z,defs", "-g0", "-pthread", "-ldl")


def build() -> None:
    _build("libcuda.so.1", "cuda")
    _build("libpanel.so", "panel")
    # Branches of NVML differ in what they export, so each is a file of its own.
    _build("libnvidia-ml.so.1", "nvml", "-DDRIVER_BRANCH=595")
    _build("libnvidia-ml.so.615", "nvml", "-DDRIVER_BRANCH=615", "-Wl,-soname,libnvidia-ml.so.1")


def _build(name: str, folder: str, *flags: str) -> None:
    headers = [*SOURCE.glob("*/*.h"), *SOURCE.glob("*/*.def")]
    sources = sorted([*SOURCE.glob("books/*.c"), *SOURCE.glob(f"{folder}/*.c")])
    shared_library(SOURCE / "lib" / name, sources, [*FLAGS, *flags], headers=headers)
