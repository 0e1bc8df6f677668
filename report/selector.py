"""kubectl's `-l`. It is matched here, since a record keeps its workload's labels in its body."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from gpufence.core.errors import UserError
from gpufence.core.raw import quoted
from gpufence.core.selectors import Requirement

LABEL_KEY = r"[A-Za-z0-9][A-Za-z0-9._/-]*"
_VALUE = r"[A-Za-z0-9._-]*"
_MAX_LENGTH = 4096
_TERM = re.compile(
    rf" ?(?:(?P<absent>!) ?(?P<lone>{LABEL_KEY})|(?P<key>{LABEL_KEY})"
    rf"(?: ?(?P<sign>!=|==?) ?(?P<value>{_VALUE})"
    rf"| (?P<word>in|notin) ?\((?P<values>[A-Za-z0-9._, -]*)\))?) ?(?:,(?! ?$)|$)"
)


@dataclass(frozen=True, slots=True)
class Selector:
    text: str = ""
    terms: tuple[Requirement, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        if len(text) > _MAX_LENGTH:
            raise UserError(f"a selector has at most {_MAX_LENGTH} characters", "Shorten it.")
        text, terms, position = " ".join(text.split()), [], 0
        while position < len(text):
            if not (found := _TERM.match(text, position)):
                raise UserError(
                    f"cannot read {quoted(text[position:])}",
                    "Write it like 'team=a,tier in (web,api),!canary'.",
                )
            listed = found["values"] if found["word"] else found["value"]
            operators = ("Exists", "DoesNotExist") if listed is None else ("In", "NotIn")
            negated = bool(found["absent"]) or found["sign"] == "!=" or found["word"] == "notin"
            values = tuple(map(str.strip, (listed or "").split(",")))
            terms.append(Requirement(found["key"] or found["lone"], operators[negated], values))
            position = found.end()
        return cls(text, tuple(terms))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(term.holds_for(labels) for term in self.terms)
