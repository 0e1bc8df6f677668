"""Records made by the agent's own operations, and a Source that reads them from memory."""

import copy
import time

from gpufence.core.containers import Role
from gpufence.core.evidence import Evidence
from gpufence.core.quantity import GIB, MIB
from gpufence.core.usage import GpuUsage
from gpufence.core.usage_days import DAY, date_of
from gpufence.core.usage_format import encode_usage
from gpufence.core.usage_samples import (
    AskingContainer,
    GpuSample,
    Interval,
    PodSample,
    Template,
    Workload,
)
from gpufence.kube.errors import api_error
from gpufence.report.period import Period
from gpufence.report.source import Source
from tests.fake_api import FakeApi

NOW = int(time.time())
TODAY = NOW // DAY * DAY
MONTH = Period(date_of(NOW - 30 * DAY), date_of(NOW), NOW)
VERSIONS = {"CronJob": "batch/v1", "Job": "batch/v1", "Pod": "v1", "ReplicationController": "v1"}


def record(name, quota=8, used=2, *, namespace="a", node="n1", kind="Deployment", **more):
    """One pod's record as an object; by default, of the last ten whole days. Sizes are in GiB."""
    workload = more.pop("workload", None) or Workload(VERSIONS.get(kind, "apps/v1"), kind, name)
    usage = GpuUsage(namespace, workload, node).folded([interval(name, quota, used, **more)])
    return encode_usage(usage)


def interval(
    name,
    quota,
    used,
    *,
    peak=None,
    start=TODAY - 10 * DAY,
    end=TODAY,
    uid=None,
    labels=None,
    containers=None,
    gpu=0,
    **pod,
):
    quota, used, peak = int(quota * GIB), int(used * GIB), int((peak or used * 1.5) * GIB)
    figures = GpuSample(f"n1-{gpu}", gpu, quota, used, peak, 400 * MIB, 400 * MIB, 25)
    held = "library" if quota else ""
    pod.setdefault(
        "evidence", Evidence(int(quota > 0), largest_possible=pod.get("largest_refused", 0))
    )
    sample = PodSample(uid or f"{name}-uid", name, end, (figures,), held, **pod)
    asking = (AskingContainer("main", Role.APP, quota),) if quota else ()
    template = Template(start, quota, 1, asking if containers is None else containers, labels or {})
    return Interval.of(template, start, sample)


def source(*objects, everywhere=False, **statuses):
    """A Source whose `notices` hold what it would print. `Node=403` makes listing Nodes fail."""
    notices = []
    api, plurals = (
        FakeApi("a"),
        {
            "GpuUsage": "gpuusages",
            "Node": "nodes",
            "Pod": "pods",
            "ResourceQuota": "resourcequotas",
        },
    )
    api.failing = {plurals[kind]: api_error(status, None) for kind, status in statuses.items()}
    for each in objects:
        api.store(copy.deepcopy(each), plurals[each["kind"]])
    made = Source(api, None, everywhere, notices.append)
    made.notices = notices
    return made


def column(result, key):
    return [row[key] for row in result.items.rows]
