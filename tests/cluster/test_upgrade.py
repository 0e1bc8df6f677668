"""Release c44a07d, built from git, is upgraded under running pods, and rolled back."""

import json
import re
import subprocess
import sys
import time

import pytest
import yaml

from gpufence.core import names
from tests import first_release
from tests.cluster.harness import images, wait_for
from tests.cluster.harness.installation import NAMESPACE, RELEASE, installed
from tests.cluster.harness.manifests import pod
from tests.cluster.harness.team import Team, pod_of

pytestmark = [pytest.mark.own_cluster, pytest.mark.timeout(1800)]
LOST_SECONDS = 10  # Of history, besides the time for which no agent runs.
ASK_NVML = """
from pynvml import *
nvmlInit()
for gpu in map(nvmlDeviceGetHandleByIndex, range(nvmlDeviceGetCount())):
    for each in nvmlDeviceGetComputeRunningProcesses(gpu):
        print(each.pid, each.usedGpuMemory >> 20)
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return first_release.unpack(tmp_path_factory.mktemp("first"))


@pytest.fixture(scope="module")
def old(source):
    with installed(source=source, history={"writeSeconds": 2}) as installation:
        installation.cluster.load_image(images.gpufence("today"))
        yield installation


def held_by(installation, pod):
    """The node keeps the old release's simulated driver, whose books only its own NVML reads."""
    [driver] = installation.state_dir.glob("simulated-*")
    ask = [sys.executable, "-c", ASK_NVML]
    lines = subprocess.check_output(ask, env={"LD_LIBRARY_PATH": driver}).splitlines()
    figures = (map(int, line.split()) for line in lines)
    return [size for pid, size in figures if pod_of(pid) == pod["metadata"]["uid"]]


def examples_of(source):
    """The manifests that its user docs show, whole or as a fragment of a pod."""
    for path in (*source.glob("examples/*.yaml"), source / "local/demo/pods.yaml"):
        yield from filter(None, yaml.safe_load_all(path.read_text()))
    pages = (path.read_text() for path in (source / "README.md", *source.glob("docs/*.md")))
    for text in (block for page in pages for block in re.findall(r"```yaml\n(.*?)```", page, re.S)):
        if f"requests.{names.MEMORY}" in text:
            quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "example"}}
            yield quota | yaml.safe_load(text)
        elif names.MEMORY in text:
            part = yaml.safe_load(text)
            spec = part.get("spec") or {"containers": [part]}
            containers = [{"name": "main", "image": "app"} | each for each in spec["containers"]]
            metadata = part.get("metadata", {}) | {"name": "example"}
            yield {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": metadata,
                "spec": {"containers": containers},
            }


def test_quotas_hold_and_history_is_whole_through_an_upgrade_and_a_rollback(old, source):
    team = Team(old, old.namespace())
    born, away = {}, {}

    def start(name):
        created = team.create(pod(name, "2Gi", "gpu 0 alloc 1000 hold"))
        began = time.time()
        team.await_output(created)
        born[name], away[name] = (began, time.time()), 0

    def check():
        """Each pod has its first process, is held to its quota, and has its time counted once."""
        for each in team.pods():
            assert each["status"]["containerStatuses"][0]["restartCount"] == 0
            assert team.execute(each, "client", "gpu", "0", "fill") == ["gpu 0", "fill 448"]
            assert held_by(old, each) == [1300]
        due = time.time()

        def has_caught_up():
            report = json.loads(old.gpufence("report", "-n", team.namespace, "-ojson"))
            seconds = {
                it["workload"].removeprefix("pod/"): it["podHours"] * 3600 for it in report["items"]
            }
            assert all(seconds[name] <= time.time() - born[name][0] + 2 for name in seconds)
            assert {it["workload"]: it["pods"] for it in report["items"] if it["pods"] != 1} == {}
            least = {
                name: due - since - away[name] - LOST_SECONDS for name, (_, since) in born.items()
            }
            return all(seconds.get(name, -1) >= max(0, least[name]) for name in born)

        wait_for(has_caught_up, "history to be whole", timeout=LOST_SECONDS * 2)

    def change(release):
        began = time.time()
        release()
        old.await_ready()
        for name in away:
            away[name] += time.time() - began

    start("first")
    check()
    change(lambda: old.upgrade("image.tag=today"))
    start("second")
    check()

    namespace = old.namespace(level="privileged")
    examples = [each for each in examples_of(source) if each["kind"] != "Namespace"]
    assert len(examples) >= 8
    for example in examples:
        Team(old, namespace).create(example, dryRun="All")

    change(lambda: old.cluster.helm("rollback", RELEASE, f"--namespace={NAMESPACE}"))
    start("third")
    check()
    change(lambda: old.upgrade("image.tag=today"))
    check()
