"""Random calls from several processes and threads, with forks, stops and kills, against the books.

After every step: the pod holds no more than its quota, what was refused did not fit, and all that
the books leave of the quota can be had. The driver's blocks, pitches and pool steps vary, so that
the library and the simulator do not merely agree with each other.
"""

import contextlib
import functools
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as some
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from gpufence.core.quantity import parse_memory
from gpufence.sim.spec import CHOICES
from tests.native.allocators import ALLOCATORS
from tests.native.driver import keep_freed_memory
from tests.native.pod import GIB, KIB, MIB, Pod
from tests.native.puppet import OUT, OUT_OF_MEMORY, CudaError, Puppet, number

QUOTA, CONTEXT = GIB, 96 * MIB
MOST_EXCESS = 128 * MIB  # As docs/library.md states it.
picks = some.integers(0, 1000)
large_sizes = some.integers(1, 150).map(lambda steps: steps * 2 * MIB)
any_sizes = large_sizes | some.integers(1, 3 * MIB) | some.integers(1, 64 * KIB)


@dataclass
class Process:
    threads: list[Puppet]
    frees: list = field(default_factory=list)
    is_stopped: bool = False


def only_if(condition):
    """Not a precondition: who wins a race varies, and Hypothesis's draws must not depend on it."""

    def decorate(step):
        @functools.wraps(step)
        def guarded(self, **drawn):
            if condition(self):
                step(self, **drawn)

        return guarded

    return decorate


class RandomPod(RuleBasedStateMachine):
    @initialize(
        agent_runs=some.booleans(),
        **{key: some.sampled_from(CHOICES[key]) for key in ("block", "pitch", "pool")},
    )
    def start_pod(self, agent_runs, block, pitch, pool):
        self.cleanup = contextlib.ExitStack()
        state = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
        spec = f",block={block},pitch={pitch},pool={pool}"
        self.pod = self.cleanup.enter_context(Pod(state, QUOTA, CONTEXT, spec=spec))
        self.block, self.pool_step = self.pod.block, max(32 * MIB, parse_memory(pool))
        self.machine = self.pod.machine
        if not agent_runs:
            self.pod.stop_agent()
        self.watcher = self.pod.process()  # Has no pool that could shrink to make room.
        self.processes = [Process([self.pod.process()]) for _ in range(2)]

    def teardown(self):
        if hasattr(self, "cleanup"):
            with self.cleanup:
                for process in self.processes:
                    process.threads[0].kill()
                self.pod.assert_room_is_exact(self.watcher)
                assert self.machine.held() == CONTEXT

    def running(self):
        return [process for process in self.processes if not process.is_stopped]

    def pick(self, pick):
        process = self.running()[pick % len(self.running())]
        return process, process.threads[pick // 10 % len(process.threads)]

    @contextlib.contextmanager
    def refused_only_if_short_of(self, size):
        try:
            yield
        except CudaError as error:
            assert error.code == OUT_OF_MEMORY
            # The ledger rounds each process up to a whole MiB.
            rounding = (self.block < MIB) * len(self.machine.pids()) * MIB
            assert self.machine.held() + size + rounding > QUOTA

    @rule(by_fork=some.booleans())
    @only_if(lambda self: len(self.processes) < 6)
    def start_process(self, by_fork):
        puppet = self.pod.start()
        if by_fork:
            puppet.raw("cuMemFree_v2", 0)  # The parent has opened the pod's files.
            puppet = puppet.spawn("fork")
        with self.refused_only_if_short_of(CONTEXT):
            self.processes.append(Process([puppet.enter()]))

    @rule(pick=picks)
    @only_if(running)
    def start_thread(self, pick):
        process, thread = self.pick(pick)
        process.threads.append(thread.spawn("thread").enter())

    @rule(pick=picks)
    @only_if(running)
    def fork_a_child_that_tries_cuda(self, pick):
        assert self.pick(pick)[1].spawn("fork").raw("cuMemAlloc_v2", OUT, MIB)[0] == 3

    @rule(pick=picks, name=some.sampled_from(sorted(ALLOCATORS)), size=large_sizes)
    @only_if(running)
    def allocate_in_any_way(self, pick, name, size):
        process, thread = self.pick(pick)
        from_pool = "async" in name.partition(",")[0] or "pool" in name
        size += -size % self.block
        with self.refused_only_if_short_of(size + from_pool * self.pool_step):
            process.frees.append(ALLOCATORS[name](thread, size))

    @rule(orders=some.lists(some.tuples(picks, any_sizes), min_size=2, max_size=12))
    @only_if(running)
    def allocate_at_once(self, orders):
        self.machine.reset_peak()
        orders = [(*self.pick(pick), size) for pick, size in orders]
        for _, thread, size in orders:
            thread.send("cuMemAlloc_v2", OUT, size)
        results = [thread.receive() for _, thread, _ in orders]
        for (process, thread, _), (result, address) in zip(orders, results, strict=True):
            assert result in (0, OUT_OF_MEMORY)
            if not result:
                process.frees.append(functools.partial(thread.cuMemFree_v2, number(address)))
        # A small allocation may open a block, and be taken back.
        assert self.machine.peak() <= QUOTA + sum(
            self.block for *_, size in orders if size < self.block
        )

    @rule(pick=picks, which=picks)
    @only_if(running)
    def free(self, pick, which):
        process, thread = self.pick(pick)
        if process.frees:
            process.frees.pop(which % len(process.frees))()
            thread.cuCtxSynchronize()

    @rule(pick=picks)
    @only_if(running)
    def let_the_pool_keep_memory(self, pick):
        thread = self.pick(pick)[1]
        keep_freed_memory(thread, thread.cuDeviceGetDefaultMemPool(OUT, 0))

    @rule(pick=picks, size=any_sizes)
    @only_if(running)
    def use_another_context(self, pick, size):
        thread = self.pick(pick)[1]
        with self.refused_only_if_short_of(CONTEXT):
            context = thread.cuCtxCreate_v2(OUT, 0, 0)
            with self.refused_only_if_short_of(size + self.block):
                thread.alloc(size)
            self.books_are_exact()
            thread.cuCtxDestroy_v2(context)

    @rule(pick=picks)
    @only_if(running)
    def reset(self, pick):
        process, thread = self.pick(pick)
        thread.cuDevicePrimaryCtxReset(0)
        process.frees.clear()
        for each in process.threads:
            each.enter()

    @rule(pick=picks, size=large_sizes, after=some.booleans(), kill=some.booleans())
    @only_if(running)
    def interrupt_an_allocation(self, pick, size, after, kill):
        process, thread = self.pick(pick)
        if self.machine.held() + size + 8 * MIB > QUOTA:
            return
        with self.machine.paused("cuMemAlloc", after=after or not kill):
            thread.send("cuMemAlloc_v2", OUT, size)
            self.machine.wait_until_inside("cuMemAlloc")
            thread.kill() if kill else thread.stop()
        if kill:
            self.processes.remove(process)
        else:
            self.books_are_exact()
            thread.resume()
            assert thread.receive()[0] == 0

    @rule(pick=picks, kill=some.booleans())
    @only_if(lambda self: self.processes)
    def signal(self, pick, kill):
        process = self.processes[pick % len(self.processes)]
        if kill:
            process.threads[0].kill()
            self.processes.remove(process)
        else:
            process.threads[0].resume() if process.is_stopped else process.threads[0].stop()
            process.is_stopped = not process.is_stopped

    @invariant()
    def books_are_exact(self):
        assert self.machine.held() <= QUOTA
        assert self.machine.peak() <= QUOTA + MOST_EXCESS
        self.pod.assert_room_is_exact(self.watcher)


RandomPod.TestCase.settings = settings(max_examples=40, stateful_step_count=60)
TestRandomPod = RandomPod.TestCase
