"""The little that the scheduler keeps of a pod that asks for GPU memory."""

import sys
import time
from dataclasses import dataclass, field
from fractions import Fraction

from gpufence.core import names
from gpufence.core.assignment import has_finished, read_assignment
from gpufence.core.errors import UserError
from gpufence.core.request import Request, read_request
from gpufence.kube.resources import Object
from gpufence.scheduler.interning import interned
from gpufence.scheduler.nodes import Claim
from gpufence.scheduler.rules import NodeRules

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"

_ANYWHERE = NodeRules()
_EVERYTHING = Request(percent=Fraction(100))
_NOT_MUTATED = (
    f"the pod did not pass through the gpufence webhook. Label its namespace {names.ENABLED}=true, "
    "then create the pod again."
)


@dataclass(frozen=True, slots=True)
class Pod:
    uid: str
    namespace: str
    name: str
    version: str
    request: Request | None  # None if it cannot be placed as it stands; `problem` says why.
    problem: str = ""
    seen: float = field(default_factory=time.monotonic)  # When this version reached us.
    priority: int = 0
    labels: tuple[tuple[str, str], ...] = ()
    terminating: bool = False

    # Once it is bound.
    node: str = ""
    claim: Claim | None = None

    # While it waits.
    rules: NodeRules = _ANYWHERE
    gated: bool = False
    nominated_node: str = ""  # Where it has preempted others.
    unschedulable: bool = False  # kube-scheduler has tried it, and found no node.

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    def valid_request(self) -> Request:
        if self.request is None:
            raise UserError(self.problem)
        return self.request


def read_pod(raw: Object) -> Pod | None:
    """None for a pod that neither holds nor wants a GPU. A user's mistake becomes `problem`."""
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    node = sys.intern(spec.get("nodeName", ""))
    request, problem = None, ""
    claim: Claim | None = None
    if has_finished(raw):
        return None
    try:
        if (request := read_request(raw)) is None:
            return None
        if not all(container.holds_share for container in request.containers):
            raise UserError(_NOT_MUTATED)
    except UserError as error:
        request, problem = None, str(error)
    try:
        # What a pod holds counts even if its request has since been spoilt.
        if node and (request or _holds_share(spec)):
            claim = read_assignment(raw) or request
    except UserError as error:
        claim, problem = request or _EVERYTHING, str(error)
    return Pod(
        uid=metadata["uid"],
        namespace=interned(metadata["namespace"]),
        name=metadata["name"],
        version=metadata["resourceVersion"],
        request=interned(request),
        problem=problem,
        priority=spec.get("priority", 0),
        labels=interned(tuple(metadata.get("labels", {}).items())),
        terminating="deletionTimestamp" in metadata,
        node=node,
        claim=claim,
        rules=_ANYWHERE if node else interned(NodeRules.read(spec)),
        gated=bool(spec.get("schedulingGates")),
        nominated_node="" if node else status.get("nominatedNodeName", ""),
        unschedulable=not node and scheduling_condition(raw).get("reason") == "Unschedulable",
    )


def scheduling_condition(raw: Object) -> Object:
    conditions = raw.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == "PodScheduled"), {})


def _holds_share(spec: Object) -> bool:
    """Without one the agent grants nothing, whatever the pod's annotations claim."""
    containers = (*spec.get("initContainers", ()), *spec["containers"])
    return any(names.SHARE in each.get("resources", {}).get("limits", ()) for each in containers)
