"""A pod's rules about which nodes it may use.

kube-scheduler enforces them. They are read here so that an explanation of why a pod waits never
points at a GPU that the pod could not have had.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

from gpufence.core.selectors import Selector, matches, read_selector
from gpufence.kube.resources import Object
from gpufence.scheduler.nodes import Node, Taint

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Toleration(NamedTuple):
    key: str
    value: str | None  # None for any.
    effect: str

    def covers(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.value in (None, taint.value)
            and self.effect in ("", taint.effect)
        )


@dataclass(frozen=True, slots=True)
class NodeRules:
    alternatives: tuple[Selector, ...] = ((),)
    tolerations: tuple[Toleration, ...] = ()
    has_preferences: bool = False

    @classmethod
    def read(cls, spec: Object) -> Self:
        affinity = spec.get("affinity", {})
        always = read_selector({"matchLabels": spec.get("nodeSelector", {})})
        alternatives: tuple[Selector, ...] = (always,)
        if required := affinity.get("nodeAffinity", {}).get(_REQUIRED):
            terms = filter(None, map(read_selector, required["nodeSelectorTerms"]))
            alternatives = tuple(always + term for term in terms)  # An empty term matches no node.
        tolerations = tuple(
            Toleration(
                each.get("key", ""),
                each.get("value", "") if each.get("operator", "Equal") == "Equal" else None,
                each.get("effect", ""),
            )
            for each in spec.get("tolerations", ())
        )
        has_preferences = any(kind.get(_PREFERRED) for kind in affinity.values()) or any(
            constraint["whenUnsatisfiable"] == "ScheduleAnyway"
            for constraint in spec.get("topologySpreadConstraints", ())
        )
        return cls(alternatives, tolerations, has_preferences)

    def selects(self, node: Node) -> bool:
        return any(matches(selector, node.labels) for selector in self.alternatives)

    def barring_taint(self, node: Node) -> Taint | None:
        return next((t for t in self._untolerated(node) if t.effect != "PreferNoSchedule"), None)

    def would_rather_avoid(self, node: Node) -> bool:
        return bool(self._untolerated(node))

    def _untolerated(self, node: Node) -> list[Taint]:
        return [t for t in node.taints if not any(each.covers(t) for each in self.tolerations)]
