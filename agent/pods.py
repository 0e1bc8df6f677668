"""What the agent reads from the raw pods of its node."""

import logging
from collections.abc import Iterable

from gpufence.core import names
from gpufence.core.assignment import Assignment, has_finished, read_assignment
from gpufence.core.errors import UserError
from gpufence.core.request import Request, read_request
from gpufence.kube.resources import Object

log = logging.getLogger(__name__)


def unfinished_on(node: str) -> str:
    """A field selector. A busy node's finished pods can outnumber the others many times."""
    return f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"


def name_of(pod: Object) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def uid_of(pod: Object) -> str:
    return str(pod["metadata"]["uid"])


def reference_to(pod: Object) -> Object:
    """The pod, as an Event names it. One from a listing lacks its kind."""
    return {"apiVersion": "v1", "kind": "Pod", "metadata": pod["metadata"]}


def limits_by_container(pod: Object) -> dict[str, set[str]]:
    """The resources of which each container has any, by its name."""
    spec = pod["spec"]
    return {
        container["name"]: {
            name
            for name, amount in container.get("resources", {}).get("limits", {}).items()
            if amount != "0"
        }
        for container in (*spec.get("initContainers", ()), *spec["containers"])
    }


def holds_nvidia(pod: Object) -> bool:
    """With a quota or without."""
    return any(map(names.is_nvidia_resource, _resources(pod)))


def restarts_of(pod: Object) -> int:
    """Of the containers that were given a GPU. In a pod that asks for none, of all."""
    limits, status = limits_by_container(pod), pod.get("status", {})
    with_gpu = {name for name, resources in limits.items() if any(map(_gives_gpu, resources))}
    return sum(
        state.get("restartCount", 0)
        for state in (
            *status.get("initContainerStatuses", ()),
            *status.get("containerStatuses", ()),
        )
        if state["name"] in (with_gpu or limits)
    )


def request_of(pod: Object) -> Request | None:
    """None also if it is unreadable."""
    try:
        return read_request(pod)
    except UserError as error:
        log.debug("request unreadable", extra={"pod": name_of(pod), "error": error})
        return None


def assignment_of(pod: Object) -> Assignment | None:
    """None also if it is unreadable, or the pod holds no share. What that pod uses is foreign."""
    try:
        return read_assignment(pod) if names.SHARE in _resources(pod) else None
    except UserError as error:
        log.debug("assignment unreadable", extra={"pod": name_of(pod), "error": error})
        return None


def unfinished(pods: Iterable[Object]) -> set[str]:
    return {uid_of(pod) for pod in pods if not has_finished(pod)}


def assignments(pods: Iterable[Object]) -> dict[str, Assignment]:
    """By UID, what unfinished pods have been given."""
    found = ((uid_of(pod), assignment_of(pod)) for pod in pods if not has_finished(pod))
    return {uid: assignment for uid, assignment in found if assignment}


def _gives_gpu(resource: str) -> bool:
    return resource == names.SHARE or names.is_nvidia_resource(resource)


def _resources(pod: Object) -> set[str]:
    return {name for limits in limits_by_container(pod).values() for name in limits}
