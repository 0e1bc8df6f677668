"""Follows a pod's controllers up to its workload: ReplicaSet to Deployment, Job to CronJob.

An owner is read only to learn its own owner. One that the agent may not read is still named, and
is taken for the top, so a custom resource needs no right unless another owns it in turn.
"""

import re
from collections import OrderedDict

from gpufence.agent.pods import Owner, controller_of
from gpufence.core.usage_samples import Workload
from gpufence.kube.client import Client
from gpufence.kube.errors import RefusedError
from gpufence.kube.resources import Resource

_API_VERSION = re.compile(r"([a-z0-9][-a-z0-9.]*/)?[a-z][-a-z0-9]*")
_MOST_LEVELS = 8
_MOST_REMEMBERED = 1024


class Owners:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._tops: OrderedDict[tuple[str, Owner], Workload] = OrderedDict()
        self._kinds: dict[tuple[str, str], tuple[Resource, bool]] = {}

    async def top_of(self, namespace: str, first: Owner) -> Workload:
        """Raises a KubeError rather than guess, since a guess would split a workload's history."""
        if not (top := self._tops.pop((namespace, first), None)):
            owner = first
            for _ in range(_MOST_LEVELS):
                if not (owner.uid and (above := await self._above(namespace, owner))):
                    break
                owner = above
            top = owner.workload
        self._tops[namespace, first] = top
        if len(self._tops) > _MOST_REMEMBERED:
            self._tops.popitem(last=False)
        return top

    async def _above(self, namespace: str, owner: Owner) -> Owner | None:
        try:
            if not (kind := await self._kind_of(owner.workload)):
                return None
            resource, namespaced = kind
            scope = namespace if namespaced else None
            found = await self._client.get(resource, owner.workload.name, scope)
        except RefusedError as error:
            if error.status == 401:  # A token is renewed.
                raise
            return None
        return controller_of(found) if found.get("metadata", {}).get("uid") == owner.uid else None

    async def _kind_of(self, workload: Workload) -> tuple[Resource, bool] | None:
        version = workload.api_version
        if not _API_VERSION.fullmatch(version):  # Whoever makes a pod writes its owner.
            return None
        if (version, workload.kind) not in self._kinds:
            path = Resource(version, "", "").path().rstrip("/")
            for each in (await self._client.transport.call("GET", path)).get("resources") or ():
                if "/" not in each["name"]:
                    resource = Resource(version, each["kind"], each["name"])
                    self._kinds[version, each["kind"]] = resource, each["namespaced"]
        return self._kinds.get((version, workload.kind))
