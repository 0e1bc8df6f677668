"""Overhead is held to the quota whether the agent is prompt, slow or gone, and it can fall."""

import contextlib

import pytest

from tests.native.allocators import ALLOCATORS
from tests.native.driver import CAPTURE_GLOBAL, HEAP_SIZE, STACK_SIZE, instantiate, refused
from tests.native.pod import CONTEXT, GIB, KIB, MIB, QUOTA, ROOM
from tests.native.puppet import OUT, OUT_OF_MEMORY, CudaError, wait_until
from tests.native.test_agent_outage import NVML_CALL
from tests.native.test_modules import KERNEL, NO_OPTIONS, image

MODULE = 20 * MIB


@pytest.fixture(params=["prompt", "hung", "stopped", "no socket"])
def any_agent(request, pod):
    if request.param in ("stopped", "no socket"):
        pod.stop_agent()
    if request.param == "no socket":
        pod.folder.socket_dir.unlink()
    with pod.machine.paused(NVML_CALL) if request.param == "hung" else contextlib.nullcontext():
        yield


def until_refused(make):
    made = []
    with pytest.raises(CudaError) as raised:
        while True:
            made.append(make())
    assert raised.value.code == OUT_OF_MEMORY
    return made


def load_data(process):
    return process.cuModuleLoadData(OUT, image(data=MODULE))


def load_kernel(process):
    module = process.cuModuleLoadData(OUT, image(code=MODULE))
    process.cuModuleGetFunction(OUT, module, KERNEL)
    return module


@pytest.mark.parametrize("load", [load_data, load_kernel])
def test_code_is_held_to_the_quota_and_given_back(pod, any_agent, load):
    process = pod.process()
    modules = until_refused(lambda: load(process))
    assert QUOTA - MODULE < pod.machine.held() <= pod.machine.peak() <= QUOTA + MODULE
    for module in modules:
        process.cuModuleUnload(module)
    assert process.fill(2 * MIB) == ROOM


def test_code_is_held_to_the_quota_while_another_thread_allocates_and_frees(pod, any_agent):
    process, churned = pod.process(), 8 * MIB
    process.spawn("thread").enter().send("churn", churned)
    until_refused(lambda: load_data(process))
    assert pod.machine.holdings().module > ROOM - MODULE - 2 * churned
    assert pod.machine.peak() <= QUOTA + MODULE + churned


def test_another_threads_calls_do_not_add_up_to_a_charge(pod):
    pod.stop_agent()
    process = pod.process()
    process.spawn("thread").enter().send("churn", 8 * MIB)
    pod.machine.delay("cuMemAlloc", 0.0002, after=True)
    module = process.cuModuleLoadData(OUT, b"ptx\0")
    for number in range(300):
        process.cuModuleGetFunction(OUT, module, b"kernel%d\0" % number)
    process.alloc(ROOM - 3 * 8 * MIB)


@pytest.mark.parametrize("in_pod", [True, False])
def test_what_another_process_takes_during_a_load_is_not_the_loaders(pod, in_pod):
    if in_pod:
        pod.stop_agent()
    process, other = pod.process(), pod.process() if in_pod else pod.neighbour()
    with pod.machine.paused("cuModuleLoadData"):
        process.send("cuModuleLoadData", OUT, image(data=MODULE))
        pod.machine.wait_until_inside("cuModuleLoadData")
        other.alloc(400 * MIB if in_pod else 4 * GIB)
    assert process.receive()[0] == 0
    process.fill(2 * MIB)
    assert pod.machine.held(pid=None if in_pod else process.pid) == QUOTA


@pytest.mark.parametrize(("limit", "value"), [(HEAP_SIZE, 2 * GIB), (STACK_SIZE, 32 * KIB)])
def test_a_limit_that_does_not_fit_is_refused_beforehand(pod, any_agent, limit, value):
    process = pod.process()
    with refused():
        process.cuCtxSetLimit(limit, value)
    assert pod.machine.peak() == CONTEXT
    process.cuCtxSetLimit(limit, value // 8)
    pod.assert_room_is_exact(process)


def graph_of(process, nodes):
    address, stream = process.alloc(2 * MIB), process.cuStreamCreate(OUT, 1)
    process.cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL)
    for _ in range(nodes):
        process.cuMemsetD8Async(address, 0, 1, stream)
    return process.cuStreamEndCapture(stream, OUT)


def test_executable_graphs_are_refused_given_back_and_visible_at_once(pod, any_agent):
    process = pod.process()
    graph = graph_of(process, 1000)

    def make():
        executable = instantiate(process, graph)
        assert process.cuMemGetInfo_v2(OUT, OUT)[0] == QUOTA - pod.machine.held()
        return executable

    executables = until_refused(make)
    assert QUOTA - 12 * MIB < pod.machine.held() <= pod.machine.peak() <= QUOTA
    for executable in executables:
        process.cuGraphExecDestroy(executable)
    assert process.cuMemGetInfo_v2(OUT, OUT)[0] == ROOM - 2 * MIB
    assert process.fill(2 * MIB) == ROOM - 2 * MIB


def test_what_the_driver_gives_back_by_itself_is_usable_before_anything_is_refused(pod):
    process = pod.process()
    module = process.cuModuleLoadData(OUT, image(data=600 * MIB))
    with refused():
        process.alloc(ROOM)
    assert process.raw("!cuModuleUnload", module) == (0,)
    process.alloc(ROOM)


def test_a_late_answer_is_picked_up_by_a_later_call(make_pod):
    pod = make_pod(estimate=100 * MIB)
    with pod.machine.paused(NVML_CALL):
        process = pod.process()

    def has_learnt():
        return process.cuMemGetInfo_v2(OUT, OUT)[0] == QUOTA - pod.machine.held()

    wait_until(has_learnt)
    assert process.fill(2 * MIB) == ROOM


def test_a_descriptor_that_the_program_has_reused_is_left_alone(pod, tmp_path):
    (tmp_path / "file").write_text("1\n")
    with pod.machine.paused(NVML_CALL):
        process = pod.process()
        process.send("close-all")
        files = [process.raw("open", bytes(tmp_path / "file") + b"\0", 0)[0] for _ in range(4)]
    assert process.fill(2 * MIB) == ROOM
    assert [process.raw("read", file, bytes(2), 2) for file in files] == [(2, b"1\n")] * 4


STEPS = {
    **{name: ALLOCATORS[name] for name in ("linear", "managed", "array", "virtual", "async")},
    "module": lambda process, size: process.cuModuleLoadData(OUT, image(data=size)),
}


@pytest.mark.parametrize("kind", STEPS)
def test_near_the_quota_questions_are_few(make_pod, kind):
    pod = make_pod(15 * GIB)
    process = pod.process()
    process.alloc(15 * GIB - CONTEXT - 2016 * MIB)
    for _ in range(1000):
        STEPS[kind](process, 2 * MIB)
    assert 0 < pod.questions <= 100
    assert pod.machine.peak() <= 15 * GIB


@pytest.mark.parametrize("function", ["cuKernelGetFunction", "cuModuleGetFunction"])
def test_a_kernel_that_is_looked_up_again_costs_no_other_call(pod, function):
    process = pod.process()
    library = process.cuLibraryLoadData(OUT, image(code=MODULE), *NO_OPTIONS)
    arguments = [process.cuLibraryGetKernel(OUT, library, KERNEL)]
    if "Module" in function:
        arguments = [process.cuLibraryGetModule(OUT, library), KERNEL]
    first = getattr(process, function)(OUT, *arguments)
    with pod.machine.paused("cuMemGetInfo"), pod.machine.paused("cuCtxGetCurrent"):
        for _ in range(1000):
            process.send(function, OUT, *arguments)
            assert process.answers_within(20)
            assert process.receive()[:2] == (0, first.to_bytes(8, "little"))


def test_a_lookup_counts_again_for_new_code_with_an_old_handle_and_in_a_new_context(pod):
    pod.stop_agent()
    process = pod.process()
    for _ in range(3):
        module = load_kernel(process)
        pod.assert_room_is_exact(process)
        process.cuModuleUnload(module)
    library = process.cuLibraryLoadData(OUT, image(code=MODULE), *NO_OPTIONS)
    kernel = process.cuLibraryGetKernel(OUT, library, KERNEL)
    process.cuKernelGetFunction(OUT, kernel)
    process.cuCtxCreate_v2(OUT, 0, 0)
    process.cuKernelGetFunction(OUT, kernel)
    pod.assert_room_is_exact(process)
    assert pod.machine.holdings().module == 2 * MODULE


def test_the_ledgers_peak_includes_what_was_undone(pod):
    process = pod.process()
    with refused():
        process.cuModuleLoadData(OUT, image(data=800 * MIB))
    [usage] = pod.folder.read_usage().values()
    assert usage.peak == pod.machine.peak() == CONTEXT + 800 * MIB
