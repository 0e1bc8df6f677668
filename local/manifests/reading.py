"""Reads manifest files as people save them, and gives each value the meaning that kubectl would."""

import codecs
import json
import math
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpufence.core.errors import UserError
from gpufence.core.raw import about, quoted
from gpufence.local.manifests.scalars import Scalar
from gpufence.local.manifests.yaml_reading import MAX_DEPTH, TOO_DEEP, read_yaml, repeated

MAX_FILE_BYTES = 32 << 20

_BLANK = re.compile(r"\s*")
# Files joined with `cat` have a byte order mark at the start of each.
_MARKS = re.compile("^\ufeff+", re.MULTILINE)
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass
class Document:
    data: dict[str, Any]  # Plain JSON data, which shares nothing with any other document.
    written: Any  # The same as it was spelt, for `write_yaml`.


def read_manifests(path: str | Path) -> list[Document]:
    """`-` is stdin. Empty documents are left out."""
    with about("stdin" if path == "-" else str(path)):
        try:
            with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise UserError(
                f"{error.strerror}", "Give a YAML or JSON file, or - for stdin."
            ) from None
        return parse_manifests(content)


def parse_manifests(content: bytes) -> list[Document]:
    if len(content) > MAX_FILE_BYTES:
        raise UserError(f"larger than the limit of {MAX_FILE_BYTES >> 20} MiB", "Split the file.")
    text = _MARKS.sub("", _decode(content))
    documents = []
    for number, tree in enumerate(_read_json(text) or read_yaml(text), start=1):
        for written in tree if isinstance(tree, list) else [tree]:
            data = _plain(written, 0)
            if isinstance(data, dict):
                documents.append(Document(data, written))
            elif data is not None:
                raise UserError(
                    f"document {number} is {quoted(data)}, not a Kubernetes object",
                    "Check the file.",
                )
    return documents


def _decode(content: bytes) -> str:
    try:
        return content.decode(json.detect_encoding(content))  # YAML's rules are the same.
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        encoding = codecs.lookup(error.encoding).name.upper()
        raise UserError(f"line {line} is not {encoding} text", "Save the file as UTF-8.") from None


def _read_json(text: str) -> list[Any]:
    """One or more JSON values, else nothing. YAML would trip on JSON's tabs and surrogates."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique)
    values, text, position = [], text.strip(), 0
    try:
        while text[position : position + 1] in ("{", "["):
            value, end = decoder.raw_decode(text, position)
            values.append(value)
            position = blank.end() if (blank := _BLANK.match(text, end)) else end
    except RecursionError:
        raise UserError(*TOO_DEEP) from None
    except ValueError:
        return []
    return values if position == len(text) else []


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise repeated(key)
        found[key] = value
    return found


def _plain(tree: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise UserError(*TOO_DEEP)
    if isinstance(tree, dict):
        return {_plain(str(key), depth): _plain(value, depth + 1) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_plain(item, depth + 1) for item in tree]
    if isinstance(tree, float) and not math.isfinite(tree):
        raise UserError(f"{quoted(tree)} is not a JSON number", "Put it in quotes.")
    if isinstance(tree, str) and _SURROGATE.search(tree):
        raise UserError(f"{quoted(tree)} holds half of a surrogate pair", "Mend the escape.")
    return tree.value if isinstance(tree, Scalar) else tree
