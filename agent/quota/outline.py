"""As much of a pod as its history needs, kept in its folder for an agent that never saw it."""

import orjson

from gpufence.core import names
from gpufence.core.assignment import Assignment
from gpufence.core.raw import annotations_of
from gpufence.kube.resources import Object

_METADATA = ("name", "namespace", "uid", "creationTimestamp", "labels", "ownerReferences")
_CONTAINER = ("name", "resources", "restartPolicy")


def pod_to_save(pod: Object, assignment: Assignment) -> bytes:
    """Itself a v1 Pod. The pod's containers can read it, so it has no variables or commands."""
    ours = {key: text for key, text in annotations_of(pod).items() if key.startswith(names.PREFIX)}
    metadata = _only(_METADATA, pod["metadata"])
    metadata["annotations"] = ours | {names.ASSIGNMENT: assignment.encode()}
    spec = {
        section: [_only(_CONTAINER, each) for each in pod["spec"].get(section, ())]
        for section in ("initContainers", "containers")
    }
    return orjson.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


def _only(keys: tuple[str, ...], whole: Object) -> Object:
    return {key: whole[key] for key in keys if key in whole}
