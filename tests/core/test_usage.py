import copy
import json
import re
from dataclasses import replace
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufence.core.containers import Role
from gpufence.core.errors import NewerFormatError, UserError
from gpufence.core.quantity import GIB, MIB
from gpufence.core.usage import MAX_FINISHED, GpuUsage, usage_name
from gpufence.core.usage_days import DAY, MAX_DAYS
from gpufence.core.usage_format import decode_usage, encode_usage
from gpufence.core.usage_samples import (
    AskingContainer,
    GpuSample,
    Interval,
    PodSample,
    Template,
    Workload,
)
from tests.fuzzing import places

MIDNIGHT = 20_000 * DAY  # 2024-10-04
WEB = Workload("apps/v1", "Deployment", "web")
EMPTY = GpuUsage("team", WEB, "node-1")


def sample(time, uid="a", quota=4 * GIB, used=GIB, peak=0, **pod):
    gpu = GpuSample("GPU-0", 0, quota, used, peak, 300 * MIB, 400 * MIB, 50)
    return PodSample(uid, f"web-{uid}", MIDNIGHT + time, (gpu,), "library", **pod)


def interval(start, end, created=0, labels=None, **figures):
    last = sample(end, **figures)
    asking = (AskingContainer("main", Role.APP, last.quota),)
    template = Template(MIDNIGHT + created, last.quota, 1, asking, labels or {})
    return Interval.of(template, MIDNIGHT + start, last)


def total(usage, figure):
    return sum(getattr(day.totals, figure) for day in usage.days)


def test_an_interval_adds_up_its_samples_and_keeps_the_peak():
    hour = interval(0, 1800, used=3 * GIB).extended(sample(3600, used=GIB))
    (day,) = EMPTY.folded([hour]).days
    assert (day.totals.seconds, day.totals.asked, day.totals.used) == (
        3600,
        4096 * 3600,
        2048 * 3600,
    )
    assert (day.peak, day.gpu_peak, day.pods, day.totals.busy) == (3 * GIB, 3 * GIB, 1, 50 * 3600)


@pytest.mark.parametrize("seconds", [0, 30])
def test_what_the_first_release_alone_counted_is_kept_however_short_it_was(seconds):
    old = EMPTY.folded([interval(0, seconds, refusals=2)])
    upgraded = old.folded([interval(seconds, 90, refusals=3)], namespace_labels={})
    (rest,) = upgraded.lines_in_no_journal({}, None).values()
    assert (rest.seconds, rest.pods, rest.refusals) == (seconds, 1, 2)


def test_nothing_is_left_of_a_day_that_the_journal_has_whole():
    usage = EMPTY.folded([interval(0, 90, refusals=3, peak=GIB)], namespace_labels={})
    assert usage.lines_in_no_journal({}, None) == {}


def test_midnight_splits_an_interval_and_the_refusals_count_once():
    usage = EMPTY.folded([interval(-100, 300, refusals=2, largest_refused=GIB, finished=True)])
    assert [(d.totals.seconds, d.pods, d.finished, d.refusals) for d in usage.days] == [
        (100, 1, 0, 0),
        (300, 1, 1, 2),
    ]


def test_a_changed_request_has_its_own_row():
    old = interval(0, 60, refusals=1, finished=True)
    usage = EMPTY.folded([old, interval(60, 90, created=60, uid="b", quota=8 * GIB)])
    assert [(day.quota, day.refusals) for day in usage.days] == [(4 * GIB, 1), (8 * GIB, 0)]
    assert usage.template.quota == 8 * GIB


def test_after_a_rollback_the_running_pod_gives_the_template():
    canary = interval(50, 60, created=50, uid="b", quota=8 * GIB)
    usage = EMPTY.folded([interval(0, 60), canary])
    assert usage.folded([interval(60, 70)]).template.quota == 8 * GIB
    assert usage.with_only_running({"a"}).folded([interval(60, 70)]).template.quota == 4 * GIB


def test_a_pod_that_left_unseen_is_finished_once():
    usage = EMPTY.folded([interval(0, 60)]).with_only_running(()).with_only_running(())
    assert not usage.running
    assert [(day.pods, day.finished, day.totals.seconds) for day in usage.days] == [(1, 1, 60)]


def test_a_restarted_agent_that_starts_from_the_pods_birth_adds_only_what_is_new():
    usage = EMPTY.folded([interval(0, 600, refusals=3, peak=3 * GIB)])
    (day,) = usage.folded([interval(0, 900, refusals=4)]).days
    assert (day.totals.seconds, day.totals.used, day.refusals) == (900, 1024 * 900, 4)
    assert (day.pods, day.peak) == (1, 3 * GIB)


def test_a_job_shorter_than_a_second_leaves_its_peak():
    (day,) = EMPTY.folded([interval(5, 5, used=0, peak=GIB, finished=True, failed=True)] * 2).days
    assert (day.pods, day.finished, day.failed, day.peak) == (1, 1, 1, GIB)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, DAY)), min_size=1), st.data())
def test_replayed_intervals_change_nothing(steps, data):
    clocks, written, usage = dict.fromkeys("abc", 0), [], EMPTY
    for uid, length in steps:
        start, clocks[uid] = clocks[uid], clocks[uid] + length
        written.append(interval(start, clocks[uid], uid=uid, refusals=clocks[uid]))
        replayed = data.draw(st.lists(st.sampled_from(written), max_size=3))
        usage = decode_usage(encode_usage(usage.folded([written[-1], *replayed])))
    assert usage.folded(written).days == usage.days
    seconds = sum(clocks.values())
    assert (total(usage, "seconds"), total(usage, "used")) == (seconds, 1024 * seconds)
    assert sum(day.refusals for day in usage.days) == seconds


def test_forgotten_pods_are_not_counted_again():
    jobs = [interval(n, n + 5, uid=str(n), finished=True) for n in range(500)]
    usage = EMPTY.folded(jobs)
    assert len(usage.pods) == MAX_FINISHED
    assert usage.folded(jobs) == usage
    assert (usage.days[0].finished, total(usage, "seconds")) == (500, 2500)


def test_the_size_is_bounded_and_many_requests_keep_their_totals():
    runs = [
        interval(0, (MAX_DAYS + 9) * DAY, uid=str(n), quota=(n + 1) * GIB, refusals=1)
        for n in range(6)
    ]
    usage = EMPTY.folded(runs)
    assert len(usage.days) == 5 * MAX_DAYS
    assert total(usage, "asked") == 21 * 1024 * (MAX_DAYS - 1) * DAY  # The last has just begun.
    assert len(json.dumps(encode_usage(usage))) < 800_000


def test_old_days_expire():
    usage = EMPTY.folded([interval(0, 10 * DAY - 1)])
    assert len(usage.expired(usage.days[7].date, date.min).days) == 3
    assert not usage.expired(date.max, date.min).days


@pytest.mark.parametrize(
    ("kind", "name", "group"),
    [
        ("Pod", "train-x7k2p", "train-*"),
        ("Job", "sweep-17-lr-3", "sweep-*-lr-*"),
        ("Job", "eval-2026-11-03", "eval-*"),
        ("Pod", "run-3f2b8c1e-9d4a-4c7b-8e21-5a6b7c8d9e0f", "run-*"),
        ("Workflow", "etl-9f3ab21", "etl-*"),
        ("Pod", "resnet50", "resnet50"),
        ("Deployment", "llama-3", "llama-3"),
        ("CronJob", "nightly-2", "nightly-2"),
    ],
)
def test_one_off_workloads_are_grouped_by_what_their_names_have_in_common(kind, name, group):
    assert Workload("v1", kind, name).grouped().name == group


def test_labels_that_differ_between_pods_are_dropped():
    labels = {"team": "a", "pod-template-hash": "1", "batch.kubernetes.io/job-name": "x"}
    assert EMPTY.folded([interval(0, 1, labels=labels)]).template.labels == {"team": "a"}


@given(st.text(), st.text())
def test_any_workload_has_a_valid_name(kind, name):
    assert re.fullmatch(
        r"[a-z0-9][a-z0-9-]{0,61}[a-z0-9]", usage_name(Workload("", kind, name), "")
    )


def test_the_name_is_fixed_and_tells_groups_and_nodes_apart():
    assert EMPTY.name == "deployment-web-61e655e36c6546a5"
    assert usage_name(replace(WEB, api_version="apps/v2"), "node-1") == EMPTY.name
    assert usage_name(replace(WEB, api_version="example.com/v1"), "node-1") != EMPTY.name
    assert usage_name(WEB, "node-2") != EMPTY.name


def test_garbage_from_a_ledger_still_reads_back():
    usage = EMPTY.folded([interval(0, 9, peak=2**64 - 1, refusals=2**64 - 1)])
    assert decode_usage(encode_usage(usage)).days[0].refusals == 2**53 - 1


def test_a_newer_format_is_told_from_a_damaged_one():
    with pytest.raises(NewerFormatError, match="version is 2"):
        decode_usage({"version": 2})


def test_any_field_of_any_shape_is_read_or_refused_clearly():
    usage = EMPTY.folded([interval(0, 60, refusals=1, failed=True, labels={"team": "a"})])
    good = encode_usage(usage)
    assert decode_usage(good | {"later": 1}) == usage
    refused = 0
    for *path, last in places(good):
        for junk in (None, -1, 1.5, True, "x", "0001-01-01T00:00:00+23:00", [[]], {"a": 1}, 2**70):
            holder = damaged = copy.deepcopy(good)
            for key in path:
                holder = holder[key]
            holder[last] = junk
            try:
                decode_usage(damaged)
            except UserError:
                refused += 1
    assert refused > 300
