"""The agent's end of the library's socket."""

import asyncio
import contextlib
import os
import socket
import threading

import pytest

from gpufence.agent.hardware.nvml import NvmlError
from gpufence.agent.quota import sockets as measuring
from gpufence.agent.quota.sockets import listen


async def ask(folder, question):
    reader, writer = await asyncio.open_unix_connection(f"{folder.name}/socket")
    writer.write(question)
    try:
        return await reader.read()
    except ConnectionResetError:
        return b""
    finally:
        writer.close()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(measuring, "ANSWER_SECONDS", 100)
    return tmp_path / "agent"


def two_processes(uuid):
    if uuid != "GPU-a":
        raise NvmlError("no such GPU")
    return {os.getpid(): 123, 1: 456}


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (b"1 used GPU-a\n", b"123\n"),
        (b"1 used GPU-b\n", b"0\n"),
        (b"2 used GPU-a\n", b""),
        (b"1 used \xff\n", b""),
        (b"x" * 1000, b""),
    ],
)
async def test_a_process_learns_its_own_figure_or_nothing(folder, question, answer):
    async with measuring.serve_measurements(folder, two_processes):
        assert await ask(folder, question) == answer
        assert await ask(folder, b"1 used GPU-a\n") == b"123\n"
        assert (folder / "socket").stat().st_mode & 0o777 == 0o666


async def test_a_silent_client_is_dropped(folder, monkeypatch):
    monkeypatch.setattr(measuring, "ANSWER_SECONDS", 0.01)
    async with measuring.serve_measurements(folder, two_processes):
        assert await ask(folder, b"") == b""


async def test_no_answer_comes_from_a_sample_older_than_its_question(folder):
    begun, go_on, samples = threading.Event(), threading.Event(), iter(range(1, 100))

    def slow(_):
        sample = next(samples)
        begun.set()
        go_on.wait()
        return {os.getpid(): sample}

    async with measuring.serve_measurements(folder, slow):
        first = asyncio.create_task(ask(folder, b"1 used GPU-a\n"))
        await asyncio.to_thread(begun.wait)
        late = asyncio.gather(*(ask(folder, b"1 used GPU-a\n") for _ in range(5)))
        await ask(folder, b"\n")  # Lets the late ones arrive.
        go_on.set()
        assert await first == b"1\n"
        assert b"1\n" not in await late


async def test_a_flood_fills_its_own_pods_queue_and_no_other(folder):
    asked = []
    sockets = measuring.Sockets(lambda uuid: asked.append(uuid) or two_processes(uuid))
    with contextlib.ExitStack() as flood:
        async with contextlib.aclosing(sockets):
            sockets.serve(folder, listen(folder), ["GPU-a"])
            sockets.serve(folder.with_name("vandal"), listen(folder.with_name("vandal")), ["GPU-a"])
            assert await ask(folder.with_name("vandal"), b"1 used GPU-b\n") == b"0\n"
            connected = 0
            for _ in range(2 * measuring.MOST_QUEUED):
                silent = flood.enter_context(socket.socket(socket.AF_UNIX))
                silent.setblocking(False)
                connected += not silent.connect_ex("vandal/socket")
                await asyncio.sleep(0)
            assert connected <= measuring.MOST_QUEUED + measuring.MOST_OPEN + 1
            assert await ask(folder, b"1 used GPU-a\n") == b"123\n"
    assert asked == ["GPU-a"]


async def test_questions_past_the_rate_wait_their_turn(folder):
    async with contextlib.aclosing(measuring.Sockets(two_processes, rate=1e-6)) as sockets:
        for name in ("agent", "other"):
            sockets.serve(folder.with_name(name), listen(folder.with_name(name)))
        for _ in range(measuring.MOST_QUEUED):
            assert await ask(folder, b"1 used GPU-a\n") == b"123\n"
        one_too_many = asyncio.create_task(ask(folder, b"1 used GPU-a\n"))
        for _ in range(5):
            assert await ask(folder.with_name("other"), b"1 used GPU-a\n") == b"123\n"
        assert not one_too_many.done()
        one_too_many.cancel()
