"""Runs one check in a process of its own, and reads NVML for it from outside the library."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from gpufence.core.errors import GpufenceError
from gpufence.local.node import LocalNode
from gpufence.local.selftest.check import TOLERANCE, Check, Pod, Reading
from gpufence.shim.ledger import DamagedLedgerError

KEPT_OUTPUT = 16_384
POLL_SECONDS = 0.02
GRACE_SECONDS = 2  # For a process to print its stack, and for the driver to take its memory back.
# These would choose another allocator or device than the one that a check is about.
_WITHHELD = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "XLA_", "JAX_PLATFORM", "CUPY_GPU_")


@dataclass
class Result:
    name: str
    facts: dict[str, Any] = field(default_factory=dict)
    expectations: int = 0
    failures: list[str] = field(default_factory=list)
    not_run: str | None = None
    seconds: float = 0
    output: str = ""

    @property
    def outcome(self) -> str:
        if self.failures:
            return "failed"
        if self.not_run:
            return "not run"
        return "passed" if self.expectations else "measured"


def run_check(check: Check, node: LocalNode, pod: Pod, seconds: float) -> Result:
    result, start = Result(check.name), time.monotonic()
    try:
        _Run(check, node, pod, result).run(seconds)
    except (GpufenceError, DamagedLedgerError, OSError) as error:
        result.failures.append(str(error))
    result.seconds = time.monotonic() - start
    return result


class _Run:
    def __init__(self, check: Check, node: LocalNode, pod: Pod, result: Result) -> None:
        self._check, self._node, self._pod, self._result = check, node, pod, result
        self._folder = node.add_pod({pod.uuid: pod.quota})
        self._used_before = node.nvml.used(pod.uuid)
        self._finished = False

    def run(self, seconds: float) -> None:
        ours, theirs = multiprocessing.Pipe()
        with ours, theirs, tempfile.TemporaryFile() as output:
            ours.send((self._check.body, self._pod))
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", f"{__package__}.child", str(theirs.fileno())],
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            try:
                self._serve(ours, seconds)
            finally:
                self._end()
                output.seek(max(0, output.seek(0, os.SEEK_END) - KEPT_OUTPUT))
                self._result.output = output.read().decode(errors="replace")
        self._await_memory()

    def _environment(self) -> dict[str, str]:
        base = {name: text for name, text in os.environ.items() if not name.startswith(_WITHHELD)}
        base |= {"CUDA_VISIBLE_DEVICES": self._pod.uuid, **self._check.environment}
        environment = self._node.environment(self._folder, base)
        return self._node.preloading(environment) if self._check.held else environment

    def _serve(self, child: Connection, seconds: float) -> None:
        """Until the process ends: a crash while it exits is a failure too."""
        deadline = time.monotonic() + seconds
        while (status := self._child.poll()) is None or child.poll():
            if time.monotonic() > deadline:
                self._result.failures.append(f"did not end within {seconds:.0f} s")
                self._child.send_signal(signal.SIGABRT)
                self._await_exit()
                return
            if child.poll(POLL_SECONDS):
                self._answer(child, *child.recv())
        if status < 0:
            self._result.failures.append(f"died of signal {-status}: {signal.strsignal(-status)}")
        elif status or not self._finished:
            self._result.failures.append(f"exited with status {status} before its end")

    def _answer(self, child: Connection, kind: str, content: Any) -> None:
        match kind:
            case "read":
                child.send(self._read())
            case "facts":
                self._result.facts |= content
            case "expected":
                self._result.expectations += 1
                self._result.failures += [content] if content else []
            case "not run":
                self._result.not_run = content
            case "finished":
                self._finished = True

    def _read(self) -> Reading:
        listed = self._node.nvml.processes(self._pod.uuid)
        usage = self._folder.read_usage()[self._pod.uuid]
        by_pid = {pid: used for pid, used in listed.items() if self._is_ours(pid)}
        return Reading(by_pid, self._growth(), usage.held, usage.processes, usage.refusals)

    def _growth(self) -> int:
        return self._node.nvml.used(self._pod.uuid) - self._used_before

    def _is_ours(self, pid: int) -> bool:
        try:
            return os.getsid(pid) == self._child.pid
        except (OSError, OverflowError):
            return False

    def _end(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._await_exit()

    def _await_exit(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):  # It may be stuck in the kernel.
            self._child.wait(GRACE_SECONDS)

    def _await_memory(self) -> None:
        """The next check counts from what the GPU holds when it begins."""
        deadline = time.monotonic() + GRACE_SECONDS
        while self._growth() > TOLERANCE and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
