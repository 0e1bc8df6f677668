"""Sends the Bindings of a burst together, which costs less than sending each as it comes."""

import asyncio
import time

LONGEST_WAIT_SECONDS = 0.25


class Batcher:
    """A Binding goes out at once if no other is under way. Otherwise it joins the next batch.

    A batch needs one reading of the Lease and few commits in etcd, and wakes each process once.
    It waits no longer than the burst has lasted, so a small burst is hardly delayed.
    Batches leave by the clock, so a Binding that gets no answer holds up no other.
    A Binding counts as under way for the length of its `with` block.
    """

    def __init__(self) -> None:
        self._under_way = 0
        self._burst_began = 0.0
        self._next: asyncio.Event | None = None

    def __enter__(self) -> None:
        if not self._under_way:
            self._burst_began = time.monotonic()
        self._under_way += 1

    def __exit__(self, *outcome: object) -> None:
        self._under_way -= 1

    async def wait_for_turn(self) -> None:
        if self._under_way == 1:
            return
        if self._next is None or self._next.is_set():
            self._next = asyncio.Event()
            seconds = min(time.monotonic() - self._burst_began, LONGEST_WAIT_SECONDS)
            asyncio.get_running_loop().call_later(seconds, self._next.set)
        await self._next.wait()
