"""An API that can be out of reach, or lose an answer, at a chosen call."""

import copy

from gpufence.core.usage_format import decode_usage
from gpufence.kube.errors import ConflictError, NotFoundError, UnreachableError


class FlakyApi:
    namespace = "gpufence-system"

    def __init__(self):
        self.pods = {}
        self.ended = {}  # Pods that no listing of unfinished ones shows.
        self.records = {}
        self.deleted = []
        self.events = []
        self.writes = 0
        self.is_down = False
        self.answers_to_lose = 0
        self.transport = self

    def usage(self, name):
        (found,) = (each for (_, key), each in self.records.items() if f"-{name}-" in f"-{key}")
        return decode_usage(found)

    def told(self, reason):
        return [(name, message) for name, why, message in self.events if why == reason]

    def post(self, about, reason, message, warning):
        self.events.append((about["metadata"]["name"], reason, message))

    async def list(self, resource, fields):
        self._reach()
        return copy.deepcopy(list(self.pods.values()))

    async def pages(self, resource, namespace=None, labels=None, fields=""):
        self._reach()
        running = [each for each in self.records.values() if each.get("running")]
        items = list(self.pods.values()) if resource.kind == "Pod" else running
        yield {"metadata": {"resourceVersion": "1"}, "items": copy.deepcopy(items)}

    async def call(self, method, path):
        """It serves no kind of owner."""
        self._reach()
        raise NotFoundError(404, "no such group")

    async def find(self, resource, name, namespace):
        self._reach()
        if resource.kind == "Pod":
            return self.pods.get(name) or self.ended.get(name)
        return self.records.get((namespace, name))

    async def create(self, resource, record):
        self._reach()
        self.records[record["metadata"]["namespace"], record["metadata"]["name"]] = record
        self.writes += 1
        if self.answers_to_lose:
            self.answers_to_lose -= 1
            raise UnreachableError("the answer was lost")

    replace = create

    async def patch(self, resource, name, namespace, changes, subresource):
        metadata = self._pod(name, changes["metadata"]["uid"])["metadata"]
        metadata["annotations"] |= changes["metadata"]["annotations"]
        metadata["resourceVersion"] += "1"

    async def delete(self, resource, name, namespace, uid, grace_seconds):
        metadata = self._pod(name, uid)["metadata"]
        metadata |= {"deletionTimestamp": "soon", "deletionGracePeriodSeconds": grace_seconds}
        self.deleted.append(name)

    def _pod(self, name, uid):
        self._reach()
        if name not in self.pods:
            raise NotFoundError(404, "no such pod")
        if self.pods[name]["metadata"]["uid"] != uid:
            raise ConflictError(409, "another pod has that name")
        return self.pods[name]

    def _reach(self):
        if self.is_down:
            raise UnreachableError("no answer")
