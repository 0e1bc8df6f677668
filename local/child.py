"""Runs a program as if we were not there: its files, signals and exit status are its own."""

import contextlib
import errno
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpufence.core.errors import UserError

_PASSED_ON = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGWINCH,
}
_STOPPING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_SI_KERNEL = 0x80


class Exit(NamedTuple):
    status: int  # As a shell gives it: 128 + N for death by signal N.
    was_interrupted: bool  # We were told to stop, and passed that on.


class CannotRunError(UserError):
    def __init__(self, program: str, error: OSError) -> None:
        missing = error.errno == errno.ENOENT
        cause = "command not found" if missing else error.strerror
        remedy = "Check its name and PATH." if missing else "Check that it is executable."
        super().__init__(f"cannot run {program!r}: {cause}", remedy)
        self.exit_status = 127 if missing else 126  # As a shell would.


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Enter before any thread starts, so that each signal waits for `run_child`."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
    try:
        yield
    finally:
        while signal.sigtimedwait(_PASSED_ON, 0):  # Too late for the child, and not meant for us.
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def run_child(
    command: Sequence[str], environment: Mapping[str, str], silenced: Sequence[int] = ()
) -> Exit:
    """The descriptors in `silenced` lead to /dev/null."""
    if early := signal.sigtimedwait(_STOPPING, 0):
        return Exit(128 + early.si_signo, True)
    to_null = [(os.POSIX_SPAWN_OPEN, each, os.devnull, os.O_RDWR, 0) for each in silenced]
    try:
        if not command[0]:
            raise FileNotFoundError(errno.ENOENT, "")
        pid = os.posix_spawnp(
            command[0],
            [*command],
            environment,
            file_actions=to_null,
            setsigmask=(),
            setsigdef=_IGNORED_BY_PYTHON,
        )
    except OSError as error:
        raise CannotRunError(command[0], error) from None

    was_interrupted = False
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        received = signal.sigwaitinfo({*_PASSED_ON, signal.SIGCHLD})
        was_interrupted |= received.si_signo in _STOPPING
        if received.si_signo != signal.SIGCHLD and not _came_to_both(received):
            os.kill(pid, received.si_signo)
    status = os.waitstatus_to_exitcode(ended[1])
    was_interrupted |= bool(signal.sigpending() & _STOPPING)  # Ctrl-C may reach the child first.
    return Exit(status if status >= 0 else 128 - status, was_interrupted)


def _came_to_both(received: signal.struct_siginfo) -> bool:
    """The terminal signals the whole foreground group, and one Ctrl-C must not become two."""
    from_keys = (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH)
    return received.si_code == _SI_KERNEL and received.si_signo in from_keys
