"""What the agent needs to know of the namespaces that have pods here."""

import math
import time
from collections import OrderedDict
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from gpufence.core import names
from gpufence.core.loans import lends
from gpufence.core.raw import annotations_of
from gpufence.kube.client import Client
from gpufence.kube.resources import NAMESPACES

_MOST_REMEMBERED = 1024


class Namespace(NamedTuple):
    labels: Mapping[str, str] = MappingProxyType({})
    lends: bool = False
    audits: bool = False
    read_at: float = -math.inf  # When that read began.


class Namespaces:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._known: OrderedDict[str, Namespace] = OrderedDict()

    def last_seen(self, name: str) -> Namespace:
        return self._known.get(name) or Namespace()

    async def read(self, name: str, within: float) -> Namespace:
        """As it was at most that many seconds ago."""
        return await self.read_after(name, time.monotonic() - within)

    async def read_after(self, name: str, moment: float) -> Namespace:
        """As it was at some time after that moment. One that has gone stays as it last was."""
        known, began = self.last_seen(name), time.monotonic()
        if known.read_at <= moment:
            if raw := await self._client.find(NAMESPACES, name):
                audits = annotations_of(raw).get(names.MODE) == "audit"
                known = Namespace(raw["metadata"].get("labels") or {}, lends(raw), audits)
            self._known[name] = known._replace(read_at=began)
            self._known.move_to_end(name)
            if len(self._known) > _MOST_REMEMBERED:
                self._known.popitem(last=False)
        return known
