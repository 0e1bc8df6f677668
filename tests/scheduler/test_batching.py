import asyncio
from types import SimpleNamespace
from unittest import mock

import pytest

from gpufence.scheduler import batching


class Burst:
    """Bindings that are sent through one batcher, on a clock that the test turns."""

    def __init__(self, timers):
        self.now, self.sent, self.tasks = 1000.0, 0, []
        self._batcher, self._timers = batching.Batcher(), timers

    async def add(self, count=1):
        self.tasks += [asyncio.create_task(self._send()) for _ in range(count)]
        await asyncio.sleep(0)

    async def let_batch_go(self):
        """Returns how long it was to wait."""
        seconds, leave = self._timers.pop()
        leave()
        await asyncio.sleep(0)
        return seconds

    async def end(self):
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)

    async def _send(self):
        with self._batcher:
            await self._batcher.wait_for_turn()
            self.sent += 1
            await asyncio.Future()


@pytest.fixture
async def burst(monkeypatch):
    burst = Burst(timers := [])
    monkeypatch.setattr(batching, "time", SimpleNamespace(monotonic=lambda: burst.now))
    with mock.patch.object(asyncio.get_running_loop(), "call_later", lambda *it: timers.append(it)):
        yield burst
        await burst.end()


async def test_bindings_that_find_one_under_way_leave_together_though_it_has_no_answer(burst):
    await burst.add(5)
    assert burst.sent == 1
    await burst.let_batch_go()
    await burst.add()
    assert burst.sent == 5  # The batch that has left takes no more.


async def test_a_batch_waits_as_long_as_its_burst_has_lasted_up_to_a_limit(burst):
    waits = []
    for lengths in [(0.125, 60), (0.0625,)]:
        await burst.add()
        for seconds in lengths:
            burst.now += seconds
            await burst.add()
            waits.append(await burst.let_batch_go())
        await burst.end()
    assert waits == [0.125, batching.LONGEST_WAIT_SECONDS, 0.0625]


async def test_a_binding_goes_at_once_after_those_before_it_were_cancelled(burst):
    await burst.add(2)
    await burst.end()
    await burst.add()
    assert burst.sent == 2
