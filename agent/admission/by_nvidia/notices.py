"""Events for what goes wrong on a node of NVIDIA's plugin, where we cannot prevent it."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpufence.agent.hardware.nvml_devices import Device
from gpufence.agent.node_pods import NodePod
from gpufence.core import names, reasons
from gpufence.core.gpu import Gpu
from gpufence.core.quantity import MIB, format_quantity, humanize
from gpufence.core.raw import some
from gpufence.kube.events import Events
from gpufence.kube.resources import Object

REPEAT_SECONDS = 1800  # An Event lasts an hour by default.


class Notice(NamedTuple):
    about: Object
    reason: str
    message: str
    gpu: str = ""  # The UUID, where it is about one.


class Noticeboard:
    """Posts a notice when it first appears, and again now and then for as long as it stands."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._due: dict[tuple[str, str, str], float] = {}

    def show(self, notices: Iterable[Notice]) -> None:
        earlier, self._due, now = self._due, {}, time.monotonic()
        for notice in notices:
            key = notice.about["metadata"]["uid"], notice.reason, notice.gpu
            self._due[key] = earlier.get(key, now)
            if now >= self._due[key]:
                self._due[key] = now + REPEAT_SECONDS
                self._events.post(notice.about, notice.reason, notice.message)


def holds_nvidia(pod: NodePod) -> bool:
    """With a quota or without."""
    return any(map(names.is_nvidia_resource, pod.resources))


def about_gpus(
    node: Object, gpus: Sequence[Gpu], devices: Iterable[Device], pods: Sequence[NodePod]
) -> Iterator[Notice]:
    totals = {device.uuid: device.total for device in devices}
    theirs = {gpu.uuid: gpu for gpu in gpus if gpu.owner}
    ours = [pod for pod in pods if not holds_nvidia(pod) and theirs.keys() & pod.portions]
    yield from _clash(node, ours)
    for gpu in theirs.values():
        on_it = [pod for pod in pods if gpu.uuid in pod.portions]
        yield from _overbooking(node, gpu, on_it)
        mps_limit = _mps_limit(node, totals.get(gpu.uuid, 0))
        for pod in on_it:
            if holds_nvidia(pod) and (message := _why_too_large(pod, gpu, mps_limit)):
                yield Notice(pod.subject.reference, reasons.TOO_LARGE, message, gpu.uuid)


def escapes(pods: Iterable[NodePod], admitted: Collection[str]) -> Iterator[Notice]:
    """A kubelet that has never met the agent ignores our resources, but not NVIDIA's."""
    message = (
        "This pod started before the node's agent did, so it has a GPU and no quota. "
        "Delete it, and do not send it here by nodeName until the agent runs."
    )
    for pod in pods:
        has_started_asking = holds_nvidia(pod) and pod.requested and pod.containers
        if has_started_asking and not pod.portions and pod.subject.uid not in admitted:
            yield Notice(pod.subject.reference, reasons.NOT_ENFORCED, message)


def _clash(node: Object, ours: Sequence[NodePod]) -> Iterator[Notice]:
    for pod in ours:
        message = (
            "NVIDIA's device plugin now owns this node, and may give this pod's GPU to others. The "
            "pod keeps its quota, but the memory is no longer kept for it. Move it, or turn that "
            "plugin off here."
        )
        yield Notice(pod.subject.reference, reasons.OWNER_CLASH, message)
    if ours:
        message = (
            f"NVIDIA's device plugin owns GPUs on which gpufence has placed {_named(ours)}. Move "
            "those pods, or turn that plugin off here."
        )
        yield Notice(node, reasons.OWNER_CLASH, message)


def _overbooking(node: Object, gpu: Gpu, pods: Sequence[NodePod]) -> Iterator[Notice]:
    if (booked := sum(pod.portions[gpu.uuid].request for pod in pods)) > gpu.capacity:
        message = (
            f"GPU {gpu.index} has {humanize(gpu.capacity)}, and NVIDIA's device plugin has put "
            f"quotas of {humanize(booked)} on it ({_named(pods)}). An allocation can fail inside "
            f"its quota. Lower {names.MEMORY}, or that plugin's replicas."
        )
        for about in (node, *(pod.subject.reference for pod in pods)):
            yield Notice(about, reasons.OVERBOOKED, message, gpu.uuid)


def _why_too_large(pod: NodePod, gpu: Gpu, mps_limit: int) -> str:
    quota = pod.portions[gpu.uuid].request
    if mps_limit and quota > mps_limit:
        return (
            f"This pod's quota of {format_quantity(quota)} on GPU {gpu.index} is more than its MPS "
            f"share: MPS refuses each process anything past {format_quantity(mps_limit)}. Lower "
            f"{names.MEMORY}, or NVIDIA's replicas."
        )
    if quota == gpu.capacity and pod.subject.template.quota < pod.requested:
        return (
            f"This pod asks for more than the {gpu.noun} that it "
            f"was given, so its quota on GPU {gpu.index} is {format_quantity(quota)}. Lower "
            f"{names.MEMORY}, or ask for a larger device."
        )
    return ""


def _mps_limit(node: Object, total: int) -> int:
    """What NVIDIA's MPS daemon allows a process, by GPU Feature Discovery's labels. Else zero."""
    labels = node["metadata"].get("labels") or {}
    replicas = labels.get(f"{names.NVIDIA_GPU}.replicas", "")
    if labels.get(f"{names.NVIDIA_GPU}.sharing-strategy") != "mps" or not replicas.isdecimal():
        return 0
    return total // max(1, int(replicas)) // MIB * MIB


def _named(pods: Sequence[NodePod]) -> str:
    return some(sorted(str(pod.subject) for pod in pods), 5)
