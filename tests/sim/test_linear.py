import ctypes
import itertools
import random

from tests.sim.client import CONTEXT, GIB, KIB, MIB, as_client, cuda, fails, libcuda, nvml_processes
from tests.sim.shapes import read

ATTACH_GLOBAL = 1


@as_client
def test_the_gpu_fills_to_the_byte(machine):
    room = 4 * GIB - CONTEXT
    assert cuda.cuMemGetInfo() == [room, 4 * GIB]
    with fails("OUT_OF_MEMORY"):
        cuda.cuMemAlloc(room + 1)
    pointer = cuda.cuMemAlloc(room)
    assert cuda.cuMemGetInfo() == [0, 4 * GIB]
    with fails("OUT_OF_MEMORY"):
        cuda.cuMemAlloc(1)
    cuda.cuMemFree(pointer)
    assert (machine.held(), machine.peak(), machine.held(gpu=1)) == (CONTEXT, 4 * GIB, 0)


@as_client
def test_bad_sizes_and_pointers_are_refused(machine):
    with fails("INVALID_VALUE"):
        cuda.cuMemAlloc(0)
    with fails("OUT_OF_MEMORY"):
        cuda.cuMemAlloc(2**64 - 1)
    pointer = cuda.cuMemAlloc(4 * MIB)
    with fails("INVALID_VALUE"):
        cuda.cuMemFree(int(pointer) + 512)
    cuda.cuMemFree(pointer)
    with fails("INVALID_VALUE"):
        cuda.cuMemFree(pointer)
    assert machine.held() == CONTEXT


@as_client
def test_large_allocations_round_up_to_blocks(machine):
    cuda.cuMemAlloc(MIB + 1)
    pointer = cuda.cuMemAlloc(2 * MIB + 1)
    assert machine.holdings().linear == 6 * MIB
    base, size = cuda.cuMemGetAddressRange(int(pointer) + 99)
    assert (int(base), size) == (int(pointer), 2 * MIB + 1)


@as_client
def test_small_allocations_share_a_block_until_the_last_goes(machine):
    pointers = [int(cuda.cuMemAlloc(256 * KIB)) for _ in range(9)]
    assert machine.holdings().linear == 4 * MIB
    assert len({pointer // (2 * MIB) for pointer in pointers}) == 2
    for pointer in pointers[1:]:
        cuda.cuMemFree(pointer)
    assert machine.holdings().linear == 2 * MIB
    cuda.cuMemAlloc(MIB)
    assert machine.holdings().linear == 2 * MIB


@as_client
def test_a_hundred_thousand_small_allocations(machine):
    pointers = {int(cuda.cuMemAlloc(1)) for _ in range(100_000)}
    assert len(pointers) == 100_000
    assert machine.holdings().linear == 50 * MIB
    for pointer in pointers:
        cuda.cuMemFree(pointer)
    assert machine.holdings().linear == 0


@as_client
def test_pitch_pads_each_row(machine):
    _, pitch = cuda.cuMemAllocPitch(4, 16384, 4)
    assert (pitch, machine.holdings().linear) == (512, 8 * MIB)


@as_client
def test_managed_memory_is_in_the_books_but_not_in_nvml_and_can_pass_the_gpu(machine):
    pointer = cuda.cuMemAllocManaged(6 * GIB, ATTACH_GLOBAL)
    ctypes.memset(int(pointer), 7, 16)
    assert machine.holdings().managed == 6 * GIB
    assert list(nvml_processes().values()) == [CONTEXT]
    assert cuda.cuMemGetInfo()[0] == 0
    cuda.cuMemAlloc(4 * GIB - CONTEXT)
    with fails("OUT_OF_MEMORY"):
        cuda.cuMemAlloc(1)


@as_client
def test_the_first_abi_has_32_bit_pointers_and_sizes(machine):
    words = (ctypes.c_uint * 2)(0, 0xDEAD)
    assert libcuda(machine).cuMemAlloc(words, 8 * MIB) == 0
    assert (words[1], machine.holdings().linear) == (0xDEAD, 8 * MIB)
    assert libcuda(machine).cuMemFree(words[0]) == 0
    assert libcuda(machine).cuDeviceTotalMem(words, 0) == 0
    assert (list(words), machine.held()) == ([2**32 - 1, 0xDEAD], CONTEXT)


@as_client
def test_random_allocations_never_overlap_and_the_books_match_their_addresses(machine):
    chance, live = random.Random(2), {}
    for _ in range(3000):
        if len(live) > chance.randrange(200):
            pointer = chance.choice(list(live))
            cuda.cuMemFree(pointer)
            del live[pointer]
        else:
            size = chance.randint(1, chance.choice([KIB, MIB, 5 * MIB]))
            live[int(cuda.cuMemAlloc(size))] = size
        ranges = sorted((start, start + size) for start, size in live.items())
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise(ranges))
        blocks = {n for start, end in ranges for n in range(start >> 21, (end - 1 >> 21) + 1)}
        assert machine.holdings().linear == len(blocks) * 2 * MIB


@as_client
def test_a_stream_writes_a_value_and_calls_a_host_function(machine):
    address, calls = cuda.cuMemAlloc(4), []
    cuda.cuStreamWriteValue32(0, address, 0x04030201, 0)
    assert read(address, 4) == bytes([1, 2, 3, 4])
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(calls.append)
    assert libcuda(machine).cuLaunchHostFunc(None, function, ctypes.c_void_p(7)) == 0
    assert calls == [7]
