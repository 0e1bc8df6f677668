"""Reads the bodies of kube-scheduler's calls. Its structs have no JSON tags, hence the capitals.

Parts of a call outlive it, in reservations and queues, so nothing of a wrong type may get past.
"""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import orjson

from gpufence.core.errors import UserError
from gpufence.kube.resources import Object
from gpufence.scheduler.pods import Pod, read_pod

MAX_NODES = 100_000

_P = ParamSpec("_P")
_T = TypeVar("_T")


class MalformedCallError(Exception):
    pass


def arguments_of(body: bytes) -> Any:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg or "recursion" in error.msg:
            raise MalformedCallError(
                "it is nested past 1,024 levels. Create the pod without its managedFields."
            ) from None
        raise MalformedCallError(f"it is not JSON ({error})") from None


def _reader(read: Callable[_P, _T]) -> Callable[_P, _T]:
    @wraps(read)
    def checked(*arguments: _P.args, **named: _P.kwargs) -> _T:
        try:
            return read(*arguments, **named)
        except (LookupError, TypeError, AttributeError) as error:
            raise MalformedCallError(f"a field is missing or of a wrong type ({error})") from None

    return checked


@_reader
def pod_of(arguments: Object, watched: Mapping[str, Pod]) -> Pod | None:
    """None for a pod that asks for nothing."""
    metadata = arguments["Pod"]["metadata"]
    # The watch has usually brought this very version, which spares reading it again.
    if (pod := watched.get(metadata["uid"])) and pod.version == metadata["resourceVersion"]:
        return pod
    pod = read_pod(arguments["Pod"])
    if pod:
        _texts([pod.uid, pod.namespace, pod.name, pod.version, pod.nominated_node])
        _whole(pod.priority)
    return pod


@_reader
def candidates_of(arguments: Object) -> list[str]:
    if arguments.get("Nodes") and arguments.get("NodeNames") is None:
        raise UserError("the call has whole Nodes", "Set nodeCacheCapable in kube-scheduler.yaml.")
    return _node_names(arguments["NodeNames"])


@_reader
def proposals_of(arguments: Object) -> dict[str, tuple[list[str], int]]:
    """By node: the victims' UIDs, and how many disruption budgets that would break."""
    proposals = arguments["NodeNameToMetaVictims"]
    return {
        name: (
            _texts([victim["UID"] for victim in proposals[name]["Pods"] or ()]),
            _whole(proposals[name].get("NumPDBViolations", 0)),
        )
        for name in _node_names([*proposals.keys()])
    }


@_reader
def binding_of(arguments: Object) -> list[str]:
    """The pod's namespace, name and UID, and the node."""
    fields = _texts([arguments[key] for key in ("PodNamespace", "PodName", "PodUID", "Node")])
    if not all(fields):
        raise TypeError("a name is empty")
    return fields


def _node_names(names: Any) -> list[str]:
    if len(names) > MAX_NODES:
        raise MalformedCallError(f"it names over {MAX_NODES:,} nodes")
    return [*dict.fromkeys(_texts(names))]


def _whole(value: Any) -> int:
    if not isinstance(value, int):
        raise TypeError("a number is not whole")
    return value


def _texts(values: Any) -> list[str]:
    if not isinstance(values, list) or set(map(type, values)) - {str}:
        raise TypeError("a name is not a string")
    return values
