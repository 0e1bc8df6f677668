import pytest

from gpufence.agent.hardware.kernel import find_kubepods, place_in, pod_cgroup
from gpufence.agent.quota.driver_limit import DriverLimits, Hold
from gpufence.sim.machine import Machine

UID = "0b1c2d3e-0000-4000-8000-123456789abc"
UNIT = f"pod{UID.replace('-', '_')}.slice"


@pytest.mark.parametrize(
    "path",
    [
        f"kubepods/pod{UID}",
        f"kubelet/kubepods/besteffort/pod{UID}",
        f"kubepods.slice/kubepods-{UNIT}",
        f"kubepods.slice/kubepods-burstable.slice/kubepods-burstable-{UNIT}",
        f"kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-{UNIT}",
    ],
)
def test_a_pods_cgroup_is_found_under_either_cgroup_driver(tmp_path, path):
    (tmp_path / path / "kubepods").mkdir(parents=True)  # The pod runs a cluster of its own.
    kubepods = find_kubepods(tmp_path)
    assert pod_cgroup(kubepods, UID) == tmp_path / path
    assert pod_cgroup(kubepods, UID.replace("0", "1")) is None
    assert place_in(f"0::/{path}/x").pod == UID


@pytest.mark.parametrize(
    ("driver", "files", "lack"),
    [(595, ["cgroup.controllers"], "lacks driver 615 or later."), (615, [], "lacks cgroup v2")],
)
async def test_a_node_that_cannot_have_the_drivers_limit_says_why(
    start_hardware, tmp_path, driver, files, lack
):
    Machine.create(tmp_path / "driver", f"8Gi,driver={driver}")
    for name in files:
        (tmp_path / name).touch()
    told = []
    limits = DriverLimits(await start_hardware(), None, told.append, tmp_path)
    await limits.run()
    assert ([lack in message for message in told], limits.hold_on("any")) == ([True], Hold.NONE)
