"""Unmodified PyTorch under a quota of 4096Mi. The sizes are MiB, from the simulator's books."""

import re

import pytest

QUOTA, CONTEXT, POOL_STEP = 4096, 400, 32
each_allocator = pytest.mark.parametrize("allocator", ["default", "expandable", "async"])


def assert_reached_and_never_passed(found):
    assert QUOTA - POOL_STEP < found["full"] <= found["peak"] <= QUOTA


def size_before(words, message):
    amount, unit = re.search(rf"{words}\D*([\d.]+) (GiB|MiB|bytes)", message).groups()
    return float(amount) * {"GiB": 1024, "MiB": 1, "bytes": 2**-20}[unit]


@each_allocator
def test_the_quota_is_reached_and_never_passed_and_all_comes_back(program, allocator):
    found, _ = program("fill", allocator)
    assert_reached_and_never_passed(found)
    assert found["emptied"] == CONTEXT
    assert found["backend"] == ("cudaMallocAsync" if allocator == "async" else "native")


@each_allocator
def test_too_large_a_tensor_fails_with_true_figures_and_training_goes_on(program, allocator):
    found, _ = program("too_large", allocator)
    message, held = found["message"], found["held"]
    if allocator == "async":
        asked, total, free = "Requested", "Device limit", r"Free \(according to CUDA\)"
    else:
        asked, total, free = "Tried to allocate", "total capacity of", "of which"
        assert size_before("this process has", message) == held
    rounding = 1024 / 200  # PyTorch gives hundredths of a GiB.
    assert size_before(asked, message) == 40 << 10
    assert size_before(total, message) == pytest.approx(QUOTA - CONTEXT, abs=rounding)
    assert size_before(free, message) == pytest.approx(QUOTA - held, abs=rounding)
    assert bool(found["vmm"]) == (allocator == "expandable")
    assert found["peak"] <= QUOTA


@each_allocator
def test_a_captured_training_step_is_charged_and_too_large_a_graph_is_refused(program, allocator):
    found, _ = program("graph", allocator)
    assert found["grown"] > 1000
    assert_reached_and_never_passed(found)
    assert "out of memory" in found["message"]


@each_allocator
def test_forked_workers_deliver_every_batch_and_take_nothing(program, allocator):
    found, _ = program("loader", allocator)
    assert (found["seen"], found["processes"]) == (list(range(64)), 1)
    assert_reached_and_never_passed(found)


@pytest.mark.parametrize("allocator", ["default", "expandable"])
def test_a_tensor_that_two_processes_share_counts_once(program, allocator):
    found, _ = program("ipc", allocator)
    assert (found["size"], found["both"]) == (1000, found["alone"] + CONTEXT)
    assert_reached_and_never_passed(found)


def test_pytorch_itself_shares_no_tensor_of_the_async_allocator(program):
    found, _ = program("ipc", "async")
    assert "cudaMallocAsync does not yet support" in found["message"]


def test_distilgpt2_trains_at_a_batch_that_fits_before_and_after_one_that_does_not(program):
    found, _ = program("distilgpt2")
    assert found["tokens"] == 256
    assert found["loaded"] >= CONTEXT + found["weights"] > 700
    assert [bool(message) for message in found["outcomes"]] == [False, False, True, False]
    assert CONTEXT + 4 * found["weights"] < found["peak"] <= QUOTA


def test_a_convolution_runs_through_cudnn_and_its_activations_are_charged(program):
    found, lines = program("convolution")
    assert found["cudnn"]
    assert found["peak"] > CONTEXT + 2 * (32 * 64 * 222 * 222 * 4 >> 20)
    assert "does not implement" not in lines


def test_a_call_that_a_stand_in_lacks_fails_by_name(program):
    found, lines = program("not_implemented")
    assert found["failed"] == ["cudaProfilerStart", "cudnnCreateDropoutDescriptor", "cufftCreate"]
    assert sorted(re.findall(r"does not implement (\w+)", lines)) == found["failed"]
