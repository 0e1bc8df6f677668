"""Reading JSON of any shape. A wrong shape is a `UserError` that names the field.

As in Kubernetes, null means absent.
"""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from gpufence.core.errors import NewerFormatError, UserError

MAX_TEXT = 256
_MAX_QUOTED = 48


def quoted(value: object) -> str:
    """A user's value, made safe for a one-line message."""
    if isinstance(value, dict):
        return "an object"
    if isinstance(value, list):
        return "a list"
    if isinstance(value, str):
        return json.dumps(value if len(value) <= _MAX_QUOTED else value[:_MAX_QUOTED] + "...")
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    if value is None or isinstance(value, int | float):
        return json.dumps(value)
    return f"a {type(value).__name__}"


def mapping(value: object, field: str) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise UserError(f"{field} is {quoted(value)}", "Make it an object of keys and values.")
    return value


def sequence(value: object, field: str) -> list[Any]:
    if value is None:
        return []
    if not isinstance(value, list):
        raise UserError(f"{field} is {quoted(value)}", "Make it a list.")
    return value


def string(value: object, field: str) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        raise UserError(f"{field} is {quoted(value)}", "Make it a string, in quotes.")
    return value


def annotations_of(resource: object) -> dict[str, Any]:
    metadata = mapping(mapping(resource, "the document").get("metadata"), "metadata")
    return mapping(metadata.get("annotations"), "metadata.annotations")


@contextlib.contextmanager
def about(field: str) -> Iterator[None]:
    """Puts the field's name before the cause of any `UserError` raised inside."""
    try:
        yield
    except UserError as error:
        error.cause = f"{field}: {error.cause}"
        raise


def check_version(found: object, known: int) -> None:
    if type(found) is int and found == known:
        return
    problem = f"the format version is {quoted(found)}, and this release reads {known}"
    if type(found) is int and found > known:
        raise NewerFormatError(problem, "Run the same release of gpufence everywhere.")
    raise UserError(problem)


def as_text(value: str) -> str:
    """One line of at most `MAX_TEXT` characters, whatever a driver or a user gave."""
    return one_line(value[:MAX_TEXT])


def one_line(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)


def some(names: Sequence[str], most: int = 3) -> str:
    """`a, b, c and 7 more`."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
