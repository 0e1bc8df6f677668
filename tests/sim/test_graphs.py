import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from cuda.bindings import driver

from gpufence.sim.images import Kernel, module_image
from tests.sim.client import (
    CONTEXT,
    GIB,
    MIB,
    as_client,
    cuda,
    enter_context,
    fails,
    libcuda,
    run,
)
from tests.sim.shapes import launch, pool_attribute, pool_properties, read

GLOBAL, THREAD_LOCAL, RELAXED = driver.CUstreamCaptureMode
Type = driver.CUgraphNodeType
AUTO_FREE, UPLOAD = 1, 2


def captured(work):
    stream = cuda.cuStreamCreate(0)
    cuda.cuStreamBeginCapture(stream, GLOBAL)
    result = work(stream)
    return cuda.cuStreamEndCapture(stream), result


def scratch_graph(size):
    return captured(lambda on: cuda.cuMemFreeAsync(cuda.cuMemAllocAsync(size, on), on))[0]


def add_allocation(graph, size, *after):
    parameters = driver.CUDA_MEM_ALLOC_NODE_PARAMS()
    parameters.poolProps, parameters.bytesize = pool_properties(), size
    node = cuda.cuGraphAddMemAllocNode(graph, list(after), len(after), parameters)
    return node, cuda.cuGraphMemAllocNodeGetParams(node).dptr


@as_client
def test_capture_makes_nodes_and_memory_comes_at_upload(machine):
    graph = scratch_graph(GIB)
    nodes, _ = cuda.cuGraphGetNodes(graph, 2)
    types = [cuda.cuGraphNodeGetType(node) for node in nodes]
    assert types == [Type.CU_GRAPH_NODE_TYPE_MEM_ALLOC, Type.CU_GRAPH_NODE_TYPE_MEM_FREE]
    (start,), (end,), *_ = cuda.cuGraphGetEdges(graph, 1)
    allocation = cuda.cuGraphMemAllocNodeGetParams(start)
    assert (allocation.bytesize, int(allocation.dptr)) == (
        GIB,
        int(cuda.cuGraphMemFreeNodeGetParams(end)),
    )
    executable = cuda.cuGraphInstantiate(graph, 0)
    with fails("NOT_SUPPORTED"):
        cuda.cuGraphInstantiate(graph, 0)
    assert machine.held() == CONTEXT + 2 * MIB  # The executable itself.
    cuda.cuGraphUpload(executable, 0)
    assert machine.holdings().graph == GIB


@as_client
def test_graphs_share_a_store_that_only_a_trim_shrinks(machine):
    for size in (GIB, 2 * GIB, GIB):
        executable = cuda.cuGraphInstantiate(scratch_graph(size), 0)
        cuda.cuGraphLaunch(executable, 0)
        cuda.cuGraphExecDestroy(executable)
    cuda.cuCtxSynchronize()
    reserved = driver.CUgraphMem_attribute.CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT
    assert (
        machine.holdings().graph == int(cuda.cuDeviceGetGraphMemAttribute(0, reserved)) == 2 * GIB
    )
    with fails("OUT_OF_MEMORY"):
        cuda.cuGraphLaunch(cuda.cuGraphInstantiate(scratch_graph(4 * GIB), 0), 0)
    cuda.cuDeviceGraphMemTrim(0)
    assert machine.held() == CONTEXT + 2 * MIB  # The executable itself.


@as_client
def test_an_allocation_outlives_its_launch_and_its_graph(machine):
    def work(stream):
        pointer = cuda.cuMemAllocAsync(GIB, stream)
        cuda.cuMemsetD8Async(pointer, 7, 1, stream)
        return pointer

    graph, pointer = captured(work)
    executable = cuda.cuGraphInstantiate(graph, 0)
    cuda.cuGraphLaunch(executable, 0)
    with fails("INVALID_VALUE"):
        cuda.cuGraphLaunch(executable, 0)
    cuda.cuGraphExecDestroy(executable)
    cuda.cuGraphDestroy(graph)
    cuda.cuDeviceGraphMemTrim(0)
    assert (machine.holdings().graph, read(pointer, 1)) == (GIB, b"\7")
    cuda.cuMemFree(pointer)
    cuda.cuDeviceGraphMemTrim(0)
    assert machine.held() == CONTEXT


@as_client
def test_only_a_free_that_comes_before_is_reused(machine):
    graph = cuda.cuGraphCreate(0)
    first, pointer = add_allocation(graph, 64 * MIB)
    freed = cuda.cuGraphAddMemFreeNode(graph, [first], 1, pointer)
    with fails("INVALID_VALUE"):
        cuda.cuGraphAddMemFreeNode(graph, [first], 1, pointer)
    add_allocation(graph, 16 * MIB)
    add_allocation(graph, 64 * MIB, freed)
    executable = cuda.cuGraphInstantiate(graph, AUTO_FREE)
    for _ in range(2):
        cuda.cuGraphLaunch(executable, 0)
        assert machine.holdings().graph == 80 * MIB


@as_client
def test_memory_nodes_enter_a_parent_only_by_moving(machine):
    parent, child = cuda.cuGraphCreate(0), scratch_graph(GIB)
    with fails("NOT_SUPPORTED"):
        cuda.cuGraphAddChildGraphNode(parent, None, 0, child)
    node = driver.CUgraphNodeParams()
    node.type, node.graph.graph = Type.CU_GRAPH_NODE_TYPE_GRAPH, child
    node.graph.ownership = driver.CUgraphChildGraphNodeOwnership.CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE
    added = cuda.cuGraphAddNode(parent, None, None, 0, node)
    assert int(cuda.cuGraphChildGraphNodeGetGraph(added)) == int(child)
    parameters = driver.CUDA_GRAPH_INSTANTIATE_PARAMS()
    parameters.flags = UPLOAD
    cuda.cuGraphInstantiateWithParams(parent, parameters)
    assert machine.holdings().graph == GIB


@as_client
def test_an_update_changes_what_the_next_launch_takes(machine):
    executable = cuda.cuGraphInstantiate(scratch_graph(GIB), 0)
    with fails("GRAPH_EXEC_UPDATE_FAILURE"):
        cuda.cuGraphExecUpdate(executable, cuda.cuGraphCreate(0))
    cuda.cuGraphExecUpdate(executable, scratch_graph(2 * GIB))
    cuda.cuGraphLaunch(executable, 0)
    assert machine.holdings().graph == 2 * GIB


@pytest.mark.parametrize(
    ("capture_mode", "thread_mode", "same_thread", "spoils"),
    [
        (GLOBAL, GLOBAL, True, True),
        (GLOBAL, GLOBAL, False, True),
        (GLOBAL, THREAD_LOCAL, True, True),
        (GLOBAL, THREAD_LOCAL, False, False),
        (GLOBAL, RELAXED, True, False),
        (THREAD_LOCAL, GLOBAL, True, True),
        (THREAD_LOCAL, GLOBAL, False, False),
        (RELAXED, GLOBAL, True, False),
    ],
)
def test_reading_a_pool_attribute_can_spoil_a_capture(
    machine, capture_mode, thread_mode, same_thread, spoils
):
    def read_attribute():
        cuda.cuThreadExchangeStreamCaptureMode(thread_mode)
        with fails("STREAM_CAPTURE_UNSUPPORTED") if spoils else nullcontext():
            pool_attribute(cuda.cuDeviceGetMemPool(0), "RESERVED_MEM_CURRENT")

    def body():
        enter_context()
        stream = cuda.cuStreamCreate(0)
        cuda.cuStreamBeginCapture(stream, capture_mode)
        if same_thread:
            read_attribute()
        else:
            ThreadPoolExecutor().submit(read_attribute).result()
        with fails("STREAM_CAPTURE_INVALIDATED") if spoils else nullcontext():
            cuda.cuStreamEndCapture(stream)
        cuda.cuMemAlloc(1)

    run(machine, body)


@as_client
def test_a_forked_stream_must_join_again(machine):
    side, event = cuda.cuStreamCreate(0), cuda.cuEventCreate(0)

    def follow(leader, follower):
        cuda.cuEventRecord(event, leader)
        cuda.cuStreamWaitEvent(follower, event, 0)

    def fork(stream):
        follow(stream, side)
        cuda.cuMemAllocAsync(MIB, side)

    with fails("STREAM_CAPTURE_UNJOINED"):
        captured(fork)
    graph, _ = captured(lambda stream: (fork(stream), follow(side, stream)))
    assert (cuda.cuGraphGetNodes(graph)[1], machine.held()) == (1, CONTEXT)


@as_client
def test_stream_zero_is_the_threads_own_only_in_the_per_thread_forms(machine):
    library, pointer = libcuda(machine), ctypes.byref(ctypes.c_uint64())
    assert library.cuStreamBeginCapture_v2_ptsz(None, int(GLOBAL)) == 0
    assert library.cuMemAllocAsync_ptsz(pointer, ctypes.c_size_t(MIB), None) == 0
    with fails("STREAM_CAPTURE_IMPLICIT"):
        cuda.cuMemAllocAsync(MIB, 0)
    assert machine.held() == CONTEXT


@as_client
def test_a_captured_kernel_grows_the_stack_when_a_clone_of_its_graph_runs(machine):
    module = cuda.cuModuleLoadData(module_image(deep=Kernel(stack=2048)))
    graph, _ = captured(lambda stream: launch(cuda.cuModuleGetFunction(module, b"deep"), stream))
    parent = cuda.cuGraphCreate(0)
    cuda.cuGraphAddChildGraphNode(parent, None, 0, graph)
    executable = cuda.cuGraphInstantiate(cuda.cuGraphClone(parent), 0)
    cuda.cuGraphDestroy(graph)
    cuda.cuGraphDestroy(parent)
    assert machine.held() == CONTEXT + 2 * MIB  # The executable itself.
    cuda.cuGraphLaunch(executable, 0)
    assert machine.holdings().growth == 64 * MIB


@as_client
def test_executables_take_10_ki_for_each_node_in_whole_blocks(machine):
    pointer = cuda.cuMemAlloc(MIB)
    graph, _ = captured(lambda on: [cuda.cuMemsetD8Async(pointer, 0, 1, on) for _ in range(256)])
    executables = [cuda.cuGraphInstantiate(graph, 0) for _ in range(3)]
    for left in (8, 6, 4):
        assert machine.holdings().module == left * MIB
        cuda.cuGraphExecDestroy(executables.pop())
    assert machine.holdings().module == 0
