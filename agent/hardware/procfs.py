"""What the kernel says of a process on the node."""

import os
from dataclasses import dataclass

_LONGEST_FILE = 16384
_EXITING = 0x4  # PF_EXITING, in the flags.


@dataclass(frozen=True, slots=True)
class Program:
    pid: int
    name: str
    started: int  # In ticks since boot. With the pid, it names one process for good.


def read_proc(pid: int, name: str) -> str:
    """Empty if there is no such process. It is called for every process in every sample."""
    try:
        descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            return os.read(descriptor, _LONGEST_FILE).decode(errors="replace")
        finally:
            os.close(descriptor)
    except OSError:
        return ""


def living_program(pid: int) -> Program | None:
    """None once it has begun to exit, which can be long before NVML stops listing it."""
    head, _, tail = read_proc(pid, "stat").rpartition(") ")
    fields = tail.split()
    if not head or int(fields[6]) & _EXITING:
        return None
    return Program(pid, head.partition("(")[2], int(fields[19]))
