"""The whole run: which checks, on which GPU, and how they share the time."""

import fnmatch
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from gpufence.agent.hardware.nvml_devices import Device
from gpufence.core.errors import UserError
from gpufence.core.quantity import GIB, humanize
from gpufence.local.node import LocalNode, local_node
from gpufence.local.selftest import report
from gpufence.local.selftest.check import Check, Pod
from gpufence.local.selftest.checks import CHECKS
from gpufence.local.selftest.runner import Result, run_check

SECONDS = 450  # With the last check's clean-up, under 8 minutes.
# This much of its limit is kept for each check, however many hang before it.
KEPT_FRACTION = 1 / 8
ROOM = 2 * GIB  # What the quota leaves beside one context, at least.


def choose(patterns: Sequence[str]) -> list[Check]:
    for pattern in patterns:
        if not fnmatch.filter(CHECKS, pattern):
            raise UserError(f"no check matches {pattern!r}", f"Choose from {', '.join(CHECKS)}.")
    return [
        check
        for name, check in CHECKS.items()
        if not patterns or any(fnmatch.fnmatch(name, pattern) for pattern in patterns)
    ]


def selftest(
    checks: Sequence[Check],
    gpu: int | None,
    simulate: str | None,
    record_path: Path | None,
    tell: Callable[[str], None],
) -> int:
    """The exit status: 0 if something ran and nothing failed."""
    deadline = time.monotonic() + SECONDS
    with local_node(simulate) as node, tempfile.TemporaryDirectory(prefix="gpufence-") as scratch:
        device = _numbered(node.devices, gpu)
        pod = _pod_on(node, device, Path(scratch))
        record = report.Record(node, device, pod, simulate, record_path)
        tell(record.heading())
        for result in run_all(checks, node, pod, deadline):
            tell(report.row(result))
            record.add(result)
    tell(record.summary())
    outcomes = {result.outcome for result in record.results}
    return int("failed" in outcomes or outcomes == {"not run"})


def run_all(
    checks: Sequence[Check], node: LocalNode, pod: Pod, deadline: float
) -> Iterator[Result]:
    for index, check in enumerate(checks):
        left = deadline - time.monotonic()
        kept = KEPT_FRACTION * sum(later.seconds for later in checks[index + 1 :])
        seconds = min(check.seconds, left, max(left - kept, KEPT_FRACTION * check.seconds))
        if check.needs_real_gpu and node.machine:
            yield Result(check.name, not_run="needs a real GPU")
        elif seconds <= 0:
            yield Result(check.name, failures=["no time was left for it"])
        else:
            yield run_check(check, node, pod, seconds)


def _numbered(devices: Sequence[Device], gpu: int | None) -> Device:
    for device in devices:
        if gpu in (None, device.index):
            return device
    choices = ", ".join(f"{device.index} ({device.model})" for device in devices)
    raise UserError(f"there is no GPU {gpu} to run on", f"Choose from {choices}.")


def _pod_on(node: LocalNode, device: Device, scratch: Path) -> Pod:
    context = node.context_estimates[device.model]
    quota = -(-context // GIB) * GIB + ROOM
    # A refusal must be the library's, so the GPU needs room beyond the quota.
    free = device.total - device.reserved - node.nvml.used(device.uuid)
    if free < quota + GIB // 2:
        raise UserError(
            f"GPU {device.index} has {humanize(free)} free, and the checks need "
            f"{humanize(quota + GIB // 2)}",
            "Stop what uses it, or choose another with --gpu.",
        )
    return Pod(device.uuid, quota, context, scratch)
