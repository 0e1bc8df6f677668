"""When a part is missing, a pod is refused, waits or is shown as not enforced: never silently."""

import base64
import contextlib
import shutil

import pytest

from gpufence.core import names
from tests.cluster.harness import ApiError, wait_for
from tests.cluster.harness.config import NODE
from tests.cluster.harness.installation import NAMESPACE, NODE_PATH
from tests.cluster.harness.manifests import container, pod

WEBHOOK = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/gpufence-webhook"
WEBHOOK_ROLE = "/apis/rbac.authorization.k8s.io/v1/clusterroles/gpufence-webhook"
BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
HOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/gpufence-webhook"


def signal(installation, of, name, number):
    (state,) = (each for each in of["status"]["containerStatuses"] if each["name"] == name)
    task = state["containerID"].rpartition("/")[2]
    installation.cluster.on_node("ctr", "--namespace=k8s.io", "tasks", "kill", f"-s={number}", task)


@contextlib.contextmanager
def stopped_agent(installation):
    (agent,) = installation.pods("agent")
    signal(installation, agent, "agent", "SIGSTOP")
    try:
        yield
    finally:
        signal(installation, agent, "agent", "SIGCONT")


def restarts(own):
    return sum(each["restartCount"] for each in own["status"]["containerStatuses"])


def refusal(team):
    try:
        team.create(pod("asks", "1Gi"), dryRun="All")
    except ApiError as error:
        return str(error)
    return ""


def test_a_stopped_webhook_holds_back_the_pods_of_labelled_namespaces_only(team, installation):
    elsewhere = pod("plain")
    elsewhere["metadata"]["namespace"] = installation.cluster.namespace()
    team.api.patch(WEBHOOK, {"spec": {"replicas": 0}})
    try:
        wait_for(lambda: not installation.pods("webhook"), "both replicas to end")
        assert "request.gpufence.io" in refusal(team)
        with pytest.raises(ApiError, match=r"request\.gpufence\.io"):
            team.create(pod("plain"), dryRun="All")
        team.api.create(elsewhere, dryRun="All")
    finally:
        team.api.patch(WEBHOOK, {"spec": {"replicas": 2}})
        installation.await_ready()


def test_a_wrong_ca_refuses_pods_until_the_webhook_can_mend_it(team, installation):
    rules, hooks = team.api.get(WEBHOOK_ROLE)["rules"], team.api.get(HOOKS)["webhooks"]
    wrong = base64.b64encode((installation.cluster.folder / "api.crt").read_bytes()).decode()
    for hook in hooks:
        hook["clientConfig"]["caBundle"] = wrong
    team.api.patch(WEBHOOK_ROLE, {"rules": [rules[0] | {"verbs": ["get", "list", "watch"]}]})
    try:
        wait_for(lambda: team.api.patch(HOOKS, {"webhooks": hooks}) and "x509" in refusal(team))
    finally:
        team.api.patch(WEBHOOK_ROLE, {"rules": rules})
        installation.await_ready()


def test_with_no_agent_running_pods_stay_capped_and_new_ones_wait(team, installation):
    running = team.create(pod("running", "1Gi", "hold"))
    team.await_output(running)
    team.api.patch(NODE_PATH, {"metadata": {"labels": {names.ENABLED: None}}})
    try:
        wait_for(lambda: not installation.pods("agent"), "the agent to go")
        assert {gpu.fault for gpu in installation.inventory()} == {"its agent has stopped"}
        assert team.execute(running, "client", "gpu", "0", "fill") == ["gpu 0", "fill 724"]

        team.api.patch(NODE_PATH, {"metadata": {"annotations": {names.INVENTORY: None}}})
        waiter = team.create(pod("waiter", "1Gi"))
        team.await_event(waiter, "FailedScheduling")
        assert team.await_end(team.create(pod("named", "1Gi", nodeName=NODE)))["phase"] == "Failed"
    finally:
        team.api.patch(NODE_PATH, {"metadata": {"labels": {names.ENABLED: "true"}}})
        installation.await_ready()
    team.await_output(waiter)
    assert list(team.held(waiter).values()) == [1024]


@pytest.fixture
def idle(team):
    """A pod that has not used CUDA yet, and its folder on the node."""
    created = team.create(pod("idle", "1Gi", "hold"))
    team.await_output(created)
    return created, team.installation.state_dir / "pods" / created["metadata"]["uid"]


@pytest.mark.both_backends
def test_with_its_quota_file_missing_a_pod_is_refused_cuda(team, idle):
    created, folder = idle
    with stopped_agent(team.installation):  # Or it may restore the file first.
        (folder / "quota").unlink()
        output = team.execute(created, "sh", "-c", "client gpu 0 fill 2>&1")
    assert output[0].startswith("gpufence:") and "quota" in output[0]
    assert "gpu 0" not in output
    assert output[-1] == "fill 0"


def test_an_empty_library_is_reported_and_restored(team, idle):
    created, folder = idle
    (folder / "empty").touch()
    (folder / "empty").replace(folder / "libgpufence.so")
    team.await_event(created, "QuotaNotEnforced", "restart them")
    assert team.execute(created, "client", "gpu", "0", "fill") == ["gpu 0", "fill 724"]


def test_a_container_whose_folder_is_lost_restarts_only_once_it_is_capped_again(team, installation):
    created = team.create(pod("lost", "2Gi", restartPolicy="Always"))
    team.await_output(created)
    folder = installation.state_dir / "pods" / created["metadata"]["uid"]
    with stopped_agent(installation):
        shutil.rmtree(folder)
        signal(installation, team.api.get(created), "main", "KILL")
        team.await_event(created, "Failed", "guard")
        assert not team.held(created)
    wait_for(lambda: list(team.held(created).values()) == [2048], "the quota to fill")
    wait_for(lambda: "hold" in team.output(created), "the end of the filling")
    assert list(team.held(created).values()) == [2048]
    team.await_event(created, "QuotaNotEnforced")
    wait_for(lambda: "watchdog" in team.api.get(created)["metadata"]["annotations"].values())


def test_a_pod_outlives_a_kubelet_that_comes_back_with_no_agent(team, installation):
    first = container("first", "1Gi", "gpu 0")
    created = team.create(pod("kept", "1Gi", initContainers=[first]))
    team.await_output(created)
    (agent,), cluster = installation.pods("agent"), installation.cluster
    before = len(installation.registrations(agent, "standby"))
    api_server = (cluster.folder / "kube-apiserver.pid").read_text().strip()
    cluster.on_node("sh", "-c", f"kill -STOP {api_server}")
    try:
        cluster.restart("kubelet")
        signal(installation, agent, "agent", "KILL")
        wait_for(lambda: installation.registrations(agent, "standby")[before:], "the standby")
    finally:
        cluster.on_node("sh", "-c", f"kill -CONT {api_server}")
    wait_for(lambda: restarts(team.api.get(agent)) > restarts(agent), "a new agent")
    installation.await_ready()
    team.await_output(team.create(pod("later", "1Gi")))
    assert team.api.get(created)["status"]["phase"] == "Running"
    assert list(team.held(created).values()) == [1024]
    installation.await_agent_metric("gpufence_agent_registrations_total 1.0")
    team.api.delete(agent)  # So that later tests find the usual state.
    wait_for(lambda: not team.api.exists(agent), "the agent to go")
    installation.await_ready()


def test_a_scheduler_that_cannot_list_an_api_is_not_ready(installation):
    api, binding = installation.api, f"{BINDINGS}/gpufence-scheduler:volume-scheduler"
    subjects = api.get(binding)["subjects"]
    api.patch(binding, {"subjects": []})
    try:
        known = {each["metadata"]["uid"] for each in installation.pods("scheduler")}
        api.delete(installation.pods("scheduler")[0])

        def readiness():
            new = [
                it for it in installation.pods("scheduler") if it["metadata"]["uid"] not in known
            ]
            states = [state for it in new for state in it["status"].get("containerStatuses", ())]
            return {it["name"]: it["ready"] for it in states if "running" in it["state"]}

        wait_for(lambda: readiness() == {"extender": True, "kube-scheduler": False}, "its start")
        events = f"/api/v1/namespaces/{NAMESPACE}/events"
        wait_for(lambda: "statuscode: 500" in str(api.items(events)), "a failed probe")
    finally:
        api.patch(binding, {"subjects": subjects})
        installation.await_ready()
