"""Bad input for both sides of each of a pod's files. The C side runs under ASan and UBSan."""

import contextlib
import os
import re
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gpufence.agent.quota.sockets import serve_measurements
from gpufence.core.errors import NewerFormatError
from gpufence.core.quantity import MIB
from gpufence.local.background import in_background
from gpufence.shim.folder import PodFolder
from gpufence.shim.quota import DamagedQuotaError, GpuQuota, Quota
from tests.fuzzing import spliced
from toolchain import native
from toolchain.zig import ROOT, compile_c

PIECES = (
    b"",
    b" ",
    b"\n",
    b"\r",
    b"\0",
    b"\t",
    b"+",
    b"-",
    b"0",
    b"2",
    b"\xb2",
    b"9" * 13,
    b"x" * 48,
)
SIZES = st.integers(0, 2**42 - 1)
QUOTAS = st.builds(
    Quota,
    st.lists(
        st.builds(GpuQuota, st.text("GPU-01", min_size=1, max_size=47), SIZES, SIZES),
        max_size=16,
        unique_by=lambda gpu: gpu.uuid,
    ).map(tuple),
    st.booleans(),
)


def quota_of(*lines):
    return b"\n".join((b"gpufence-quota 1", b"mode audit", *lines, b"end\n"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return PodFolder(tmp_path_factory.mktemp("pod"))


@pytest.fixture(scope="module")
def in_c(folder):
    sources = [native.NATIVE / f"{name}.c" for name in ("binding", "ledger", "quota")]
    program = compile_c(
        ROOT / "build/tests/parsers",
        [Path(__file__).with_name("parsers.c"), *sources],
        headers=[*native.HEADERS, native.NATIVE / "agent.c"],
        sanitize="address,undefined",
    )
    running = {}

    def parse(kind, data):
        if kind not in running:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            started = subprocess.Popen([program, kind, folder.path], **pipes)
            running[kind] = stack.enter_context(started)
        running[kind].stdin.write(struct.pack("I", len(data)) + data)
        line = running[kind].stdout.readline()
        assert line, "the parser crashed"
        return line.decode().split()

    with contextlib.ExitStack() as stack:
        yield parse


@given(spliced(QUOTAS.map(lambda quota: quota.encode().encode()), PIECES))
@example(quota_of(b"gpu a limit +1 context 1"))
@example(quota_of(b"gpu a  limit 1 context 1"))
@example(quota_of(b"gpu a limit 4398046511104 context 1"))
@example(quota_of(b"gpu a limit 1 context 1", b"gpu a limit 2 context 1"))
@example(quota_of(*(b"gpu %d limit 1 context 1" % gpu for gpu in range(17))))
@example(quota_of().replace(b"\n", b"\r\n"))
@example(quota_of() + b"\0more")
@example(quota_of() + b" " * 10_000)
@example(b"gpufence-quota 2\n" + bytes(10_000))
def test_the_agent_and_the_library_read_any_quota_file_alike(folder, in_c, data):
    librarys = in_c("quota", data)
    try:
        quota = folder.read_quota()
    except DamagedQuotaError:
        assert librarys == ["damaged"]
    except NewerFormatError:
        assert librarys == ["newer"]
    else:
        figures = (
            each for gpu in quota.gpus for each in (gpu.uuid, gpu.request, gpu.context_estimate)
        )
        assert librarys == ["audit" if quota.audit else "enforce", *map(str, figures)]


def test_a_huge_quota_file_is_refused_unread(tmp_path):
    (folder := PodFolder(tmp_path)).quota_path.write_bytes(quota_of())
    os.truncate(folder.quota_path, 2**40)
    with pytest.raises(DamagedQuotaError):
        folder.read_quota()


@given(spliced(st.integers(0, 2**43).map(b"%d\n".__mod__), PIECES))
@example(b"-0\n")
@example(b" 5\n")
@example(b"5\n6\n")
def test_the_library_takes_a_sound_answer_and_no_other(in_c, data):
    sound = re.fullmatch(rb"[0-9]{1,13}\n", data) and int(data) < 2**42
    assert in_c("answer", data) == [str(int(data) if sound else 0)]


# By word: the header; the first GPU's count of slots, balances and overhead; and past the end.
SLOTS_USED, BALANCES, OVERHEAD, END = 2050, 2054, 3078, 26_690
PLACES = st.sampled_from((SLOTS_USED, BALANCES, BALANCES + 1, BALANCES + 2, OVERHEAD))
WORDS = st.sampled_from((0, 1, 2, 1024, 1025, 2**24, 2**64 - 1)) | st.integers(0, 2**64 - 1)


@given(st.dictionaries(PLACES | st.integers(0, END + 100), WORDS, max_size=12))
@example({0: 0})
@example({1: 0})
@example({1: 2, END: 0})
@example({END: 0})
@example({SLOTS_USED: 2**64 - 1, BALANCES: 2**64 - 1, OVERHEAD: 2**64 - 1})
def test_any_ledger_is_refused_or_read_as_its_living_processes_wrote_it(in_c, words):
    read = in_c("ledger", b"".join(struct.pack("=HQ", *word) for word in words.items()))
    if 0 not in words and words.get(1, 1) > 1:
        assert read == ["newer"]
    elif 0 in words or words.get(1) == 0 or max(words, default=0) >= END:
        assert read == ["damaged"]
    else:
        living = range(min(2, words.get(SLOTS_USED, 0)))
        balances = [words.get(BALANCES + slot, 0) % 2**24 for slot in living]
        held, overhead, processes = map(int, read)
        is_export = [words.get(OVERHEAD, 0) >> (32 * slot + 31) & 1 for slot in living]
        own = [balance for balance, export in zip(balances, is_export, strict=True) if not export]
        assert (held, processes) == (sum(balances) * MIB, sum(map(bool, own)))
        assert overhead <= held


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    descriptor = os.open(folder, os.O_PATH)  # The path may be too long for an address.

    def ask(question):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(f"/proc/self/fd/{descriptor}/socket")
            with contextlib.suppress(ConnectionError):
                connection.sendall(question)
                connection.shutdown(socket.SHUT_WR)
                return connection.recv(100)
        return b""

    with in_background(serve_measurements(folder, lambda uuid: {os.getpid(): len(uuid)})):
        yield ask
    os.close(descriptor)


@given(spliced(st.just(b"1 used GPU-a\n"), PIECES))
@example(b"1 used " + b"x" * 47 + b"\n")
@example(b"1 used " + b"x" * 48 + b"\n")
@example(b"1 used " + b"x" * 1_000_000)
def test_the_agent_answers_a_sound_question_and_outlives_any_other(ask, data):
    sound = re.fullmatch(rb"1 used ([!-~]{1,47})\n", data)
    assert ask(data) == (b"%d\n" % len(sound[1]) if sound else b"")
    assert ask(b"1 used GPU-a\n") == b"5\n"
