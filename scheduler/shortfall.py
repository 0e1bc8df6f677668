"""Why thousands of nodes have no room, worked out from one node of each kind of hardware."""

from collections.abc import Iterable
from itertools import chain

from gpufence.core.choice import Choice
from gpufence.core.placement.placer import NoRoomError, Placer
from gpufence.scheduler.cluster import Cluster, Group
from gpufence.scheduler.rules import NodeRules


class Prospects:
    """Sorts groups of like nodes by whether they could hold the request, if they were empty."""

    def __init__(self, cluster: Cluster, placer: Placer, groups: Iterable[Group]) -> None:
        self._cluster = cluster
        self._placer = placer
        self.hopeful: list[Group] = []
        self.hopeless: list[Group] = []
        if placer.request.uuids != Choice():
            groups = chain.from_iterable(map(self._split_by_uuids, groups))
        for group in groups:
            could = placer.could_fit(cluster.nodes[group[0]].gpus)
            (self.hopeful if could else self.hopeless).append(group)

    def hopeful_nodes(self) -> Iterable[str]:
        return chain.from_iterable(self.hopeful)

    def refusal(self) -> NoRoomError:
        speakers = [*map(self._nearest, self.hopeful)] or [group[0] for group in self.hopeless]
        return self._placer.refusal({name: self._cluster.nodes[name].gpus for name in speakers})

    def _nearest(self, group: Group) -> str:
        request, summaries = self._placer.request, self._cluster.ranking.summaries()
        count, least = self._placer.fewest_gpus, request.memory_on(0)

        def room(name: str) -> int:
            rooms = summaries[name].rooms
            return rooms[-count] if len(rooms) >= count else -1

        def room_then_compute(name: str) -> tuple[int, int]:
            return min(room(name), least), summaries[name].most_compute

        return max(group, key=room_then_compute if request.compute else room)

    def _split_by_uuids(self, group: Group) -> Iterable[Group]:
        parts: dict[tuple[bool, ...], Group] = {}
        allows = self._placer.request.uuids.allows_exactly
        for name in group:
            allowed = tuple([allows(gpu.uuid) for gpu in self._cluster.nodes[name].gpus])
            parts.setdefault(allowed, []).append(name)
        return parts.values()


def why_no_room(cluster: Cluster, placer: Placer, rules: NodeRules) -> NoRoomError | None:
    """None if a GPU that the pod may use has room, or if its own rules leave it no node."""
    selected, usable = cluster.reach(rules)
    if cluster.nodes and not usable:
        return None
    prospects = Prospects(cluster, placer, usable)
    if any(cluster.ranking.fitting(placer, prospects.hopeful_nodes())):
        return None
    # A taint may pass, as on a node that is restarting, and then "never" would have been wrong.
    if not prospects.hopeful and Prospects(cluster, placer, selected).hopeful:
        return None
    return prospects.refusal()
