import asyncio

from gpufence.scheduler.batching import Batcher


async def send(batcher, sent, answered):
    with batcher:
        await batcher.wait_for_turn()
        sent.append(asyncio.current_task())
        await answered.wait()


async def test_a_binding_that_is_alone_does_not_wait():
    batcher, sent, answered = Batcher(seconds=3600), [], asyncio.Event()
    answered.set()
    for _ in range(3):
        await send(batcher, sent, answered)
    assert len(sent) == 3


async def test_bindings_that_find_one_under_way_leave_together_even_if_it_is_never_answered():
    batcher, sent, never = Batcher(seconds=0.01), [], asyncio.Event()
    tasks = [asyncio.create_task(send(batcher, sent, never)) for _ in range(5)]
    counts = set()
    while len(sent) < 5:
        await asyncio.sleep(0)
        counts.add(len(sent))
    assert counts == {1, 5}

    tasks.append(asyncio.create_task(send(batcher, sent, never)))
    await asyncio.sleep(0)
    assert len(sent) == 5  # The batch that has left takes no more.
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def test_a_binding_that_is_cancelled_as_it_waits_no_longer_counts():
    batcher, sent, answered = Batcher(seconds=3600), [], asyncio.Event()
    first, second = (asyncio.create_task(send(batcher, sent, answered)) for _ in range(2))
    await asyncio.sleep(0)
    second.cancel()
    answered.set()
    await asyncio.wait([first, second])
    await send(batcher, sent, answered)
    assert sent == [first, asyncio.current_task()]
