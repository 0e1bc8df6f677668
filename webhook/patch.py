"""Edits a copy of a pod, and turns the difference into a JSON patch.

Only the objects on the way to an edit are copied. The rest is shared with the original, so it is
never looked into, and no patch can touch a field that gpufence does not know.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple


class Mutation(NamedTuple):
    patch: list[dict[str, Any]]
    warnings: list[str]


def opened(holder: Any, *path: str | int) -> Any:
    """The object or list at that path, copied in place so that it may be edited. Null is `{}`."""
    for key in path:
        found = holder[key] if isinstance(key, int) else holder.get(key)
        holder[key] = {} if found is None else found.copy()
        holder = holder[key]
    return holder


def differences(before: Any, after: Any, pointer: str = "") -> Iterator[dict[str, Any]]:
    """The operations that turn one into the other.

    `jsonpatch.make_patch` would do, but it also walks all that the two share, to any depth. Even
    when given only the rest, it halves the number of pods that the webhook admits in a second.
    """
    if isinstance(before, list) and isinstance(after, list) and len(before) <= len(after):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if not (isinstance(before, dict) and isinstance(after, dict)):
        yield {"op": "replace", "path": pointer, "value": after}
        return
    for key in before | after:
        if (
            key in before
            and key in after
            and (before[key] is after[key] or before[key] == after[key])
        ):
            continue
        path = f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}"
        if key not in before:
            yield {"op": "add", "path": path, "value": after[key]}
        elif key not in after:
            yield {"op": "remove", "path": path}
        else:
            yield from differences(before[key], after[key], path)
