"""From real processes under the library, through the agent's records, to `gpufence recommend`."""

import asyncio

import pytest

from gpufence.core import reasons
from gpufence.core.advice import Method
from gpufence.core.quantity import GIB, MIB
from gpufence.core.usage_days import DAY, date_of
from gpufence.report.patch import commands
from gpufence.report.period import Period
from gpufence.report.recommend import recommend
from gpufence.report.selector import Selector
from tests.agent.observed import NOON
from tests.agent.test_observer import metric
from tests.report.builders import source
from tests.scheduler import objects

CRON_JOB = {
    "apiVersion": "batch/v1",
    "kind": "CronJob",
    "name": "w",
    "uid": "1",
    "controller": True,
}
DEPLOYMENT = CRON_JOB | {"apiVersion": "apps/v1", "kind": "Deployment"}


async def run_job(node, quota, program, *, is_kept=True):
    """One pod of the CronJob, to its end."""
    name = f"w-{node.now}"
    node.add_pod(name, quota, owner=CRON_JOB)
    status = await asyncio.to_thread(node.start(name, program).wait)
    node.end_pod(name, ("Failed" if status else "Succeeded") if is_kept else None)
    await node.pass_time(60, step=30)


async def run_for_a_week(node, quota, program, **options):
    for _ in range(7):
        await run_job(node, quota, program, **options)
        node.now += DAY


async def advice(node, **method):
    """The workload's row, in a cluster of 24Gi cards. `patched` is whether a command changes it."""
    everything = source(*node.api.records.values(), objects.node("n1", 24), everywhere=True)
    period = Period(date_of(NOON), date_of(node.now), node.now)
    result = await recommend(everything, period, Selector(), Method(**method))
    (row,) = result.items.rows
    return row | {"patched": any(line.startswith("kubectl") for line in commands(result, []))}


def outcome(row):
    sizes = (row[key] and row[key] // MIB for key in ("recommendedBytes", "tryBytes"))
    assert row["patched"] == (row["recommendedBytes"] not in (None, row["currentBytes"]))
    return row["verdict"], *sizes


async def test_a_plain_job_is_lowered_once_its_runs_span_a_week_and_is_then_kept(node):
    for _ in range(10):
        await run_job(node, 7168, "plain 2000")
    row = await advice(node)
    assert (outcome(row), row["reason"]) == (
        ("thin-data", None, None),
        "only 1 of 7 days with this request",
    )
    node.now += 6 * DAY
    await run_job(node, 7168, "plain 2000")
    assert outcome(await advice(node)) == ("lower", 2816, None)
    await run_for_a_week(node, 2816, "plain 2000")
    assert outcome(await advice(node)) == ("keep", 2816, None)


async def test_refusals_that_a_program_recovers_from_are_counted_apart_and_alarm_nobody(node):
    await run_for_a_week(node, 4096, "caching 2400")
    row = await advice(node)
    assert (row["refusals"], row["recovered"], outcome(row)) == (0, 21 - 7, ("keep", 4096, None))
    assert "gpufence run --fit" in row["reason"]

    node.add_pod("running", 4096)
    await asyncio.to_thread(node.start("running", "caching 2400").wait)
    await node.pass_time()
    assert metric(node, "pod_refusals_total") == [0]
    assert metric(node, "pod_recovered_refusals_total") == [2]
    assert not node.api.told(reasons.REFUSED)


async def test_a_caching_program_that_cannot_recover_is_raised(node):
    await run_job(node, 2560, "caching 2400")
    row = await advice(node)
    assert (row["refusals"], row["failed"], outcome(row)[0]) == (2, 1, "raise")
    assert row["recommendedBytes"] >= 2800 * MIB
    assert node.api.told(reasons.REFUSED)


@pytest.mark.parametrize(
    ("program", "why"),
    [
        ("all_but 1024 9000", "read its free memory"),
        ("all_but 1024 3000", "read its free memory"),
        ("share 55 1", "read its total memory"),
        ("share 37 40", "read its total memory"),
    ],
)
async def test_a_program_that_sizes_itself_is_never_lowered_and_a_trial_shows_it(
    node, program, why
):
    quota = 3584 if program.endswith("9000") else 7168
    await run_for_a_week(node, quota, program)
    verdict, recommended, to_try = outcome(row := await advice(node))
    assert (verdict, recommended) == ("try", None)
    assert why in row["reason"]
    await run_job(node, to_try, program)
    assert outcome(row := await advice(node)) == ("takes-a-share", None, quota)
    assert row["reason"].startswith("it sizes itself")


async def test_a_trial_clears_a_program_that_only_logs_its_free_memory(node):
    await run_for_a_week(node, 7168, "logs_free_memory 2000")
    assert outcome(await advice(node)) == ("try", None, 2816)
    await run_for_a_week(node, 2816, "logs_free_memory 2000")
    assert outcome(await advice(node)) == ("keep", 2816, None)


async def test_failed_runs_are_recorded_and_lower_nothing(node):
    await run_for_a_week(node, 7168, "fails 200")
    row = await advice(node)
    assert (row["failed"], outcome(row)) == (7, ("keep", 7168, None))
    assert row["reason"].startswith("7 of 7 runs failed")


async def test_runs_whose_end_nobody_saw_lower_nothing(node):
    await run_for_a_week(node, 7168, "fails 200", is_kept=False)
    assert outcome(await advice(node, min_days=0)) == ("thin-data", None, None)


async def test_how_a_pod_ended_is_learnt_after_an_outage_and_a_restart(node):
    await node.pass_time()
    node.api.is_down = True
    await run_job(node, 7168, "fails 200")
    await node.start_agent()
    node.api.is_down = False
    await node.pass_time()
    assert (await advice(node))["failed"] == 1


async def test_a_crash_loop_is_recorded_and_lowers_nothing(node):
    node.add_pod("w-1", 7168, owner=DEPLOYMENT)
    await asyncio.to_thread(node.start("w-1", "plain 200").wait)
    await node.pass_time(20)
    assert outcome(await advice(node, min_days=0))[0] == "lower"
    for count in range(1, 4):
        node.api.pods["w-1"]["status"]["containerStatuses"][0]["restartCount"] = count
        await node.pass_time(300, step=15)
    row = await advice(node, min_days=0)
    assert (row["restarts"], outcome(row)) == (3, ("keep", 7168, None))


async def test_a_pod_that_a_rollout_ends_has_not_failed(node):
    node.add_pod("w-1", 7168, owner=DEPLOYMENT)
    await node.pass_time()
    node.api.pods["w-1"]["metadata"]["deletionTimestamp"] = "now"
    node.end_pod("w-1", "Failed")
    await node.pass_time()
    (day,) = node.api.usage("w").days
    assert (day.finished, day.failed) == (1, 0)


async def test_the_largest_refusal_decides_and_not_the_last(node):
    await run_job(node, 4096, "asks 1000 12000 6000 3000")
    assert node.api.usage("w").days[0].largest_refused == 12000 * MIB
    assert outcome(await advice(node)) == ("raise", 15488, None)


async def test_a_refusal_that_no_card_could_meet_hides_no_other(node):
    await run_for_a_week(node, 7168, f"asks 2000 {'6144 ' * 500} 32768")
    row = await advice(node)
    assert (row["refusals"], outcome(row)) == (7 * 501, ("raise", 9856, None))


async def test_refusals_in_small_steps_leave_the_need_unknown(node):
    await run_job(node, 4096, "fills 20")
    row = await advice(node)
    assert outcome(row) == ("raise", None, 8192)
    assert row["reason"].endswith("Its need is unknown: find it with gpufence run --fit")


async def test_managed_memory_is_used_and_not_wasted(node):
    node.add_pod("a", 4096)
    await asyncio.to_thread(node.start("a", "managed 3072").stdout.readline)
    await node.pass_time()
    assert node.machine.holdings().managed == 3 * GIB
    assert node.api.usage("a").pods[0].used == node.machine.held()


async def test_a_pod_of_the_first_release_is_offered_a_try_and_no_patch(node):
    node.add_pod("w-1", 7168, owner=DEPLOYMENT).evidence_path.unlink()
    await asyncio.to_thread(node.start("w-1", "plain 2000").wait)
    await node.pass_time(20)
    assert outcome(await advice(node, min_days=0)) == ("try", None, 2816)
