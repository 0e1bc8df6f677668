"""Each file of deploy/values, installed on a real API server beside a Node like that platform's.

No platform itself is here: the Nodes carry what its source and documents say that they carry.
"""

import asyncio
from dataclasses import dataclass, field

import pytest

from gpufence.core import names
from gpufence.core.gpu import Gpu
from gpufence.core.inventory import encode_inventory
from gpufence.core.quantity import GIB
from gpufence.doctor.nodes import check_platforms
from gpufence.doctor.release import Release
from gpufence.kube.config import connect
from tests.cluster import harness
from tests.cluster.harness.installation import CHART

VALUES = CHART.parent / "values"
OPERATOR = {
    f"nvidia.com/gpu.deploy.{part}": "true" for part in ("driver", "container-toolkit", "client")
}


@dataclass
class Site:
    name: str
    labels: dict = field(default_factory=dict)
    system: str = "Ubuntu 24.04.3 LTS"
    handlers: tuple = ("runc", "nvidia")
    classes: tuple = ()


SITES = {
    "gpu-operator-cdi": Site("GPU Operator with CDI", OPERATOR, classes=("nvidia", "nvidia-cdi")),
    "gpu-operator-runtimeclass": Site("GPU Operator without CDI", OPERATOR, classes=("nvidia",)),
    "eks": Site("EKS with Amazon Linux", system="Amazon Linux 2023.9.20251110"),
    "gke": Site(
        "GKE",
        {"cloud.google.com/gke-nodepool": "gpus"},
        "Container-Optimized OS from Google",
        handlers=("runc",),
    ),
    "container-toolkit": Site("a plain node", classes=("nvidia",)),
}


@pytest.fixture(scope="module")
def cluster():
    with harness.control_plane(programs=()) as own:
        yield own


def install(cluster, *options):
    cluster.helm("upgrade", "--install", "gpufence", CHART, "--set=image.repository=a", *options)


def findings(cluster, site, gpus=(), **changes):
    site = Site(**vars(site) | changes)
    for kind in ("/api/v1/nodes", "/apis/node.k8s.io/v1/runtimeclasses"):
        cluster.api.delete(kind)
    for name in site.classes:
        kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"}
        cluster.api.create(kind | {"metadata": {"name": name}, "handler": name})
    metadata = {
        "name": "a",
        "labels": {"gpufence.io/enabled": "true", **site.labels},
        "annotations": {"gpufence.io/inventory": encode_inventory(gpus)},
    }
    status = {
        "nodeInfo": {"osImage": site.system},
        "runtimeHandlers": [{"name": name} for name in site.handlers],
    }
    cluster.api.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})

    async def fetch():
        async with connect(cluster.kubeconfig) as client:
            return await check_platforms(client, Release("gpufence", "default"))

    return [f"{each.verdict} {each.fact}. {each.remedy}".strip() for each in asyncio.run(fetch())]


def test_every_file_is_tested_and_says_that_it_is_untried():
    assert {path.stem for path in VALUES.iterdir()} == SITES.keys()
    assert all("Untried on that platform" in path.read_text() for path in VALUES.iterdir())


@pytest.mark.parametrize("values", SITES)
def test_a_platforms_values_leave_no_step_missing(cluster, values):
    install(cluster, f"--values={VALUES / values}.yaml")
    assert findings(cluster, SITES[values]) == [f"ok a: {SITES[values].name}."]


def test_the_toolkits_values_need_a_runtime_class_and_its_handler(cluster):
    install(cluster, f"--values={VALUES}/container-toolkit.yaml")
    (no_class,) = findings(cluster, SITES["container-toolkit"], classes=())
    assert no_class.startswith("failed a: a plain node: there is no RuntimeClass nvidia.")
    (no_handler,) = findings(cluster, SITES["container-toolkit"], handlers=("runc",))
    assert no_handler.startswith("failed") and "nvidia-ctk runtime configure" in no_handler
    assert findings(cluster, SITES["container-toolkit"], handlers=()) == ["ok a: a plain node."]


class TestWithTheDefaultValues:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def defaults(cluster):
        install(cluster)

    @pytest.mark.parametrize(
        ("values", "expected"),
        [
            ("gpu-operator-cdi", ["in /run/nvidia/driver", "block a driver upgrade", "grant=env"]),
            ("gpu-operator-runtimeclass", ["in /run/nvidia/driver", "block a driver upgrade"]),
            ("gke", ["in /home/kubernetes", "no ResourceQuota", "cannot be loaded", "grant=env"]),
        ],
    )
    def test_each_missing_step_is_named_with_the_file_to_use(self, cluster, values, expected):
        found = findings(cluster, SITES[values])
        assert all(step in line for step, line in zip(expected, found, strict=True))
        failures = [line for line in found if line.startswith("failed")]
        assert failures and all(f"deploy/values/{values}.yaml" in line for line in failures)

    def test_the_operators_nri_plugin_counts_as_cdi(self, cluster):
        assert "grant=env" in findings(cluster, SITES["gpu-operator-cdi"], classes=())[-1]

    def test_a_driver_that_the_agent_has_found_is_not_questioned(self, cluster):
        site = SITES["gpu-operator-runtimeclass"]
        (only,) = findings(cluster, site, [Gpu("GPU-0", 0, "L4", 24 * GIB)])
        assert "block a driver upgrade" in only

    def test_the_grant_does_not_matter_where_nvidias_plugin_grants(self, cluster):
        gpus = [Gpu("GPU-0", 0, "L4", 24 * GIB, owner=names.NVIDIA_PLUGIN)]
        (only,) = findings(cluster, SITES["gpu-operator-cdi"], gpus)
        assert "block a driver upgrade" in only

    def test_the_wrong_ami(self, cluster):
        (plain,) = findings(cluster, SITES["eks"], handlers=("runc",))
        assert plain.endswith("Use the accelerated AMI.")
        (other,) = findings(cluster, SITES["eks"], system="Bottlerocket OS 1.50.0")
        assert other.startswith("warning a: Bottlerocket has no ready-made values")

    def test_a_default_runtime_cannot_be_seen_so_it_is_named_as_assumed(self, cluster):
        (found,) = findings(cluster, SITES["container-toolkit"])
        assert found == "ok a: a plain node, if NVIDIA's runtime is its default."
