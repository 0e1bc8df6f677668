"""What a YAML scalar means to kubectl, unlike PyYAML on dates, `1e3`, `y` and `1:30`."""

import math
import re
from typing import Any, Self

_WORDS: dict[str, bool | None] = {
    spelling: meaning
    for meaning, words in ((True, "y yes true on"), (False, "n no false off"), (None, "~ null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO]?[0-7]+|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 400


class Scalar(str):
    """A scalar as it was written: its text, and its style, which is "" when it had no quotes."""

    __slots__ = ("style",)
    style: str

    def __new__(cls, text: str, style: str) -> Self:
        scalar = super().__new__(cls, text)
        scalar.style = style
        return scalar

    @property
    def value(self) -> Any:
        return str(self) if self.style else meaning(str(self))


def meaning(plain: str) -> Any:
    """The JSON value of a scalar that has no quotes."""
    if plain in _WORDS:
        return _WORDS[plain]
    if plain[0] not in "+-.0123456789" or len(plain) > _LONGEST_NUMBER:
        return plain
    digits = plain.replace("_", "")
    if _INTEGER.fullmatch(digits):
        return int(digits, 8 if re.match("[-+]?0[0-7]", digits) else 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    return plain
