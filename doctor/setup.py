"""How a release is set up, read back from its workloads and from the cluster around them."""

from dataclasses import dataclass
from typing import Self

from gpufence.doctor.release import Release
from gpufence.kube.client import Client
from gpufence.kube.resources import DEPLOYMENTS, Object, Resource

_DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets")
_RESOURCE_QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
_RUNTIME_CLASSES = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses")


@dataclass(frozen=True)
class Setup:
    agent: dict[str, str]  # Its flags, without the dashes.
    agent_selector: dict[str, str]
    runtime_class: str  # The one that the webhook gives to pods.
    handlers: dict[str, str]  # Of the cluster's RuntimeClasses, by name.
    lacks_critical_quota: bool  # Its pods have a system- priority that no ResourceQuota covers.

    @classmethod
    async def read(cls, client: Client, release: Release) -> Self:
        async def pod_spec(kind: Resource, component: str) -> Object:
            found = await client.list(kind, release.namespace, labels=release.selector(component))
            return dict(found[0]["spec"]["template"]["spec"]) if found else {}

        agent = await pod_spec(_DAEMON_SETS, "agent")
        webhook = await pod_spec(DEPLOYMENTS, "webhook")
        classes = await client.list(_RUNTIME_CLASSES)
        quotas = await client.list(_RESOURCE_QUOTAS, release.namespace)
        priorities = (spec.get("priorityClassName", "") for spec in (agent, webhook))
        return cls(
            agent=_flags(agent),
            agent_selector=agent.get("nodeSelector", {}),
            runtime_class=_flags(webhook).get("runtime-class", ""),
            handlers={each["metadata"]["name"]: each["handler"] for each in classes},
            lacks_critical_quota=any(each.startswith("system-") for each in priorities)
            and not any("scopeSelector" in each["spec"] for each in quotas),
        )


def _flags(pod_spec: Object) -> dict[str, str]:
    arguments = (
        each for container in pod_spec.get("containers", ()) for each in container.get("args", ())
    )
    return {
        name.removeprefix("--"): value
        for name, _, value in (each.partition("=") for each in arguments)
    }
