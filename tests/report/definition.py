"""Puts the chart's GpuUsage definition and reader role on a control plane, without the services."""

import shutil
from pathlib import Path

from gpufence.kube.resources import USAGES
from tests.cluster.harness import Cluster, wait_for
from tests.cluster.harness.installation import CHART

RELEASE = "usage"


def install_definition(cluster: Cluster) -> Path:
    """Installs a copy of the chart that holds nothing else, and returns the copy."""
    chart = cluster.folder / "usage-chart"
    shutil.copytree(CHART, chart, ignore=shutil.ignore_patterns("templates"))
    (chart / "templates/usage").mkdir(parents=True)
    for name in ("_helpers.tpl", "usage/definition.yaml", "usage/reader.yaml"):
        shutil.copy(CHART / "templates" / name, chart / "templates" / name)
    cluster.helm("install", RELEASE, chart)
    wait_for(lambda: cluster.api.get(USAGES.path()), "the GpuUsage definition")
    return chart
