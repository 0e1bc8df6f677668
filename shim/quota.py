"""The quota file: what the agent tells a pod's library. native/quota.c reads it."""

import re
from dataclasses import dataclass
from typing import Self

from gpufence.core.errors import UserError
from gpufence.core.raw import check_version
from gpufence.shim.ledger import max_gpus

VERSION = 1
LONGEST_FILE = 4096
TOO_MANY_BYTES = 1 << 42
LARGEST_LIMIT = TOO_MANY_BYTES - (1 << 20)

_HEADING = re.compile(r"gpufence-quota ([0-9]{1,13})\n")
_BODY = re.compile(r"mode (enforce|audit)\n((?:gpu .*\n)*)end\n")
_GPU = re.compile(r"gpu ([!-~]{1,47}) limit ([0-9]{1,13}) context ([0-9]{1,13})")


class DamagedQuotaError(ValueError):
    """The library would refuse it too."""


@dataclass(frozen=True, slots=True)
class GpuQuota:
    uuid: str
    request: int  # The file calls it the limit. The control page may allow more.
    context_estimate: int


@dataclass(frozen=True, slots=True)
class Quota:
    gpus: tuple[GpuQuota, ...]
    audit: bool = False  # Count what would be refused, and refuse nothing.

    def encode(self) -> str:
        if len(self.gpus) > max_gpus():
            raise UserError(f"a pod can use at most {max_gpus()} GPUs", "Ask for fewer.")
        lines = (
            f"gpufence-quota {VERSION}",
            f"mode {'audit' if self.audit else 'enforce'}",
            *map(_encode_gpu, self.gpus),
            "end\n",
        )
        text = "\n".join(lines)
        if [gpu.uuid for gpu in self.decode(text).gpus] != [gpu.uuid for gpu in self.gpus]:
            raise DamagedQuotaError("not a quota file: a UUID has several lines")
        return text

    @classmethod
    def decode(cls, text: str) -> Self:
        """Raises DamagedQuotaError or NewerFormatError."""
        heading = _HEADING.match(text)
        if not heading or not 0 < int(heading[1]) < TOO_MANY_BYTES:
            raise DamagedQuotaError("not a quota file: it has no version")
        check_version(int(heading[1]), VERSION)
        body = _BODY.fullmatch(text, heading.end()) if len(text) <= LONGEST_FILE else None
        if not body:
            raise DamagedQuotaError("not a quota file: it has no mode or no end")
        gpus = tuple(map(_decode_gpu, body[2].split("\n")[:-1]))
        if len(gpus) > max_gpus() or len({gpu.uuid for gpu in gpus}) < len(gpus):
            raise DamagedQuotaError(f"not a quota file: over {max_gpus()} GPUs, or one twice")
        return cls(gpus, audit=body[1] == "audit")


def _encode_gpu(gpu: GpuQuota) -> str:
    request = min(gpu.request, LARGEST_LIMIT)
    return f"gpu {gpu.uuid} limit {request} context {gpu.context_estimate}"


def _decode_gpu(line: str) -> GpuQuota:
    found = _GPU.fullmatch(line)
    if not found or max(int(found[2]), int(found[3])) >= TOO_MANY_BYTES:
        raise DamagedQuotaError(f"not a quota file: the library could not read {line[:100]!r}")
    return GpuQuota(found[1], int(found[2]), int(found[3]))
