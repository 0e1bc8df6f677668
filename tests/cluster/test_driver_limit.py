"""The driver's own limit where there are real cgroups, and the chart where it cannot be had."""

import subprocess
import sys

from gpufence.agent.hardware import kernel
from gpufence.core import names, reasons
from tests.cluster.harness import images, wait_for
from tests.cluster.harness.manifests import pod


def test_with_a_cgroup2_mount_of_its_own():
    script = 'umount -l "$0" && mount -t cgroup2 cgroup2 "$0" && exec "$@"'
    tests = [sys.executable, "-m", "pytest", "-q", "tests/agent/with_cgroups.py"]
    done = subprocess.run(
        ["unshare", "--mount", "--cgroup", "--net", "sh", "-c", script, kernel.HIERARCHY, *tests],
        cwd=images.ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_on_an_older_driver_the_agent_says_so_once_and_the_library_holds(team, installation):
    def warnings():
        return team.api.items("/api/v1/events", fieldSelector=f"reason={reasons.NO_DRIVER_LIMIT}")

    def enforcement():
        return team.api.get(greedy)["metadata"]["annotations"].get(names.ENFORCEMENT)

    installation.upgrade("agent.driverLimit=true")
    try:
        installation.await_ready()
        greedy = team.create(pod("greedy", "1Gi", "gpu 0 fill hold"))
        team.await_output(greedy)
        assert list(team.held(greedy).values()) == [1024]
        assert wait_for(enforcement, "the annotation") == "library"
        (warning,) = wait_for(warnings, "the Event")
        assert "lacks driver 615" in warning["message"]
        assert warning["count"] == 1
    finally:
        installation.upgrade()
        installation.await_ready()
