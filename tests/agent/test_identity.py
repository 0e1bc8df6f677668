import pytest

from gpufence.agent.admission.backend import NotYetError
from gpufence.agent.admission.kubelet.allocate import pod_being_admitted
from gpufence.agent.hardware.kernel import place_in
from gpufence.core import names
from gpufence.core.errors import UserError
from tests.agent.stand_ins import bound_pod

UID = "0a1b2c3d-1111-2222-3333-444455556666"
SYSTEMD = UID.replace("-", "_")
ID = "c0ffee01" * 8
UNSERVED = {"main": {}}
RUNNING = [{"name": "main", "state": {"running": {}}}]


def test_the_pod_is_the_one_listed_that_still_lacks_a_share():
    plain = bound_pod("plain")
    plain["spec"]["containers"][0]["resources"] = {}
    pods = [
        bound_pod("not-reached"),
        bound_pod("served"),
        bound_pod("rejected", phase="Failed"),
        bound_pod("older-than-the-agent", containerStatuses=RUNNING),
        plain,
        wanted := bound_pod("wanted"),
    ]
    held = {f"team/{pod['metadata']['name']}": UNSERVED for pod in pods[2:]}
    held["team/served"] = {"main": {names.SHARE: ["7"]}}
    held["team/wanted"] = {"main": {names.NVIDIA_GPU: ["GPU-a"]}}
    assert pod_being_admitted(held, pods) is wanted


def test_no_candidate_fails_at_once_and_two_are_never_guessed_between():
    with pytest.raises(UserError, match="no pod on this node") as failure:
        pod_being_admitted({"team/deleted": UNSERVED}, [bound_pod("next")])
    assert not isinstance(failure.value, NotYetError)
    with pytest.raises(NotYetError, match="team/a, team/b"):
        pod_being_admitted({"team/a": UNSERVED, "team/b": UNSERVED}, map(bound_pod, "ab"))


@pytest.mark.parametrize(
    ("cgroups", "uid"),
    [
        (f"5:devices:/kubepods/burstable/pod{UID}/{ID}\n0::/\n", UID),
        (f"0::/kubepods/pod{UID}/crio-{ID}\n", UID),
        (f"0::/kubepods.slice/kubepods-pod{SYSTEMD}.slice/cri-containerd-{ID}.scope\n", UID),
        (f"0::/../../kubepods-besteffort-pod{SYSTEMD}.slice/crio-{ID}.scope/container\n", UID),
        (f"0::/system.slice/kubepods-burstable-pod{SYSTEMD}.slice:cri-containerd:{ID}\n", UID),
        (f"3:cpu,cpuacct:/kubepods.slice/kubepods-pod{SYSTEMD}.slice/crio-{ID}.scope\n", UID),
        (f"0::/../../pod{UID}/{ID}\n", UID),
        (f"0::/system.slice/docker-{ID}.scope\n", None),
        ("0::/\n", None),
    ],
)
def test_a_process_belongs_to_the_pod_and_container_that_its_cgroup_names(cgroups, uid):
    assert place_in(cgroups) == (uid and (uid, ID))
