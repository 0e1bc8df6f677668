"""PyTorch under a quota."""

import functools
import time
from typing import Any

from gpufence.core.quantity import MIB
from gpufence.local.selftest.allocators import Undo
from gpufence.local.selftest.check import FRAMEWORK_SECONDS, Checks, Trial
from gpufence.local.selftest.filling import hold_to_quota, note_reading
from gpufence.local.selftest.peer import Peer
from gpufence.local.selftest.training import DEVICE, Training, pytorch

checks = Checks(needs_real_gpu=True, seconds=FRAMEWORK_SECONDS)

_SETTING = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")  # Its new name, and its old.
EXPANDABLE = dict.fromkeys(_SETTING, "expandable_segments:True")
ASYNC = dict.fromkeys(_SETTING, "backend:cudaMallocAsync")
SHARED = 256 * MIB


def _hold(trial: Trial) -> None:
    torch = pytorch()

    def take(size: int) -> Undo:
        return [torch.empty(size, dtype=torch.uint8, device=DEVICE)].clear

    def trim() -> None:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()

    trim()
    hold_to_quota(trial, take, trim, refusal=torch.cuda.OutOfMemoryError)


@checks.add("pytorch-without-library", held=False)
def without_library(trial: Trial) -> None:
    """If this fails too, the fault is not the library's."""
    torch = pytorch()
    trial.note(pytorch=str(torch.__version__), cuda=torch.version.cuda)
    trial.expect_computed(Training().learns(), "the loss did not fall")
    trial.note(used_bytes=trial.read().used, reserved_bytes=torch.cuda.memory_reserved())


def _allocator_in_use() -> str:
    torch = pytorch()
    if torch.cuda.get_allocator_backend() != "native":
        return "async"
    expands = any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
    return "expandable" if expands else "default"


def _through(allocator: str, trial: Trial) -> None:
    torch, training = pytorch(), Training()
    trial.expect_computed(training.learns(), "the loss did not fall")
    totals = {
        "mem_get_info": torch.cuda.mem_get_info()[1],
        "properties": torch.cuda.get_device_properties(0).total_memory,
    }
    trial.note(total_bytes=totals)
    for source, total in totals.items():
        trial.expect_size(f"the total in {source}", total, trial.pod.cuda_total, 0)
    _hold(trial)
    trial.expect_computed(training.learns(), "the loss did not fall after a refusal")
    trial.expect(
        _allocator_in_use() == allocator, f"PyTorch did not take the {allocator} allocator"
    )


for _name, _environment in {"default": {}, "expandable": EXPANDABLE, "async": ASYNC}.items():
    checks.add(f"pytorch-{_name}", environment=_environment)(functools.partial(_through, _name))


@checks.add("pytorch-graph-async", environment=ASYNC)
@checks.add("pytorch-graph")
def graph(trial: Trial) -> None:
    torch, training = pytorch(), Training()
    side = torch.cuda.Stream()  # PyTorch asks for a warm-up away from the default stream.
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            training.step()
    torch.cuda.current_stream().wait_stream(side)

    training.model.zero_grad(set_to_none=True)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        loss = training.step()
    losses = []
    for _ in range(10):
        captured.replay()
        losses.append(loss.item())
    trial.expect_computed(losses[-1] < losses[0], "the loss did not fall in replays")
    _hold(trial)
    captured.replay()
    trial.expect_computed(loss.item() < losses[0], "a replay after a refusal went wrong")


@checks.add("pytorch-dataloader")
def dataloader(trial: Trial) -> None:
    """Workers forked from a process that has a context neither take from the pod nor give back."""
    torch = pytorch()
    total = torch.zeros(1, device=DEVICE)
    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(torch.ones(256)),
        batch_size=8,
        num_workers=2,
        pin_memory=True,
        multiprocessing_context="fork",
    )
    counts = set()
    for _ in range(2):
        for (batch,) in loader:
            total += batch.to(DEVICE, non_blocking=True).sum()
            counts.add(trial.read().processes)
    trial.expect_computed(total.item() == 512, "batches were lost")
    trial.expect(counts == {1}, f"the ledger showed {sorted(counts)} processes, not 1")
    _hold(trial)


_received: list[Any] = []


def _warm_up() -> None:
    pytorch().zeros(1, dtype=pytorch().uint8, device=DEVICE).add_(1).item()


def _keep_and_add_one(tensor: Any) -> None:
    _received.append(tensor.add_(1))
    pytorch().cuda.synchronize()


@checks.add("pytorch-ipc")
def ipc(trial: Trial) -> None:
    """A tensor that two of a pod's processes share is charged once."""
    torch = pytorch()  # Importing it teaches multiprocessing to send tensors by handle.
    tensor = torch.zeros(SHARED, dtype=torch.uint8, device=DEVICE)
    torch.cuda.synchronize()
    with Peer() as receiver:
        receiver.call(_warm_up)
        receiver.call(_refresh)
        before = note_reading(trial, "apart")
        receiver.call(_keep_and_add_one, tensor)
        receiver.call(_refresh)
        after = note_reading(trial, "shared")
        trial.expect_computed(tensor[-1].item() == 1, "the receiver's write did not arrive")
        trial.expect(after.processes == 2, f"the ledger shows {after.processes} processes")
        rise = after.ledger - before.ledger
        trial.expect_size(
            "the ledger's rise", rise, after.whole_gpu - before.whole_gpu, SHARED // 4
        )
        receiver.call(_forget)


def _refresh() -> None:
    """The library measures again for a view, unless it just has."""
    time.sleep(0.2)
    pytorch().cuda.mem_get_info()


def _forget() -> None:
    _received.clear()
