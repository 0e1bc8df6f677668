"""Keeps one copy of values that many pods or nodes have alike, such as a Job's request."""

from collections.abc import Hashable
from functools import lru_cache
from typing import TypeVar, cast

_T = TypeVar("_T", bound=Hashable)


def interned(value: _T) -> _T:
    return cast(_T, _first_seen(value))


@lru_cache(maxsize=4096, typed=True)
def _first_seen(value: Hashable) -> Hashable:
    return value
