"""The demo's last table. Use comes from NVML; the rest is the pod's ledger."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from gpufence.core.quantity import format_quantity
from gpufence.local.demo.workload import RunningPod


def report(pods: Sequence[RunningPod], left_out: Sequence[tuple[str, str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    table.add_column("POD", overflow="fold")
    for heading in ("GPU", "QUOTA", "USED", "CONTEXT", "PEAK", "REFUSALS"):
        table.add_column(heading, justify="right", no_wrap=True)
    for pod in pods:
        for row in _rows(pod):
            table.add_row(Text(pod.name), *row)
    for name, state in left_out:
        table.add_row(Text(name), state, *"-----")
    return table


def _rows(pod: RunningPod) -> Iterator[list[str]]:
    indexes = {device.uuid: device.index for device in pod.node.devices}
    for uuid, usage in pod.folder.read_usage().items():
        by_pid = pod.node.nvml.processes(uuid)
        used = sum(by_pid.get(process.pid, 0) for process in pod.processes)
        part = f" ({100 * usage.overhead // used}%)" if used else ""
        from_ledger = [
            format_quantity(usage.overhead) + part,
            format_quantity(usage.peak),
            str(usage.refusals),
        ]
        yield [
            str(indexes[uuid]),
            format_quantity(pod.limits[uuid]),
            format_quantity(used),
            *(from_ledger if pod.request.inject else "---"),
        ]
