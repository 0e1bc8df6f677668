"""Each check of `make test-faults` passes on a sound cluster, and fails on its own kind of harm."""

from collections import Counter
from dataclasses import replace

import pytest

from gpufence.core.quantity import MIB
from gpufence.core.usage import GpuUsage
from gpufence.core.usage_samples import GpuSample, Interval, PodSample, Template, Workload
from tests.faults import promises, shapes
from tests.faults.evidence import Evidence, Pod
from tests.faults.promises import Promise

NOON = 1_767_268_800
CHECKS = promises.ALWAYS | promises.AT_EVERY_READING | promises.IN_A_LULL | promises.OF_ADVICE


def add(evidence, name, shape, quota):
    """A pod that has done its steps, with a hundred seconds of history."""
    ended = shape.ends_by_itself
    evidence.pods[name] = Pod(
        name,
        shape,
        quota,
        workload=name,
        created=NOON,
        uid=f"uid-{name}",
        node="node",
        assigned={"GPU-a": quota},
        enforcement="library",
        finished=ended,
        output=Counter(shape.output(quota)),
        held={} if ended else {"GPU-a": shape.peak(quota)},
        most_held=shape.peak(quota),
        holding_since=NOON,
        threads=1,
    )
    evidence.files |= set() if ended else {f"pods/uid-{name}"}
    record(evidence, name)


def record(evidence, name, seconds=100, peak=None, **changes):
    pod = evidence.pods[name]
    gpu = GpuSample("GPU-a", 0, pod.quota * MIB, 0, (peak or pod.shape.peak(pod.quota)) * MIB)
    refusals = 0 if pod.shape.takes else shapes.REFUSALS_IN_A_FILL
    entry = PodSample(pod.uid, name, NOON + 100, (gpu,), "library", refusals, 0, pod.finished)
    evidence.recorded[pod.uid] = entry = replace(entry, **changes)
    empty = GpuUsage("faults", Workload("v1", "Pod", name), "node")
    evidence.records[name, "node"] = empty.folded(
        [Interval.of(Template(), entry.time - seconds, entry)]
    )


@pytest.fixture
def evidence():
    """The GPU is booked to its last MiB."""
    sound = Evidence({"GPU-a": 8192, "GPU-b": 8192}, peaks={"GPU-a": 8192}, lull_began=NOON + 99)
    sound.reservations["leader"] = 0
    sound.advice["modest"] = 512
    add(sound, "greedy", shapes.GREEDY, 6144)
    add(sound, "modest", shapes.MODEST, 2048)
    add(sound, "brief", shapes.BRIEF, 2048)
    return sound


def change(name, **fields):
    return lambda evidence: vars(evidence.pods[name]).update(fields)


def printed(name, line):
    return lambda evidence: evidence.pods[name].output.update([line])


def both_want_compute(evidence):
    evidence.pods["greedy"].compute = evidence.pods["modest"].compute = 51


def shrink_history(evidence):
    evidence.earlier_records = dict(evidence.records)
    record(evidence, "greedy", seconds=99)


def count_twice(evidence):
    usage = evidence.records["brief", "node"]
    evidence.records["brief", "node"] = replace(usage, days=usage.days * 2)


HARMS = {
    Promise.NOT_OVERBOOKED: {
        "8704Mi are assigned": lambda evidence: add(evidence, "third", shapes.MODEST, 512),
        "102% of the compute": both_want_compute,
        "has held 8193Mi": lambda evidence: evidence.peaks.update({"GPU-a": 8193}),
        "it printed 'fill 5842'": printed("greedy", "fill 5842"),
        "it printed 'alloc 2'": printed("modest", "alloc 2"),
    },
    Promise.CAPPED: {
        "holds 6146Mi of GPU-a": change("greedy", held={"GPU-a": 6146}),
        "holds 300Mi of GPU-b": change("modest", held={"GPU-b": 300}),
        "got 2Mi past its quota": printed("brief", "fill 1750"),
        "bound with the assignment {}": change("brief", assigned={}),
        "shown as held by 'watchdog'": change("greedy", enforcement="watchdog"),
        "nothing says how it is held": change("greedy", enforcement=""),
    },
    Promise.TEAM_QUOTA: {"and has 6144Mi": change("greedy", shape=shapes.COUNTED)},
    Promise.HARMLESS: {
        "crashed, with status 139": change("brief", exit_code=139),
        "starts no thread itself, and has 2": change("greedy", threads=2),
    },
    Promise.ADVICE: {"to ask for 256Mi": lambda evidence: evidence.advice.update(modest=256)},
    Promise.NOT_LOST: {
        "no longer has its process": change("greedy", held={}),
        "ended: Pod was rejected": change("modest", failure="Pod was rejected"),
        "not by this run": change("greedy", terminating=True),
    },
    Promise.NO_LEAK: {
        "pods/uid-brief": lambda evidence: evidence.files.add("pods/uid-brief"),
        "pods/uid-greedy/half": lambda evidence: evidence.files.add("pods/uid-greedy/half"),
        "has 1 reservations": lambda evidence: evidence.reservations.update(leader=1),
        "with XID 79": lambda evidence: evidence.closed_gpus.update({"GPU-b": "XID 79"}),
        "is still there": change("greedy", dismissed=True),
    },
    Promise.HISTORY: {
        "is in no history": lambda evidence: evidence.recorded.pop("uid-brief"),
        "history says 2046Mi": lambda evidence: record(evidence, "brief", peak=2046),
        "history says 13": lambda evidence: record(evidence, "brief", refusals=13),
        "history says ''": lambda evidence: record(evidence, "brief", enforcement=""),
        "says otherwise": lambda evidence: record(evidence, "brief", finished=False),
        "stopped 9 s ago": lambda evidence: record(evidence, "modest", 90, time=NOON + 90),
        "has 80 s of history": lambda evidence: record(evidence, "modest", seconds=80),
        "has 120 s of history": lambda evidence: record(evidence, "modest", seconds=120),
        "fell from": shrink_history,
        "have 2 finished": count_twice,
    },
    Promise.WORK: {"exited with 1": lambda evidence: evidence.crashes.add("agent exited with 1")},
}


def test_a_sound_cluster_breaks_nothing(evidence):
    assert promises.first_broken(evidence, CHECKS) is None


@pytest.mark.parametrize(
    ("promise", "words"), [(promise, words) for promise in HARMS for words in HARMS[promise]]
)
def test_harm_breaks_its_promise_and_is_named(evidence, promise, words):
    HARMS[promise][words](evidence)
    broken = promises.first_broken(evidence, CHECKS)
    assert broken.promise is promise
    assert words in str(broken)


def test_only_the_time_of_blind_spells_may_be_missing_from_history(evidence):
    record(evidence, "modest", seconds=70)
    evidence.blind_spells = [(NOON - 50, NOON + 10), (NOON + 40, NOON + 50), (NOON + 45, NOON + 52)]
    assert "should have 73 to" in str(promises.first_broken(evidence, CHECKS))
    evidence.blind_spells.append((NOON + 97, NOON + 500))
    assert promises.first_broken(evidence, CHECKS) is None


@pytest.mark.parametrize(
    ("shape", "notice", "is_excused"),
    [(shapes.STAGED, 0.4, True), (shapes.STAGED, 0.6, False), (shapes.GREEDY, 0.4, False)],
)
def test_only_a_hurried_kubelet_excuses_a_loss_and_only_after_an_init_step(
    evidence, shape, notice, is_excused
):
    change("greedy", shape=shape, held={}, notice_seconds=notice)(evidence)
    assert (promises.first_broken(evidence, promises.ALWAYS) is None) == is_excused


@pytest.mark.parametrize(
    ("obtained", "promise"),
    [
        (2046, Promise.NOT_OVERBOOKED),
        (2048, None),
        (shapes.BORROWING.limit, None),
        (shapes.BORROWING.limit + 2, Promise.CAPPED),
    ],
)
def test_a_borrower_gets_from_its_request_up_to_its_limit(evidence, obtained, promise):
    change("modest", shape=shapes.BORROWING, output=Counter([f"fill {obtained - 300}"]))(evidence)
    broken = promises.first_broken(evidence, promises.ALWAYS)
    assert (broken and broken.promise) == promise


@pytest.mark.parametrize(
    ("failed", "bound", "is_too_many"), [(10, 20, 0), (11, 20, 1), (21, 700, 0), (22, 700, 1)]
)
def test_few_pods_may_fail_admission(failed, bound, is_too_many):
    evidence = Evidence({})
    for number in range(bound):
        failure = "Pod was rejected: Allocate failed" if number < failed else ""
        pod = Pod(f"p{number}", shapes.MODEST, 2048, "w", node="node", failure=failure)
        evidence.pods[pod.name] = pod
    assert len([*promises.few_fail_admission(evidence)]) == is_too_many
