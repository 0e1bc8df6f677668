import struct

import pytest

from tests.native.driver import CAPTURE_GLOBAL, graph_that_allocates, instantiate, refused
from tests.native.pod import CONTEXT, GIB, MIB, QUOTA
from tests.native.puppet import OUT, OUT_OF_MEMORY

AUTO_FREE_ON_LAUNCH, UPLOAD = 1, 2
WITH_GRAPHS = CONTEXT + 2 * MIB  # A few executables take one block themselves.


def captured(process, *steps):
    """A step is a size to allocate, or None to free the oldest allocation."""
    stream, live = process.cuStreamCreate(OUT, 1), []
    process.cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL)
    for size in steps:
        if size:
            live.append(process.cuMemAllocAsync(OUT, size, stream))
        else:
            process.cuMemFreeAsync(live.pop(0), stream)
    return process.cuStreamEndCapture(stream, OUT)


def test_a_graphs_allocations_take_nothing_until_the_launch_which_is_refused(pod):
    process = pod.process()
    executable = instantiate(process, captured(process, 2 * GIB, None))
    pod.assert_room_is_exact(process)
    with refused():
        process.cuGraphLaunch(executable, 0)
    assert pod.machine.peak() == QUOTA


def test_memory_that_a_graph_reuses_is_charged_once(pod):
    process = pod.process()
    executable = instantiate(process, captured(process, *[400 * MIB, None] * 4))
    for _ in range(3):
        process.cuGraphLaunch(executable, 0)
    assert pod.machine.holdings().graph == 400 * MIB
    pod.assert_room_is_exact(pod.process())


def test_graphs_share_their_memory(pod):
    process = pod.process()
    executables = [instantiate(process, captured(process, 600 * MIB, None)) for _ in range(2)]
    for executable in executables * 2:
        process.cuGraphLaunch(executable, 0)
    assert pod.machine.peak() == WITH_GRAPHS + 600 * MIB


def test_allocations_that_overlap_and_do_not_fit_are_refused_beforehand(pod):
    process = pod.process()
    executable = instantiate(process, captured(process, 400 * MIB, 400 * MIB, None, None))
    with refused():
        process.cuGraphLaunch(executable, 0)
    assert pod.machine.peak() == WITH_GRAPHS
    pod.assert_room_is_exact(process)


def test_allocations_on_parallel_branches_overlap(pod):
    process = pod.process()
    graph = process.cuGraphCreate(OUT, 0)
    for _ in range(2):
        stream = process.cuStreamCreate(OUT, 1)
        process.cuStreamBeginCaptureToGraph(stream, graph, 0, 0, 0, CAPTURE_GLOBAL)
        process.cuMemFreeAsync(process.cuMemAllocAsync(OUT, 400 * MIB, stream), stream)
        process.cuStreamEndCapture(stream, OUT)
    with refused():
        process.cuGraphLaunch(instantiate(process, graph), 0)
    assert pod.machine.peak() == WITH_GRAPHS


def test_what_an_earlier_launch_left_allocated_counts_against_the_next(pod):
    process = pod.process()
    process.cuGraphLaunch(instantiate(process, captured(process, 400 * MIB)), 0)
    with refused():
        process.cuGraphLaunch(instantiate(process, captured(process, 400 * MIB)), 0)
    assert pod.machine.held() == pod.machine.peak() == WITH_GRAPHS + 400 * MIB


def keeping(process, size, flags=0):
    """An executable that leaves that much allocated, and the address."""
    stream = process.cuStreamCreate(OUT, 1)
    process.cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL)
    address = process.cuMemAllocAsync(OUT, size, stream)
    graph = process.cuStreamEndCapture(stream, OUT)
    return process.cuGraphInstantiateWithFlags(OUT, graph, flags), address


def free_in_a_graph(process, address):
    graph = process.cuGraphCreate(OUT, 0)
    process.cuGraphAddMemFreeNode(OUT, graph, 0, 0, address)
    process.cuGraphLaunch(instantiate(process, graph), 0)


@pytest.mark.parametrize(
    "free",
    [
        lambda process, address: process.cuMemFree_v2(address),
        lambda process, address: process.cuMemFreeAsync(address, 0),
        free_in_a_graph,
    ],
)
def test_what_a_graph_left_counts_until_it_is_freed_even_once_the_graph_is_gone(pod, free):
    process = pod.process()
    (first, address), (second, _) = keeping(process, 400 * MIB), keeping(process, 400 * MIB)
    process.cuGraphLaunch(first, 0)
    process.cuGraphExecDestroy(first)
    with refused():
        process.cuGraphLaunch(second, 0)
    free(process, address)
    process.cuGraphLaunch(second, 0)
    assert pod.machine.peak() == WITH_GRAPHS + 400 * MIB


def test_a_graph_needs_no_room_for_what_it_left_itself_but_does_once_that_is_freed(pod):
    process = pod.process()
    first, address = keeping(process, 400 * MIB, AUTO_FREE_ON_LAUNCH)
    for _ in range(3):
        process.cuGraphLaunch(first, 0)
    process.cuMemFree_v2(address)
    process.cuGraphLaunch(keeping(process, 400 * MIB)[0], 0)
    with refused():
        process.cuGraphLaunch(first, 0)
    assert pod.machine.peak() == WITH_GRAPHS + 400 * MIB


@pytest.mark.parametrize("function", ["cuGraphInstantiate", "cuGraphInstantiate_v2"])
def test_older_ways_to_instantiate_are_seen(pod, function):
    process = pod.process()
    executable = getattr(process, function)(OUT, graph_that_allocates(process, GIB)[0], 0, 0, 0)
    with refused():
        process.cuGraphLaunch(executable, 0)


@pytest.mark.parametrize("suffix", ["", "_ptsz"])
@pytest.mark.parametrize(
    ("size", "result", "held"), [(GIB, OUT_OF_MEMORY, 0), (200 * MIB, 0, 200 * MIB)]
)
def test_an_upload_asked_for_with_the_instantiation_is_held_too(pod, suffix, size, result, held):
    process = pod.process()
    graph, options = graph_that_allocates(process, size)[0], struct.pack("Q24x", UPLOAD)
    assert process.raw(f"cuGraphInstantiateWithParams{suffix}", OUT, graph, options)[0] == result
    assert pod.machine.peak() == WITH_GRAPHS + held
    pod.assert_room_is_exact(pod.process())


def test_the_librarys_own_calls_do_not_spoil_another_threads_capture(pod):
    process = pod.process()
    other = process.spawn("thread").enter()
    process.cuMemAllocAsync(OUT, MIB, 0)
    process.cuGraphLaunch(instantiate(process, captured(process, MIB, None)), 0)
    stream = process.cuStreamCreate(OUT, 1)
    process.cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL)
    for thread in (process, other):
        thread.cuMemGetInfo_v2(OUT, OUT)
        thread.cuModuleGetFunction(OUT, thread.cuModuleLoadData(OUT, b"ptx\0"), b"kernel\0")
    assert process.cuStreamEndCapture(stream, OUT)


def test_sixteen_allocations_are_refused_together_and_fit_one_at_a_time(make_pod):
    pod = make_pod(4 * GIB)
    process = pod.process()
    with refused():
        process.cuGraphLaunch(instantiate(process, captured(process, *[1100 * MIB] * 16)), 0)
    process.cuGraphLaunch(instantiate(process, captured(process, *[1100 * MIB, None] * 16)), 0)
    assert pod.machine.peak() == WITH_GRAPHS + 1100 * MIB


def test_branches_that_can_peak_at_the_same_time_are_added_up(pod):
    process = pod.process()
    graph = process.cuGraphCreate(OUT, 0)
    for sizes in ((400, 2), (2, 400)):
        stream = process.cuStreamCreate(OUT, 1)
        process.cuStreamBeginCaptureToGraph(stream, graph, 0, 0, 0, CAPTURE_GLOBAL)
        for size in sizes:
            process.cuMemFreeAsync(process.cuMemAllocAsync(OUT, size * MIB, stream), stream)
        process.cuStreamEndCapture(stream, OUT)
    with refused():
        process.cuGraphLaunch(instantiate(process, graph), 0)
    assert pod.machine.peak() == WITH_GRAPHS


def test_a_captured_free_counts_only_once_its_graph_has_run(pod):
    process = pod.process()
    first, address = keeping(process, 400 * MIB)
    process.cuGraphLaunch(first, 0)
    process.cuStreamBeginCapture_v2(stream := process.cuStreamCreate(OUT, 1), CAPTURE_GLOBAL)
    process.cuMemFreeAsync(address, stream)
    freeing, second = process.cuStreamEndCapture(stream, OUT), keeping(process, 400 * MIB)[0]
    with refused():
        process.cuGraphLaunch(second, 0)
    process.cuGraphLaunch(instantiate(process, freeing), 0)
    process.cuGraphLaunch(second, 0)
    assert pod.machine.peak() == WITH_GRAPHS + 400 * MIB


@pytest.mark.parametrize("loses_memory_to", ["a trim", "another graph"])
def test_a_graph_that_has_run_is_held_again_once_its_memory_is_gone(pod, loses_memory_to):
    process = pod.process()
    executable = instantiate(process, captured(process, 400 * MIB, None))
    for _ in range(2):
        process.cuGraphLaunch(executable, 0)
    if loses_memory_to == "a trim":
        process.cuDeviceGraphMemTrim(0)
        process.alloc(400 * MIB)
    else:
        process.cuGraphLaunch(keeping(process, 400 * MIB)[0], 0)
    with refused():
        process.cuGraphLaunch(executable, 0)
    assert pod.machine.peak() == WITH_GRAPHS + 400 * MIB
