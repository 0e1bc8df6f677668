"""The defaults of each labelled namespace, kept current by a watch."""

import asyncio
import logging
import re

from gpufence.core import names
from gpufence.core.errors import UnavailableError
from gpufence.kube.client import Client
from gpufence.kube.errors import KubeError
from gpufence.kube.mirror import Mirror
from gpufence.kube.resources import NAMESPACES, Object
from gpufence.webhook.defaults import NO_DEFAULTS, Defaults, read_defaults

log = logging.getLogger(__name__)

_READ_SECONDS = 2  # The API server gives the hook that fails open 3.
_NAME = re.compile("[a-z0-9-]{1,63}")


class Namespaces:
    """Run `mirror`. A pod that overtakes the watch of a new default is refused by the policy."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._defaults: dict[str, Defaults] = {}
        labels = f"{names.ENABLED}=true"
        self.mirror = Mirror(client, NAMESPACES, labels=labels, read=dict, on_change=self._note)

    async def defaults(self, name: str) -> Defaults:
        return self._defaults.get(name) or await self._read(name)

    async def _read(self, name: str) -> Defaults:
        """A namespace and its first pod are often applied together, ahead of the watch."""
        if not _NAME.fullmatch(name):
            return NO_DEFAULTS
        try:
            async with asyncio.timeout(_READ_SECONDS):
                return read_defaults(await self._client.get(NAMESPACES, name))
        except (KubeError, TimeoutError) as error:
            cause = str(error) or "timed out"
            fault = UnavailableError(
                f"gpufence cannot read namespace {name}: {cause}", "Try again."
            )
            return Defaults(fault=fault)

    def _note(self, old: Object | None, new: Object | None) -> None:
        if new:
            self._defaults[new["metadata"]["name"]] = defaults = read_defaults(new)
            if defaults.fault:
                log.warning("pods that need a default are refused", extra={"error": defaults.fault})
        elif old:
            self._defaults.pop(old["metadata"]["name"], None)
