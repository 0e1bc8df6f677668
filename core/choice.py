"""The comma-separated choices of `gpufence.io/gpu-model` and `gpufence.io/gpu-uuid`."""

from dataclasses import dataclass
from typing import Self

from gpufence.core.errors import UserError
from gpufence.core.raw import quoted

MAX_LENGTH = 4096


@dataclass(frozen=True, slots=True)
class Choice:
    """Allows a name that matches no excluded item, and a wanted one if there are any."""

    wanted: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        if len(text) > MAX_LENGTH:
            raise UserError(f"the list is over {MAX_LENGTH} characters", "Shorten it.")
        items = [item.strip() for item in text.casefold().split(",") if item.strip()]
        wanted = tuple(item for item in items if not item.startswith("!"))
        excluded = tuple(item[1:].strip() for item in items if item.startswith("!"))
        if not items or not all(excluded):
            raise UserError(
                f"{quoted(text)} lacks a name",
                "Separate names by commas; put ! before any to avoid.",
            )
        if wanted and set(wanted) <= set(excluded):
            raise UserError(
                f"{quoted(text)} excludes all that it chooses", "Remove one or the other."
            )
        return cls(wanted, excluded)

    def allows_substring(self, name: str) -> bool:
        """A hyphen matches a space, since labels spell models with hyphens alone."""
        name = name.casefold().replace("-", " ")
        if any(item.replace("-", " ") in name for item in self.excluded):
            return False
        return not self.wanted or any(item.replace("-", " ") in name for item in self.wanted)

    def allows_exactly(self, name: str) -> bool:
        name = name.casefold()
        return name not in self.excluded and (not self.wanted or name in self.wanted)
