"""The webhook's record of a request that it translated, in the pod's annotation."""

from typing import Any

from gpufence.core import names, stored
from gpufence.core.errors import UserError
from gpufence.core.raw import annotations_of

VERSION = 1

_FROM_THE_NAMESPACE = ("adopt", "default-memory")


def asks_another_tool(pod: object) -> bool:
    """Whether its manifest holds another tool's request, beside which ours would be refused."""
    if (record := annotations_of(pod).get(names.TRANSLATED_FROM)) is None:
        return False
    try:
        return stored.load(record, VERSION, dict[str, Any]).get("source") not in _FROM_THE_NAMESPACE
    except UserError:
        return True
