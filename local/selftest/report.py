"""A run's results, as a table for people and as a record in JSON."""

import collections
import dataclasses
import datetime
import hashlib
import json
import platform
import textwrap
from pathlib import Path
from typing import Any

from gpufence.agent.hardware.nvml_devices import Device
from gpufence.core.errors import UserError
from gpufence.local.node import LocalNode
from gpufence.local.selftest.check import TOLERANCE, Pod, mib
from gpufence.local.selftest.runner import Result
from gpufence.shim.files import LIBRARY

FORMAT_VERSION = 1
OUTCOMES = ("passed", "failed", "measured", "not run")
WIDTH = 120
SHOWN_OUTPUT_LINES = 12
_INDENT = " " * 42


class Record:
    """Saved after every check, so a run that is cut short loses nothing."""

    def __init__(
        self, node: LocalNode, device: Device, pod: Pod, simulate: str | None, path: Path | None
    ) -> None:
        self._path = path
        self.results: list[Result] = []
        self._about: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "simulated": simulate,
            "gpu": {
                "index": device.index,
                "model": device.model,
                "total_bytes": device.total,
                "reserved_bytes": device.reserved,
                "foreign_bytes": node.nvml.used(device.uuid),
            },
            "driver": node.nvml.driver_version(),
            "system": platform.platform(),
            "python": platform.python_version(),
            "library_sha256": hashlib.sha256(LIBRARY.read_bytes()).hexdigest(),
            "quota_bytes": pod.quota,
            "context_estimate_bytes": pod.context_estimate,
        }
        self._save()

    def add(self, result: Result) -> None:
        self.results.append(result)
        self._save()

    def heading(self) -> str:
        about, gpu = self._about, self._about["gpu"]
        kind = "SIMULATED GPU" if about["simulated"] else "GPU"
        lines = [
            f"{kind} {gpu['index']}: {gpu['model']}, {mib(gpu['total_bytes'])}, "
            f"driver {about['driver']}. Quota {mib(about['quota_bytes'])}, "
            f"context {mib(about['context_estimate_bytes'])}."
        ]
        if gpu["foreign_bytes"] > TOLERANCE:
            lines += [f"Others hold {mib(gpu['foreign_bytes'])}. If that changes, checks may fail."]
        return "\n".join([*lines, "", f"{'OUTCOME':9}{'CHECK':25}{'TIME':>6}  FINDINGS"])

    def summary(self) -> str:
        names = collections.defaultdict(list)
        for result in self.results:
            names[result.outcome].append(result.name)
        lines = [
            _wrap(f"{outcome}: {', '.join(names[outcome])}", "")
            for outcome in ("not run", "failed")
            if names[outcome]
        ]
        counts = ", ".join(f"{len(names[outcome])} {outcome}" for outcome in OUTCOMES)
        where = "a SIMULATED GPU, which proves nothing about a real one"
        where = where if self._about["simulated"] else self._about["gpu"]["model"]
        return "\n".join(["", *lines, f"{counts}, on {where}."])

    def _save(self) -> None:
        if not self._path:
            return
        checks = [{"outcome": r.outcome} | dataclasses.asdict(r) for r in self.results]
        try:
            self._path.write_text(json.dumps(self._about | {"checks": checks}, indent=1) + "\n")
        except OSError as error:
            raise UserError(
                f"cannot write {self._path}: {error.strerror}", "Choose another --record."
            ) from None


def row(result: Result) -> str:
    facts = " ".join(_fact(name, value) for name, value in result.facts.items())
    findings = filter(None, (*(f"! {text}" for text in result.failures), result.not_run, facts))
    text = "\n".join(_wrap(finding, _INDENT) for finding in findings).lstrip()
    outcome = "FAILED" if result.failures else result.outcome
    lines = [f"{outcome:9}{result.name:25}{result.seconds:5.1f}s  {text}".rstrip()]
    if result.failures:
        lines += [f"    | {line}" for line in result.output.splitlines()[-SHOWN_OUTPUT_LINES:]]
    return "\n".join(lines)


def _wrap(text: str, indent: str) -> str:
    return textwrap.fill(
        text, WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )


def _fact(name: str, value: Any) -> str:
    if isinstance(value, dict):
        unit = name[name.rfind("_") :] if name.endswith(("_bytes", "_seconds")) else ""
        inner = " ".join(_fact(f"{key}{unit}", each) for key, each in value.items())
        return f"{name.removesuffix(unit)}({inner})"
    if name.endswith("_bytes"):
        return f"{name.removesuffix('_bytes')}={mib(value)}"
    if name.endswith("_seconds"):
        scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "us")
        return f"{name.removesuffix('_seconds')}={value * scale:.3g}{unit}"
    return f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
