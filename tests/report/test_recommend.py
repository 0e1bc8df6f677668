import json
import shlex
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufence.core.advice import Advice, Method, Verdict
from gpufence.core.containers import Role, effective_memory, read_containers
from gpufence.core.errors import UserError
from gpufence.core.quantity import GIB, MIB
from gpufence.core.usage_days import DAY
from gpufence.core.usage_samples import AskingContainer, Template, Workload
from gpufence.report.formats import FORMATS, render
from gpufence.report.patch import commands, patch_for
from gpufence.report.recommend import recommend
from gpufence.report.selector import Selector
from tests.report.builders import MONTH, TODAY, column, record, source
from tests.scheduler.objects import node


async def advice(*objects, chosen=()):
    return await recommend(source(*objects), MONTH, Selector(), Method(), chosen)


async def test_the_fullest_node_decides_and_raises_come_first():
    result = await advice(
        record("web", 16, 2),
        record("web", 16, 4, node="n2"),
        record("tight", 4, 2, refusals=1, largest_refused=2 * GIB, start=TODAY - 60),
        record("young", start=TODAY - DAY),
        record("python3", 0, 1, workload=Workload.process("python3")),
    )
    assert column(result, "verdict") == ["raise", "lower", "thin-data"]
    assert column(result, "recommendedBytes") == [5888 * MIB, 7168 * MIB, None]
    assert column(result, "savedBytes") == [-1792 * MIB, 9 * GIB, None]
    assert column(result, "savedGiBHours")[1] == 9 * 480


async def test_a_lost_nodes_record_does_not_give_the_current_request():
    lost = record("web", 4, 2, node="lost", start=TODAY - 9 * DAY, end=TODAY - 8 * DAY)
    assert column(await advice(lost, record("web", 16, 2)), "currentBytes") == [16 * GIB]


async def test_a_raise_stops_at_the_largest_gpu():
    refused = record("web", 20, 12, refusals=1, largest_refused=8 * GIB)
    assert column(await advice(refused, node("n1", 8, 24)), "recommendedBytes") == [24 * GIB]


async def test_a_request_is_not_cut_to_the_small_cards_while_the_large_ones_are_away():
    result = await advice(record("big", 70, 50, peak=60), record("less", 70, 20), node("n1", 15))
    assert column(result, "recommendedBytes") == [35 * GIB, 70 * GIB]


async def test_a_selector_chooses_workloads_and_not_their_records():
    records = (record("web", 16, 2, labels={"a": "1"}), record("web", 16, 8, node="n2"))
    result = await recommend(source(*records), MONTH, Selector.parse("a=1"), Method())
    assert column(result, "recommendedBytes") == [14208 * MIB]


@pytest.mark.parametrize("changes", [{}, {"workload": ["of another shape"]}])
async def test_an_unreadable_record_stops_lowering_and_every_format_says_so(changes):
    later = record("web", 16, peak=13) | {"version": 2} | changes
    result = await advice(later, record("web", 16, peak=2, node="n2"), record("other"))
    verdicts = dict(zip(column(result, "workload"), column(result, "verdict"), strict=True))
    assert verdicts["deployment/web"] == "missing-data"
    # A record that does not say whose it is could be anybody's.
    assert verdicts["deployment/other"] == ("missing-data" if changes else "lower")
    script = list(commands(result, []))
    assert not any(line.startswith("kubectl") and "/web" in line for line in script)
    for text in ("\n".join(script), *(render(result, output) for output in FORMATS)):
        assert "data is missing" in " ".join(text.split())


async def test_a_workload_whose_only_record_is_unreadable_has_a_row():
    result = await advice(record("web") | {"version": 2}, chosen=["deployment/web"])
    assert (column(result, "verdict"), column(result, "unreadableRecords")) == (
        ["missing-data"],
        [1],
    )


@pytest.mark.parametrize("name", ["web", "deploy/web", "deployments/web", "Deployment.apps/web"])
async def test_a_workload_is_named_as_in_kubectl(name):
    result = await advice(record("web"), record("other"), chosen=[name])
    assert column(result, "workload") == ["deployment/web"]


async def test_an_unknown_workload_is_an_error():
    with pytest.raises(UserError, match='"sts/web" has no usage in namespace a'):
        await advice(record("web"), chosen=["sts/web"])


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "Job"},
        {"kind": "Pod"},
        {"workload": Workload("apps.kruise.io/v1beta1", "StatefulSet", "web")},
        {"containers": (AskingContainer("by-percent", Role.APP, 0),)},
    ],
)
async def test_what_no_patch_can_change_gets_a_comment(options):
    change, remark = commands(await advice(record("web", **options)), [])
    assert change.endswith("/web: 8Gi -> 3584Mi (it needed 3Gi)")
    assert remark.startswith("#   No patch")


async def test_a_name_is_one_word_of_its_command():
    name = "a'; echo $(x) `y`"
    _, command = commands(await advice(record(name)), ["--context=two words"])
    words = ["kubectl", "--context=two words", "patch", f"deployment/{name}", "--namespace=a"]
    assert shlex.split(command)[:5] == words


def asking(role):
    return st.builds(AskingContainer, st.just(""), role, st.integers(64, 40_000).map(MIB.__mul__))


@given(
    st.lists(asking(st.sampled_from([Role.INIT, Role.SIDECAR])), max_size=3),
    st.lists(asking(st.just(Role.APP)), min_size=1, max_size=3),
    st.integers(1, 600),
)
def test_the_patched_containers_add_up_to_the_advice(first, apps, steps):
    containers = [replace(each, name=f"c{n}") for n, each in enumerate(first + apps)]
    total = steps * 128 * MIB
    template = Template(containers=tuple(containers))
    patch = patch_for(
        Workload("apps/v1", "Deployment", "w"), template, Advice(Verdict.SET, "", total)
    )
    spec = json.loads(patch)["spec"]["template"]["spec"]
    for before, after in zip(first, spec.get("initContainers", ()), strict=True):
        after["restartPolicy"] = "Always" if before.role is Role.SIDECAR else None
        del after["resources"]["requests"]
    for after in spec["containers"]:
        del after["resources"]["requests"]
    assert effective_memory(read_containers(spec)) == total
