"""Kubernetes' label selectors, as node affinities, disruption budgets and `-l` use them."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...]

    def holds_for(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, TypeError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


Selector = tuple[Requirement, ...]


def read_selector(raw: Mapping[str, Any]) -> Selector:
    """A label selector, or a node selector term. A field is matched as a label of its name."""
    expressions = [*raw.get("matchExpressions", ()), *raw.get("matchFields", ())]
    return (
        *(Requirement(key, "In", (value,)) for key, value in raw.get("matchLabels", {}).items()),
        *(Requirement(e["key"], e["operator"], tuple(e.get("values", ()))) for e in expressions),
    )


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.holds_for(labels) for requirement in selector)
