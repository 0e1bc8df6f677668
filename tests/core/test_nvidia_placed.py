import pytest

from gpufence.core import names
from gpufence.core.assignment import Portion
from gpufence.core.errors import UserError
from gpufence.core.placement.bookings import Bookings
from gpufence.core.placement.placer import NoRoomError
from gpufence.core.quantity import GIB
from gpufence.webhook.validation import validate
from tests.core.builders import cards, container, holding, pod

SHARED = names.NVIDIA_SHARED_GPU
SMALL_MIG = "nvidia.com/mig-1g.5gb"


def theirs(*sizes, resource=SHARED, **fields):
    return cards(*sizes, owner=names.NVIDIA_PLUGIN, resource=resource, **fields)


def asking(memory, **more):
    return validate(pod(holding(memory, **more)))


def test_which_resources_are_nvidias():
    served = [names.NVIDIA_GPU, SHARED, SMALL_MIG, SMALL_MIG + ".shared"]
    others = ["nvidia.com/gpumem", "nvidia.com/gpucores", "amd.com/gpu", names.MEMORY]
    assert [name for name in served + others if names.is_nvidia_resource(name)] == served


def test_the_count_follows_kubernetes_rule():
    placer = validate(
        pod(holding("1Gi", "a"), holding("2Gi", "b", 2), init=[holding("1Gi", "first", 2)])
    )
    assert (placer.resource, placer.request.gpus, placer.request.memory) == (SHARED, 3, 3 * GIB)


def test_a_count_of_zero_is_no_resource():
    assert asking("1Gi", count=0).picks_gpus


def test_a_pod_with_no_quota_may_hold_anything_of_nvidias():
    assert validate(pod(holding(), holding(name="b", resource=SMALL_MIG))) is None


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (pod(holding("1Gi"), gpu_uuid="GPU-0"), "gpu-uuid cannot hold beside"),
        (pod(holding("1Gi"), gpu_model="l4"), "Select nodes by the label"),
        (pod(holding("1Gi"), compute="10"), "compute cannot hold beside"),
        (pod(holding("1Gi"), gpus="2"), "count is the number of GPUs"),
        (pod(holding(), memory_percent="10"), "Ask for an amount"),
        (pod(holding("1Gi"), holding(name="b")), r"containers\[1\] .* would escape"),
        (pod(holding("1Gi"), container("1Gi", "b")), r"containers\[1\] .* would get no GPU"),
        (pod(holding("1Gi"), holding("1Gi", "b", resource=SMALL_MIG)), "Keep one"),
        (pod(holding("1Gi"), init=[holding("1Gi", "first", 2)]), "Lower it to 1"),
        (pod(holding("1Gi", count=17)), "at most 16 GPUs"),
        (pod(holding("1Gi", count=0.5)), "not a whole number"),
    ],
)
def test_what_cannot_work_there_is_refused(raw, message):
    with pytest.raises(UserError, match=message):
        validate(raw)


@pytest.mark.parametrize(
    ("devices", "quotas"),
    [
        ({"a": ["x"], "b": ["x", "x"]}, {"x": 5}),
        ({"a": ["x"], "b": ["y", "y"]}, {"x": 1, "y": 4}),
        ({"a": ["x"], "b": ["x", "y"]}, {"x": 3, "y": 2}),
    ],
)
def test_each_gpu_gets_the_amounts_of_the_containers_on_it(devices, quotas):
    placer = validate(pod(holding("1Gi", "a"), holding("4Gi", "b", 2)))
    portions = placer.assignment_of(devices).portions
    assert {each.uuid: each.request / GIB for each in portions} == quotas


def test_an_init_step_fits_whichever_gpu_it_ran_on():
    placer = validate(pod(holding("1Gi", "a"), holding("4Gi", "b"), init=[holding("2Gi", "first")]))
    portions = placer.assignment_of({"a": ["x"], "b": ["y"]}).portions
    assert portions == (Portion("x", 2 * GIB), Portion("y", 4 * GIB))


def test_one_gpu_is_never_promised_twice():
    [gpu] = gpus = theirs("24Gi")
    gpu.take("first", Portion(gpu.uuid, 10 * GIB))
    assert asking("8Gi").has_room(Bookings(gpus, unassigned={"coming": asking("6Gi")}))
    assert not asking("8Gi").has_room(Bookings(gpus, unassigned={"coming": asking("7Gi")}))
    assert not asking("16Gi", count=2).has_room(Bookings(gpus))
    gpu.fault = "XID 79"
    assert not asking("1Gi").has_room(Bookings(gpus))


def test_two_cards_are_not_one():
    gpus = theirs("24Gi", "24Gi")
    assert not asking("30Gi").could_fit(gpus)
    assert asking("30Gi", count=2).could_fit(gpus)


@pytest.mark.parametrize(
    ("placer", "gpus", "message"),
    [
        (validate(pod(container("1Gi"))), theirs("24Gi"), f"Ask for {SHARED} beside"),
        (asking("1Gi"), cards("24Gi"), "remove it to let gpufence pick"),
        (asking("1Gi", resource=SMALL_MIG), theirs("24Gi"), f"Ask for {SHARED}"),
        (
            asking("6Gi", resource=SMALL_MIG),
            theirs("5Gi", resource=SMALL_MIG, parent="GPU-a") + theirs("24Gi"),
            "the largest MIG instance is 5Gi",
        ),
        (
            validate(pod(container("2Gi"), gpus="2")),
            cards("5Gi", "5Gi", parent="GPU-a"),
            "cannot be one of several",
        ),
    ],
)
def test_a_pod_that_no_gpu_is_offered_to_is_told_the_remedy(placer, gpus, message):
    error = placer.refusal({"node": gpus})
    assert error.never
    assert message in str(error)


def test_a_full_gpu_of_nvidias_is_worth_waiting_for():
    error = asking("8Gi").refusal({"node": theirs("24Gi", foreign=20 * GIB)})
    assert not error.never
    assert "GPU 0 of node, has 4Gi free" in str(error)


def test_we_place_nothing_on_a_gpu_of_nvidias():
    with pytest.raises(NoRoomError, match="owns every GPU"):
        validate(pod(container("1Gi"))).place(Bookings(theirs("24Gi")))
