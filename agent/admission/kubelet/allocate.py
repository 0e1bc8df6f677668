"""Answers Allocate, which does not say which pod it is for.

The kubelet admits one pod at a time, and lists only the pods that it has reached. So the pod is
the listed one that still lacks a share. Both lists must be fresh, and the kubelet's must be the
older: a cache or a counter picks the wrong pod after a rejection or a reused name.

A fresh listing is slow, so the watch may suggest the pod, which is then read afresh. That is enough
because, since 1.34, the kubelet leaves out the pods that it has rejected. A listed pod that lacks
its share, and has not started, can then only be the one that is being admitted.
"""

from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path

from gpufence.agent.admission.admission import Admission
from gpufence.agent.admission.answering import answer_kubelet
from gpufence.agent.admission.backend import NotYetError
from gpufence.agent.admission.edits import ContainerEdits
from gpufence.agent.admission.kubelet import device_plugin_pb2 as api
from gpufence.agent.admission.kubelet.calls import Holdings, holdings
from gpufence.agent.node_pods import NodePod
from gpufence.agent.pods import limits_by_container, name_of
from gpufence.core import names
from gpufence.core.assignment import has_finished
from gpufence.core.errors import UserError
from gpufence.kube.resources import Object


async def allocate(kubelet_dir: Path, admission: Admission) -> ContainerEdits:
    async def attempt() -> ContainerEdits:
        held = await holdings(kubelet_dir)
        return await admission.prepare(partial(pod_being_admitted, held), partial(likely_pod, held))

    return await answer_kubelet(attempt)


def pod_being_admitted(held: Holdings, pods: Iterable[Object]) -> Object:
    candidates = [
        pod
        for pod in pods
        if not has_finished(pod) and _waiting_for_share(pod) & _unserved(held, name_of(pod))
    ]
    if not candidates:
        raise UserError(
            f"no pod on this node is waiting for {names.SHARE}",
            "This one was deleted, is a static pod, or asks only in an init container. Create it "
            f"through the API, in a namespace labelled {names.ENABLED}=true.",
        )
    if len(candidates) > 1:
        raise NotYetError(
            f"cannot tell which of {', '.join(sorted(map(name_of, candidates))[:5])} is being "
            "admitted",
            "Delete those that came to this node before its agent did.",
            2,
        )
    return candidates[0]


def likely_pod(held: Holdings, watched: Collection[NodePod]) -> NodePod | None:
    """None unless the watch knows every pod that the kubelet lists, and just one lacks a share."""
    if held.keys() - {str(pod.subject) for pod in watched}:
        return None
    candidates = [pod for pod in watched if _sharing(pod) & _unserved(held, str(pod.subject))]
    return candidates[0] if len(candidates) == 1 else None


def _unserved(held: Holdings, pod_name: str) -> set[str]:
    return {name for name, ids in held.get(pod_name, {}).items() if names.SHARE not in ids}


def _sharing(pod: NodePod) -> set[str]:
    containers = pod.booking.request.containers if pod.booking else ()
    return {each.name for each in containers if each.holds_share}


def _waiting_for_share(pod: Object) -> set[str]:
    status = pod.get("status", {})
    asking = {name for name, limits in limits_by_container(pod).items() if names.SHARE in limits}
    states = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    return asking - {state["name"] for state in states if "running" in state.get("state", {})}


def as_response(edits: ContainerEdits) -> api.ContainerAllocateResponse:
    response = api.ContainerAllocateResponse(envs=edits.variables)
    for each in edits.mounts:
        response.mounts.add(
            host_path=str(each.on_node),
            container_path=each.in_container,
            read_only=not each.writable,
        )
    for each in edits.devices:
        response.devices.add(
            host_path=str(each.on_node), container_path=each.in_container, permissions="rw"
        )
    response.cdi_devices.extend(api.CDIDevice(name=name) for name in edits.cdi_devices)
    return response
