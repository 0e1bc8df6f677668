"""The extender beside a real kube-scheduler and API server, with Nodes that are only objects."""

import contextlib
import json
import signal
from collections import Counter

import pytest

from gpufence.core import names
from gpufence.core.assignment import Assignment, Portion, read_assignment
from gpufence.core.quantity import GIB
from gpufence.kube.decoding import decode
from gpufence.scheduler.version_bump import ANNOTATION
from tests.cluster.harness import ApiError, wait_for
from tests.scheduler import objects
from tests.scheduler.relay import Relay
from tests.scheduler.replica import LEASE, replica
from tests.scheduler.site import temporary_site

# As listed in scheduler/README.md.
RIGHTS = [
    ("", "pods", "get list watch"),
    ("", "pods/binding", "create"),
    ("", "pods/eviction", "create"),
    ("", "pods/status", "patch"),
    ("", "nodes", "list watch"),
    ("", "events", "create patch"),
    ("policy", "poddisruptionbudgets", "list"),
    ("coordination.k8s.io", "leases", "get"),
]


@pytest.fixture(scope="module")
def home(control_plane):
    """The replicas' namespace, whose default account has the extender's rights and no more."""
    with temporary_site(control_plane) as home:
        rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": home.namespace}}
        rules = [{"apiGroups": [g], "resources": [r], "verbs": v.split()} for g, r, v in RIGHTS]
        home.add({**rbac, "kind": "ClusterRole", "rules": rules})
        account = {"kind": "ServiceAccount", "name": "default", "namespace": home.namespace}
        role = {"kind": "ClusterRole", "name": home.namespace}
        home.add({**rbac, "kind": "ClusterRoleBinding", "roleRef": role, "subjects": [account]})
        yield home


@pytest.fixture(scope="module")
def relay(control_plane):
    with contextlib.closing(Relay(control_plane)) as relay:
        yield relay


@pytest.fixture(scope="module")
def start(control_plane, home, relay):
    kubeconfig = control_plane.kubeconfig_for(home.namespace, "default")
    relayed = kubeconfig.read_text().replace(f"1:{control_plane.port}", f"1:{relay.port}")
    kubeconfig.write_text(relayed)
    with contextlib.ExitStack() as running:
        yield lambda name: running.enter_context(
            replica(control_plane, name, home.namespace, extender_kubeconfig=kubeconfig)
        )


@pytest.fixture(scope="module")
def replicas(start):
    """The leader comes first."""
    leader = start("first")
    wait_for(leader.leads, "the first replica to lead")
    return [leader]


@pytest.fixture
def site(control_plane, replicas):
    with temporary_site(control_plane) as site:
        yield site


def add_nodes(site, replicas, **sizes):
    """Returns once the extender and kube-scheduler both know every one of them."""
    for name, gibibytes in sizes.items():
        site.node(name, *gibibytes)
    probes = [site.pod(name, "1Mi", gpu_uuid=f"{name}-0") for name in sizes]
    for probe in probes:
        site.gpus_of(probe)
        site.api.delete(probe)


def priority(site, value):
    name = f"{site.namespace}-{value}"
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    site.add({**kind, "metadata": {"name": name}, "value": value})
    spec = {"priorityClassName": name}

    def admitted():
        with contextlib.suppress(ApiError):
            trial = objects.pod("trial", "1Gi", namespace=site.namespace, spec=spec)
            return site.api.create(trial, dryRun="All")

    wait_for(admitted, "the PriorityClass to be known")
    return spec


def create_deeply_nested_pod(site):
    """Sent and received as text, since this process could not parse it either."""
    pod, nest = objects.pod("deep", "1Gi", namespace=site.namespace), '{"f:a":' * 2000
    owner = {"manager": "m", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    pod["metadata"]["managedFields"] = [owner | {"fieldsV1": "NEST"}]
    body = json.dumps(pod).replace('"NEST"', nest + "{}" + "}" * 2000)
    headers = {"Content-Type": "application/json"}
    stored = site.api.request("POST", site.pods_path, data=body, headers=headers)
    assert nest in stored.text
    return decode(stored.content)


def names_of_pods(site):
    return {pod["metadata"]["name"] for pod in site.api.items(site.pods_path)}


def test_a_burst_is_spread_over_nodes_and_gpus(site, replicas):
    add_nodes(site, replicas, a=[24, 24], b=[24, 24], c=[24, 24])
    burst = [site.pod(f"pod-{number}", "4Gi") for number in range(12)]
    given = [site.gpus_of(pod)[0] for pod in burst]
    assert sorted(Counter(given).values()) == [2] * 6
    assert site.api.get(burst[0])["spec"]["nodeName"] == given[0].partition("-")[0]


def test_a_burst_is_packed_onto_one_node_and_few_gpus(site, replicas):
    add_nodes(site, replicas, a=[24, 24], b=[24, 24], c=[24, 24])
    burst = [site.pod(f"pod-{number}", "7Gi", policy="binpack") for number in range(7)]
    given = [site.gpus_of(pod)[0] for pod in burst]
    assert sorted(Counter(given).values()) == [1, 3, 3]
    assert sorted(Counter(uuid[0] for uuid in given).values()) == [1, 6]


def test_a_preferred_node_outweighs_the_policy_which_then_decides_the_rest(site, replicas):
    add_nodes(site, replicas, a=[24], b=[24], c=[24])
    site.run("fullest", "12Gi", gpu_uuid="a-0")
    site.run("fuller", "4Gi", gpu_uuid="c-0")
    not_a = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["a"]}
    wish = [{"weight": 100, "preference": {"matchExpressions": [not_a]}}]
    spec = {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wish}}}
    assert site.run("packed", "4Gi", policy="binpack", spec=spec) == ["c-0"]
    assert site.run("spread", "4Gi", spec=spec) == ["b-0"]


def test_events_give_the_numbers_and_tell_never_from_busy(site, replicas):
    add_nodes(site, replicas, a=[24, 24])
    too_large = site.pod("too-large", "30Gi")
    assert "the largest card is 24Gi, 6Gi short" in site.event(
        too_large, "FailedScheduling", "never fits"
    )
    assert site.run("wide", "40Gi", gpus="2") == ["a-0", "a-1"]
    fragmented = site.pod("fragmented", "6Gi")
    over_the_sum = site.pod("over-the-sum", "10Gi")
    assert "GPU 0 of a, has 4Gi of 24Gi free, 2Gi short" in site.event(
        fragmented, "FailedScheduling", "busy"
    )
    assert "has 4Gi of 24Gi free, 6Gi short" in site.event(over_the_sum, "GpuBusy")
    assert "6Gi short" in site.event(too_large, "GpuNeverFits")


def test_malformed_objects_hide_nothing_and_an_agents_assignment_counts(site, replicas):
    broken = objects.node("broken", 80)
    broken["metadata"]["annotations"][names.INVENTORY] = "{"
    site.add(broken)
    by_agent = site.pod("by-agent", "20Gi", spec={"nodeName": "a"})
    assignment = Assignment((Portion("a-0", 20 * GIB),)).encode()
    site.api.patch(by_agent, {"metadata": {"annotations": {names.ASSIGNMENT: assignment}}})
    deep = create_deeply_nested_pod(site)
    site.pod("garbled", "1Gi", spec={"nodeName": "a"}, assignment="[")
    add_nodes(site, replicas, a=[24, 24])
    assert site.run("sound", "8Gi", policy="binpack") == ["a-1"]
    site.event(deep, "FailedScheduling", "nested past 1,024 levels")
    mistaken = site.pod("mistaken", "1Gi", gpus="many")
    site.event(mistaken, "FailedScheduling", "gpufence.io/gpus")


def test_an_nvidia_placed_pod_is_bound_unassigned_and_only_where_its_quota_fits(site, replicas):
    site.node("sliced", 24, nvidia=names.NVIDIA_SHARED_GPU)
    add_nodes(site, replicas, ours=[24])
    replica_of_a_gpu = {names.NVIDIA_SHARED_GPU: "1"}
    first = site.pod("first", "16Gi", nvidia=replica_of_a_gpu)
    assert wait_for(lambda: site.api.get(first)["spec"].get("nodeName")) == "sliced"
    assert read_assignment(site.api.get(first)) is None
    second = site.pod("second", "9Gi", nvidia=replica_of_a_gpu)
    stray = site.pod("stray", "1Gi", spec={"nodeSelector": {"kubernetes.io/hostname": "sliced"}})
    site.event(second, "GpuBusy", f"behind {names.NVIDIA_SHARED_GPU}")
    site.event(stray, "GpuNeverFits", f"Ask for {names.NVIDIA_SHARED_GPU} beside")


def test_a_pod_that_names_our_scheduler_but_asks_for_nothing_is_bound(site):
    site.node("a", 24)
    plain = site.pod("plain", None, spec={"containers": [{"name": "main", "image": "app"}]})
    assert wait_for(lambda: site.api.get(plain)["spec"].get("nodeName")) == "a"


def test_a_pod_that_asks_by_annotation_alone_and_missed_the_webhook_is_not_bound(site):
    site.node("a", 24)
    bare = {"containers": [{"name": "main", "image": "app"}]}
    pod = site.pod("missed", None, spec=bare, memory_percent="50")
    site.event(pod, "FailedScheduling", "did not pass through the gpufence webhook")
    assert "nodeName" not in site.api.get(pod)["spec"]


def test_preemption_empties_one_gpu_rather_than_half_of_two(site, replicas):
    add_nodes(site, replicas, a=[24, 24])
    # By the node's sum, the two least important pods would do. They are on different GPUs.
    for value, uuid in enumerate(["a-0", "a-1", "a-0", "a-1"], start=1):
        site.run(f"priority-{value}", "12Gi", gpu_uuid=uuid, spec=priority(site, value))
    assert site.run("urgent", "24Gi", spec=priority(site, 100)) == ["a-0"]
    assert names_of_pods(site) == {"priority-2", "priority-4", "urgent"}


@pytest.mark.parametrize(
    ("memory", "options"),
    [("12Gi", {}), (None, {"memory_percent": "75"}), ("1Gi", {"compute": "60"})],
    ids=["split memory", "a percentage", "compute"],
)
def test_preemption_where_the_nodes_sum_is_there(site, replicas, memory, options):
    add_nodes(site, replicas, a=[16, 16])
    for value, uuid in enumerate(["a-0", "a-1"], start=1):
        site.run(
            f"priority-{value}", "8Gi", gpu_uuid=uuid, compute="50", spec=priority(site, value)
        )
    assert site.run("urgent", memory, spec=priority(site, 100), **options) == ["a-0"]
    assert names_of_pods(site) == {"priority-2", "urgent"}


def test_nobody_is_preempted_in_vain(site, replicas):
    add_nodes(site, replicas, a=[24, 24])
    high, middle = priority(site, 200), priority(site, 100)
    for uuid in ("a-0", "a-1"):
        site.run(f"low-{uuid}", "12Gi", gpu_uuid=uuid)
        site.run(f"high-{uuid}", "12Gi", gpu_uuid=uuid, spec=high)
    hopeless = site.pod("hopeless", "24Gi", spec=middle)
    site.event(hopeless, "GpuBusy")
    assert "nominatedNodeName" not in site.api.get(hopeless)["status"]
    assert len(names_of_pods(site)) == 5


def test_a_waiter_binds_soon_after_a_cut_watch_is_mended(site, replicas, relay):
    add_nodes(site, replicas, a=[24])
    holder = site.pod("holder", "24Gi")
    site.gpus_of(holder)
    waiter = site.pod("waiter", "24Gi")
    site.event(waiter, "GpuBusy")
    with relay.cut():
        site.api.delete(holder, gracePeriodSeconds="0")
        site.event(waiter, "FailedScheduling", "gpufence: busy")  # Refused on old news.
    assert site.gpus_of(waiter) == ["a-0"]  # Unaided, kube-scheduler would wait five minutes.


def test_the_only_gpu_that_will_do_is_found_outside_the_sample(site, replicas):
    for number in range(250):
        site.node(f"node-{number}", 24)
    # Once is luck. Unaided, kube-scheduler would leave each miss waiting for five minutes.
    for number in (249, 0, 125, 1):
        uuid = f"node-{number}-0"
        assert site.run(f"picky-{number}", "1Gi", gpu_uuid=uuid) == [uuid]
    events = site.api.items(f"/api/v1/namespaces/{site.namespace}/events")
    assert any("trying others next" in event["message"] for event in events)


def test_the_verbs_are_on_loopback_only(control_plane, replicas):
    listening = control_plane.on_node("ss", "--listening", "--tcp", "--numeric").split()
    port = replicas[0].port
    assert [each for each in listening if each.endswith(f":{port}")] == [f"127.0.0.1:{port}"]


def test_a_failover_in_mid_burst_books_nothing_twice(site, home, replicas, start):
    add_nodes(site, replicas, a=[24, 24], b=[24, 24])
    old, new = replicas[0], start("second")
    assert not new.leads()
    straggler = site.pod("straggler", "1Gi", spec={"schedulerName": "none"})
    for number in range(10):
        site.pod(f"before-{number}", "5Gi")
    old.extender.send_signal(signal.SIGSTOP)
    for number in range(9):  # The sums would allow 18 in all, the GPUs only 16.
        site.pod(f"after-{number}", "5Gi")
    old.kube_scheduler.kill()
    old.kube_scheduler.wait()
    lease = f"/apis/coordination.k8s.io/v1/namespaces/{home.namespace}/leases/{LEASE}"
    site.api.patch(lease, {"spec": {"holderIdentity": ""}})  # Saves waiting for it to lapse.
    wait_for(new.leads, "the second replica to lead")
    replicas[:] = [new]

    # The former leader wakes with a stale picture, and is asked to bind.
    old.extender.send_signal(signal.SIGCONT)
    arguments = {"PodNamespace": site.namespace, "PodName": "straggler", "Node": "a"}
    arguments["PodUID"] = straggler["metadata"]["uid"]
    assert "does not lead" in old.call("bind", arguments)["Error"]

    # A Binding that it had already sent is void.
    assert ANNOTATION in site.api.get(straggler)["metadata"]["annotations"]
    metadata = {key: straggler["metadata"][key] for key in ("name", "resourceVersion")}
    late = {"metadata": metadata, "target": {"name": "a"}}
    with pytest.raises(ApiError, match="409"):
        site.api.request("POST", f"{site.pods_path}/straggler/binding", json=late)

    def all_tried():
        pods = site.api.items(site.pods_path, fieldSelector="metadata.name!=straggler")
        refused = [pod for pod in pods if "gpufence: busy" in str(pod["status"])]
        bound = [read_assignment(pod) for pod in pods if "nodeName" in pod["spec"]]
        return len(bound) >= 16 and len(bound) + len(refused) == len(pods) and bound

    tenants = Counter(each.portions[0].uuid for each in wait_for(all_tried, "every pod's turn"))
    assert tenants == dict.fromkeys(["a-0", "a-1", "b-0", "b-1"], 4)
