"""Figures that must outlive the agent, one file each, which an operator may read or delete."""

import logging
from pathlib import Path

from gpufence.agent.files import ensure_file
from gpufence.core import stored
from gpufence.core.errors import NewerFormatError, UserError
from gpufence.core.stored import Bytes, Form

log = logging.getLogger(__name__)

VERSION = 1


class _Stored(Form):
    condition: str
    value: Bytes


class SavedFigures:
    """Each figure holds only under the `condition` that it was written under, such as one boot."""

    def __init__(self, folder: Path, condition: str) -> None:
        self._folder = folder
        self._condition = condition
        self._unsaved: dict[str, int] = {}
        self._passed_over: set[str] = set()

    def get(self, name: str) -> int | None:
        if (value := self._unsaved.get(name)) is not None:
            self.set(name, value)  # There may be room by now.
            return value
        try:
            saved = stored.load(self._path(name).read_text(errors="replace"), VERSION, _Stored)
            if saved.condition == self._condition:
                return saved.value
        except NewerFormatError as error:
            if name not in self._passed_over:
                self._passed_over.add(name)
                log.warning("a saved figure is passed over", extra={"file": name, "error": error})
        except (OSError, UserError):
            pass
        return None

    def set(self, name: str, value: int) -> None:
        text = stored.dump(VERSION, _Stored(self._condition, value))
        try:
            ensure_file(self._path(name), f"{text}\n".encode())
            self._unsaved.pop(name, None)
        except OSError as error:
            if name not in self._unsaved:
                log.warning("not saved yet", extra={"file": name, "error": error})
            self._unsaved[name] = value

    def _path(self, name: str) -> Path:
        return self._folder / name.replace("/", "-")
