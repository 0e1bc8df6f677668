"""Reads the bodies of kube-scheduler's calls. Its structs have no JSON tags, hence the capitals.

Parts of a call outlive it, in reservations and queues, so nothing of a wrong type may get past.
"""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec
import orjson
from msgspec import Meta, Struct, field

from gpufence.core.errors import UserError
from gpufence.kube.resources import Object
from gpufence.scheduler.pods import Pod, read_pod

MAX_NODES = 100_000

_T = TypeVar("_T")
_Name = Annotated[str, Meta(min_length=1)]


class MalformedCallError(Exception):
    """It is no call that kube-scheduler would make."""


class _Candidates(Struct, rename="pascal"):
    node_names: list[str] | None = None
    nodes: Any = None


class _Victim(Struct):
    uid: str = field(name="UID")


class Proposal(Struct):
    """kube-scheduler's victims on one node, and how many disruption budgets that would break."""

    victims: list[_Victim] | None = field(name="Pods")
    violations: int = field(default=0, name="NumPDBViolations")


class _Proposals(Struct):
    by_node: Annotated[dict[str, Proposal], Meta(max_length=MAX_NODES)] = field(
        name="NodeNameToMetaVictims"
    )


class Binding(Struct, rename="pascal"):
    pod_namespace: _Name
    pod_name: _Name
    node: _Name
    pod_uid: _Name = field(name="PodUID")


def arguments_of(body: bytes) -> Any:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise MalformedCallError(
            f"it is not JSON, or is nested past 1,024 levels ({error}). "
            "In the second case, create the pod without its managedFields."
        ) from None


def parse(arguments: object, form: type[_T]) -> _T:
    try:
        return msgspec.convert(arguments, form)
    except msgspec.ValidationError as error:
        raise MalformedCallError(str(error)) from None


def pod_of(arguments: Object, watched: Mapping[str, Pod]) -> Pod | None:
    """None for a pod that asks for nothing."""
    try:
        metadata = arguments["Pod"]["metadata"]
        # The watch has usually brought this very version, which spares reading it again.
        if (pod := watched.get(metadata["uid"])) and pod.version == metadata["resourceVersion"]:
            return pod
        pod = read_pod(arguments["Pod"])
    except (LookupError, TypeError, AttributeError) as error:
        raise MalformedCallError(f"a field is missing or of a wrong type ({error})") from None
    if pod:
        parse([pod.uid, pod.namespace, pod.name, pod.version, pod.nominated_node], list[str])
        parse(pod.priority, int)
    return pod


def candidates_of(arguments: Object) -> list[str]:
    call = parse(arguments, _Candidates)
    if call.node_names is None and call.nodes:
        raise UserError("the call has whole Nodes", "Set nodeCacheCapable in kube-scheduler.yaml.")
    if call.node_names is None or len(call.node_names) > MAX_NODES:
        raise MalformedCallError(f"it has no NodeNames, or names over {MAX_NODES:,} nodes")
    return [*dict.fromkeys(call.node_names)]


def proposals_of(arguments: Object) -> dict[str, Proposal]:
    return parse(arguments, _Proposals).by_node
