"""Builds the preloaded library, and the ledger code that cffi binds."""

import platform
import shutil
from pathlib import Path

from toolchain.zig import ROOT, compile_c, shared_library

NATIVE = ROOT / "native"
OUTPUT = ROOT / "shim/lib"
HEADERS = [*NATIVE.rglob("*.h"), NATIVE / "hooks.def", NATIVE / "versions.map"]
SOURCES = sorted(path for path in NATIVE.rglob("*.c") if path.name != "binding.c")
PRELOAD_FLAGS = (
    "-Wno-deprecated-declarations",  # old entry points are hooked too
    "-Wl,-Bsymbolic",  # the table must name our hooks, whoever else defines them
    f"-Wl,--version-script={NATIVE / 'versions.map'}",
)


def build_preload(folder: Path = OUTPUT, arch: str = platform.machine()) -> Path:
    flags = (
        *PRELOAD_FLAGS,
        "-flto",
        "-fomit-frame-pointer",
        "-fno-stack-protector",  # on aarch64 it needs a symbol of glibc's loader, which musl lacks
        "-Wl,-z,lazy",  # a process that never uses CUDA should not pay to bind our imports
        "-Wl,-z,nodelete",
    )
    return shared_library(folder / "libgpufence.so", SOURCES, flags, headers=HEADERS, arch=arch)


def build_sanitized(folder: Path, sanitize: str) -> Path:
    # A sanitizer calls dlsym while it starts, before any code that it checks can run.
    early = [NATIVE / "loader" / name for name in ("lookup.c", "loader.c", "objects.c")]
    flags = ["-c", "-fPIC", "-fvisibility=hidden"]
    sources = [
        compile_c(folder / f"{path.stem}.o", [path], flags, headers=HEADERS)
        if path in early
        else path
        for path in SOURCES
    ]
    output = folder / "libgpufence.so"
    return shared_library(output, sources, PRELOAD_FLAGS, headers=HEADERS, sanitize=sanitize)


def build() -> None:
    build_preload()
    sources = [NATIVE / "binding.c", NATIVE / "ledger.c"]
    shared_library(OUTPUT / "libgpufence-ledger.so", sources, headers=HEADERS)
    shutil.copyfile(NATIVE / "binding.h", OUTPUT / "binding.h")
