"""The ledger, through the library's own C code, so that its layout is defined once."""

import errno
import functools
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import cffi

from gpufence.core.errors import NewerFormatError
from gpufence.shim.files import LIBRARY_DIR


class DamagedLedgerError(Exception):
    """The file is missing or is no ledger. A pod can write anything into its own."""


@dataclass(frozen=True, slots=True)
class Usage:
    """One GPU's figures as the pod's library wrote them. Sizes are in bytes."""

    held: int
    overhead: int
    peak: int
    processes: int
    refusals: int
    last_refused: int


@functools.cache
def binding() -> tuple[cffi.FFI, Any]:
    ffi = cffi.FFI()
    ffi.cdef((LIBRARY_DIR / "binding.h").read_text().replace("#pragma once", ""))
    return ffi, ffi.dlopen(str(LIBRARY_DIR / "libgpufence-ledger.so"))


def max_gpus() -> int:
    return int(binding()[1].GPUFENCE_MAX_GPUS)


def format_ledger(descriptor: int) -> None:
    if error := binding()[1].gpufence_ledger_format(descriptor):
        raise OSError(error, os.strerror(error))


def read_ledger(path: Path) -> list[Usage]:
    """Every GPU's usage, in the quota's order, without what dead processes held.

    Raises DamagedLedgerError or NewerFormatError.
    """
    ffi, library = binding()
    figures = ffi.new("struct gpufence_usage[]", max_gpus())
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as failure:
        raise DamagedLedgerError(f"{path}: {failure.strerror}") from None
    try:
        error = library.gpufence_ledger_read(descriptor, figures)
    finally:
        os.close(descriptor)
    if error == errno.EPROTONOSUPPORT:
        raise NewerFormatError(
            f"{path}: its format version is a later release's. Upgrade gpufence."
        )
    if error:
        reason = "not a ledger" if error == errno.EBADMSG else os.strerror(error)
        raise DamagedLedgerError(f"{path}: {reason}")
    return [Usage(*(getattr(gpu, field.name) for field in fields(Usage))) for gpu in figures]
