"""The chart's objects, found by their labels, and the state of their pods."""

from dataclasses import dataclass

from gpufence.doctor.findings import Finding, failed, warning
from gpufence.kube.client import Client
from gpufence.kube.resources import DEPLOYMENTS, PODS, Object

OURS = "app.kubernetes.io/name=gpufence"


@dataclass(frozen=True, order=True)
class Release:
    name: str
    namespace: str

    def __str__(self) -> str:
        return f"{self.name} in namespace {self.namespace}"

    def selector(self, component: str) -> str:
        instance = f"app.kubernetes.io/instance={self.name}"
        return f"{OURS},{instance},app.kubernetes.io/component={component}"

    def kubectl(self, verb: str, component: str) -> str:
        return f"kubectl -n {self.namespace} {verb} -l app.kubernetes.io/component={component}"

    @property
    def restore(self) -> str:
        return f"Restore it: helm upgrade -n {self.namespace} {self.name} CHART --reuse-values"

    async def pods(self, client: Client, component: str) -> list[Object]:
        pods = await client.list(PODS, self.namespace, labels=self.selector(component))
        return [pod for pod in pods if not pod["metadata"].get("deletionTimestamp")]

    def judge_replicas(self, pods: list[Object], component: str) -> list[Finding]:
        """Nothing, if there are some and all are ready."""
        if not pods:
            return [failed("it has no pods", f"See why: {self.kubectl('describe all', component)}")]
        unready = [(pod, why) for pod in pods if (why := why_unready(pod))]
        judge = failed if len(unready) == len(pods) else warning
        return [
            judge(f"pod {pod['metadata']['name']} is not ready: {why}", look_into(pod))
            for pod, why in unready
        ]


async def find_releases(client: Client) -> list[Release]:
    found = (each["metadata"] for each in await client.list(DEPLOYMENTS, labels=OURS))
    return sorted(
        {
            Release(metadata["labels"].get("app.kubernetes.io/instance", ""), metadata["namespace"])
            for metadata in found
        }
    )


def why_unready(pod: Object) -> str:
    """Empty if it is ready."""
    status = pod.get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    if conditions.get("Ready", {}).get("status") == "True":
        return ""
    if (scheduled := conditions.get("PodScheduled")) and scheduled["status"] != "True":
        return str(scheduled.get("message", "no node takes it"))
    for each in unready_containers(pod):
        state = each.get("state", {})
        reason = (state.get("waiting") or state.get("terminated") or {}).get("reason")
        return f"container {each['name']} " + (f"is in {reason}" if reason else "fails its probe")
    return f"it is {status.get('phase', 'Pending')}"


def look_into(pod: Object) -> str:
    kubectl, name = f"kubectl -n {pod['metadata']['namespace']}", pod["metadata"]["name"]
    unready = unready_containers(pod)
    if unready and (unready[0].get("restartCount") or "running" in unready[0].get("state", {})):
        return f"See why: {kubectl} logs {name} -c {unready[0]['name']}"
    return f"See why: {kubectl} describe pod {name}"


def unready_containers(pod: Object) -> list[Object]:
    status = pod.get("status", {})
    states = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    return [each for each in states if not each["ready"]]
