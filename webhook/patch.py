"""Builds a JSON patch of single fields, so that whatever else the object holds is never touched."""

import functools
from dataclasses import dataclass, field
from typing import Any

from gpufence.core.errors import UserError

Operation = dict[str, Any]


@dataclass(slots=True)
class Mutation:
    patch: list[Operation] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Editor:
    """One object within a document. Edits are recorded in `operations`; the document stays as is.

    Read `value`, which is the object before any edit, and open each child only once.
    """

    __slots__ = ("_parent", "_pointer", "operations", "value")

    def __init__(self, value: Any, parent: "Editor | None" = None, key: str = "") -> None:
        self.value = {} if value is None else value
        self.operations: list[Operation] = parent.operations if parent else []
        self._pointer: str = f"{parent._pointer}/{key}" if parent else ""
        self._parent = parent if value is None else None  # Kept until this object is created.

    def child(self, key: str) -> "Editor":
        return Editor(self.value.get(key), self, key)

    def item(self, key: str, index: int) -> "Editor":
        item = Editor(self.value[key][index], self, f"{key}/{index}")
        if item._parent:
            raise UserError(f"{key}[{index}] is null", "Fill it in, or remove it.")
        return item

    def put(self, key: str, value: Any) -> None:
        if self.value.get(key) != value:
            self._add(_escape(key), value)

    def drop(self, key: str) -> None:
        if key in self.value:
            self._remove(_escape(key))

    def append(self, key: str, item: Any) -> None:
        """At most once for each list."""
        if self.value.get(key) is None:
            self._add(key, [item])
        else:
            self._add(f"{key}/-", item)

    def drop_items(self, key: str, indexes: list[int]) -> None:
        """After any edit to the list's other items, since it moves them."""
        for index in reversed(indexes):
            self._remove(f"{key}/{index}")

    def _add(self, tail: str, value: Any) -> None:
        if self._parent:
            self._create()
        self.operations.append({"op": "add", "path": f"{self._pointer}/{tail}", "value": value})

    def _remove(self, tail: str) -> None:
        self.operations.append({"op": "remove", "path": f"{self._pointer}/{tail}"})

    def _create(self) -> None:
        if self._parent:
            self._parent._create()
            self._parent = None
            self.operations.append({"op": "add", "path": self._pointer, "value": {}})


def patched(document: dict[str, Any], patch: list[Operation]) -> dict[str, Any]:
    """The result of an Editor's `put` and `drop`. Only the objects along each path are copied."""
    document = document.copy()
    for operation in patch:
        *path, last = operation["path"].split("/")[1:]
        holder: Any = document
        for step in path:
            key = int(step) if isinstance(holder, list) else step
            holder[key] = holder[key].copy()
            holder = holder[key]
        last = last.replace("~1", "/").replace("~0", "~")
        if operation["op"] == "remove":
            del holder[last]
        else:
            holder[last] = operation["value"]
    return document


@functools.cache  # Every key is a constant of ours.
def _escape(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")
