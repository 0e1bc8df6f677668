"""Builds a stand-in for each NVIDIA library that PyTorch links to.

A stand-in has every name that its clients can ask for. Those with a source in ../standins do their
job, and all the rest fail and say so.
"""

import functools
import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from tests.cluster.harness.tools import locked
from tests.pytorch.harness import packages
from toolchain.zig import ROOT, shared_library

SOURCES = ROOT / "tests/pytorch/standins"
BUILD = ROOT / "build/standins"


class Library(NamedTuple):
    soname: str
    names: str  # A pattern for the start of its functions' names.
    not_supported: int  # Its status for that, or its nearest.
    symbol_version: str = ""  # Where it is not the soname.


CUDART = Library("libcudart.so.13", "_*cuda[A-Z]", 801)
LIBRARIES = (
    CUDART,
    Library("libcublas.so.13", "cublas(?!Lt)", 15),
    Library("libcublasLt.so.13", "cublasLt", 15),
    Library("libcudnn.so.9", "cudnn", 3000),
    Library("libcufft.so.12", "cufft", 16),
    Library("libcufile.so.0", "cuFile", -1),
    Library("libcupti.so.13", "cupti", 27),
    Library("libcurand.so.10", "curand", 999),
    Library("libcusolver.so.12", "cusolver", 9),
    Library("libcusparse.so.12", "cusparse(?!Lt)", 10),
    Library("libcusparseLt.so.0", "cusparseLt", 10),
    Library("libnccl.so.2", "p?nccl", 5),
    Library("libnvrtc.so.13", "nvrtc", 11),
    Library("libnvshmem_host.so.3", r"(_Z\d+)?nvshmem", -1, "NVSHMEM"),
)


@functools.cache
def build() -> Path:
    """The folder to put on LD_LIBRARY_PATH."""
    include, names = packages.headers(), _imported_by(packages.torch() / "torch/lib")
    names |= set(re.findall(r"CUDARTAPI (cuda\w+)", (include / "cuda_runtime_api.h").read_text()))
    errors = re.findall(
        r"^[ ,]+(cudaSuccess|cudaError\w+) *= *\d+", (include / "driver_types.h").read_text(), re.M
    )
    with locked("standins"):
        listing = _write("errors.def", (f"ERROR({name})" for name in errors))
        for library in LIBRARIES:
            mine = sorted(name for name in names if re.match(library.names, name))
            _compile(library, mine, include, listing)
    return BUILD / "lib"


def _compile(library: Library, names: list[str], include: Path, errors: Path) -> None:
    stem = library.soname.partition(".")[0]
    rest = _write(f"{stem}.c", ['#include "standin.h"', *map(_fallback, names)])
    version = library.symbol_version or library.soname
    versions = _write(f"{stem}.map", [f"{version} {{ global: *; }};"])
    own = SOURCES.glob("cudart/*.c" if library is CUDART else f"{stem}.c")
    flags = (
        *(f'-DLIBRARY="{stem.removeprefix("lib")}"', f"-DNOT_SUPPORTED={library.not_supported}"),
        *(f"-I{SOURCES}", f"-I{BUILD}", f"-I{include}", "-Wno-unused-parameter", "-g0"),
        *(f"-Wl,--version-script={versions}", "-Wl,-z,nodelete", "-pthread", "-ldl"),
    )
    shared_library(
        BUILD / "lib" / library.soname,
        [*sorted(own), SOURCES / "missing.c", rest],
        flags,
        headers=[*SOURCES.rglob("*.h"), *SOURCES.rglob("*.def"), errors, versions],
    )


def _fallback(name: str) -> str:
    gives_text = name.endswith(("GetErrorString", "GetErrorName")) or name == "ncclGetLastError"
    return f"{'TEXT_' if gives_text else ''}UNLESS_DEFINED({name})"


def _imported_by(folder: Path) -> set[str]:
    """What its libraries use and do not define. The linker puts those symbols first."""
    names = set()
    for path in folder.glob("*.so"):
        with path.open("rb") as file:
            symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
            undefined = itertools.takewhile(lambda it: it["st_shndx"] == "SHN_UNDEF", symbols)
            names |= {symbol.name for symbol in undefined}
    return names


def _write(name: str, lines: Iterable[str]) -> Path:
    BUILD.mkdir(parents=True, exist_ok=True)
    (BUILD / name).write_text("".join(f"{line}\n" for line in lines))
    return BUILD / name
