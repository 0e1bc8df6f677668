"""The JSON that gpufence keeps in annotations: versioned, and read as untrusted text.

Readers ignore fields that they do not know, so adding one needs no new version.
"""

import json
from typing import Any

from gpufence.core.errors import NewerFormatError, UserError
from gpufence.core.quantity import MAX_MEMORY
from gpufence.core.raw import mapping, quoted, sequence, string

MAX_LENGTH = 64 * 1024
MAX_TEXT = 256
MAX_NODE_GPUS = 128  # Sixteen cards of seven MIG instances fit.


def dump(version: int, **fields: object) -> str:
    return json.dumps({"version": version, **fields}, separators=(",", ":"))


def load(value: object, version: int) -> dict[str, Any]:
    source = string(value, "the value")
    if len(source) > MAX_LENGTH:
        raise UserError(f"the value is over {MAX_LENGTH} characters.")
    try:
        document = mapping(json.loads(source), "the value")
    except (ValueError, RecursionError):
        raise UserError("the value is not JSON.") from None
    check_version(document.get("version"), version)
    return document


def check_version(found: object, known: int) -> None:
    if type(found) is int and found == known:
        return
    problem = f"the format version is {quoted(found)}, and this release reads {known}"
    if type(found) is int and found > known:
        raise NewerFormatError(problem, "Run the same release of gpufence everywhere.")
    raise UserError(problem)


def gpu_entries(document: dict[str, Any]) -> list[dict[str, Any]]:
    """The `gpus` list, each entry with a `uuid` of its own."""
    entries = [mapping(entry, "a GPU") for entry in sequence(document.get("gpus"), "gpus")]
    if len(entries) > MAX_NODE_GPUS:
        raise UserError(f"it lists over {MAX_NODE_GPUS} GPUs.")
    if len({text(entry, "uuid") for entry in entries} - {""}) != len(entries):
        raise UserError("a GPU's uuid is missing or repeated.")
    return entries


def number(entry: dict[str, Any], key: str, least: int = 0, most: int = MAX_MEMORY) -> int:
    value = entry.get(key, 0)
    if type(value) is not int or not least <= value <= most:
        raise UserError(f"{key} is {quoted(value)}, not a whole number from {least} to {most}.")
    return value


def text(entry: dict[str, Any], key: str) -> str:
    value = string(entry.get(key), key)
    if len(value) > MAX_TEXT or not value.isprintable():
        raise UserError(f"{key} is not one line of at most {MAX_TEXT} characters.")
    return value


def flag(entry: dict[str, Any], key: str) -> bool:
    value = entry.get(key, False)
    if not isinstance(value, bool):
        raise UserError(f"{key} is {quoted(value)}, not true or false.")
    return value


def as_text(value: str) -> str:
    """What `text` will read back, whatever a driver reported."""
    return "".join(each if each.isprintable() else " " for each in value[:MAX_TEXT])
