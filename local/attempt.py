"""One run of a program under one quota on this machine, and what it showed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

from gpufence.agent.hardware.nvml_devices import Device
from gpufence.core.errors import UserError
from gpufence.core.quantity import format_quantity, humanize
from gpufence.core.usage_days import Day
from gpufence.local.child import Exit, run_child
from gpufence.local.node import LocalNode
from gpufence.shim.evidence import read_observations
from gpufence.shim.ledger import DamagedLedgerError, Usage, max_gpus


class DamagedFilesError(UserError):
    def __init__(self, cause: Exception, status: int) -> None:
        super().__init__(f"no figures, since the program damaged its files: {cause}")
        self.exit_status = status


@dataclass(frozen=True, slots=True)
class Attempt:
    quota: int  # On each GPU. With no quota, the size of the largest.
    exit: Exit
    gpus: dict[Device, Usage]  # Those that it used, or tried to.
    day: Day  # As an agent would have recorded it.

    @property
    def succeeded(self) -> bool:
        return self.exit.status == 0


def largest_quota(node: LocalNode, wanted: int | None) -> int:
    """Raises a UserError if this machine cannot give the `wanted` one."""
    if len(node.devices) > max_gpus():
        raise UserError(
            f"a quota covers up to {max_gpus()} GPUs, and this machine has {len(node.devices)}",
            "Name the MIG instances to use in CUDA_VISIBLE_DEVICES; nvidia-smi -L lists them.",
        )
    largest = max(map(_room, node.devices))
    if wanted and wanted > largest:
        raise UserError(
            f"no GPU has {format_quantity(wanted)}: the largest has {humanize(largest)}",
            "Lower --memory; each GPU gets that much.",
        )
    return largest


def attempt(
    node: LocalNode, command: Sequence[str], memory: int | None, silenced: Sequence[int] = ()
) -> Attempt:
    """With no `memory`, nothing is refused."""
    quota = memory or largest_quota(node, None)
    limits = {device.uuid: min(quota, _room(device)) for device in node.devices}
    folder = node.add_pod(limits, audit=memory is None)
    end = run_child(command, node.preloading(node.environment(folder, os.environ)), silenced)
    try:
        ledger = folder.read_usage()
    except (DamagedLedgerError, OSError) as error:
        raise DamagedFilesError(error, end.status) from None
    observations = read_observations(folder.evidence_path, ledger.values(), None)
    gpus = {
        device: usage
        for device in node.devices
        if (usage := ledger[device.uuid]).peak or usage.refusals
    }
    count = max(1, len(gpus))
    day = Day(
        date.min,
        quota * count,
        count,
        pods=1,
        finished=1,
        peak=sum(usage.peak for usage in gpus.values()),
        gpu_peak=max((usage.peak for usage in gpus.values()), default=0),
        context_estimate=max((node.context_estimates[gpu.model] for gpu in gpus), default=0),
        refusals=observations.unmet,
        largest_refused=observations.largest_unmet,
        failed=int(end.status != 0),
        evidence=replace(observations.evidence, succeeded=int(end.status == 0)),
    )
    return Attempt(quota, end, gpus, day)


def describe_refusals(day: Day) -> str:
    """To follow a clause, with its comma."""
    recovered = day.evidence.recovered
    refused = f", {day.refusals + recovered} refused" if day.refusals or recovered else ""
    return refused + (f", {recovered} of them recovered from" if recovered else "")


def _room(device: Device) -> int:
    return device.total - device.reserved
