"""Filter and prioritize: which of kube-scheduler's candidate nodes a pod should go to."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpufence.scheduler.cluster import Cluster, Stage, by_hardware
from gpufence.scheduler.pods import Pod
from gpufence.scheduler.shortfall import Prospects

MAX_SCORE = 10

_KEPT = "busy: its room is kept for a pod that preempted others"
_UNREPORTED = "no readable GPU inventory. Run gpufence doctor"


@dataclass(frozen=True, slots=True)
class Rejection:
    """Nodes that fail alike share their words, so that the pod's Event stays short."""

    nodes: Sequence[str]
    reason: str
    final: bool  # Preemption would not help.


class NodeFilter:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def filter(self, pod: Pod, candidates: Sequence[str]) -> list[str]:
        """The best node alone, unless kube-scheduler has preferences of its own to weigh.

        Naming one node spares it all scoring, and tells us the winner: its room is set aside at
        once, so the next pod of a burst is filtered as if this one were bound.
        """
        cluster = self._cluster
        cluster.cancel_choice(pod.uid)
        open_nodes = cluster.open_nodes(pod, candidates)
        if not (best := next(open_nodes, "")):
            return []
        if pod.rules.has_preferences or pod.rules.would_rather_avoid(cluster.nodes[best]):
            return [best, *open_nodes]
        if not cluster.is_placed(pod.uid):
            cluster.reserve(pod, best, Stage.CHOSEN)
        return [best]

    def scores(self, pod: Pod, candidates: Sequence[str]) -> dict[str, int]:
        """Only the best nodes get `MAX_SCORE`; the others fall evenly to zero, by rank."""
        ranks = dict(self._cluster.ranking.fitting(pod.valid_placer(), candidates))
        steps = {rank: step for step, rank in enumerate(dict.fromkeys(ranks.values()))}
        last = max(1, len(steps) - 1)
        return {name: MAX_SCORE * (last - steps[rank]) // last for name, rank in ranks.items()}

    def rejections(self, pod: Pod, candidates: Sequence[str]) -> list[Rejection]:
        """Why `filter` passed none of them."""
        cluster, placer = self._cluster, pod.placer
        if placer is None:
            return [Rejection(candidates, str(pod.booking.problem), final=True)]
        closed, unreported, others = [], [], []
        for name in candidates:
            node = cluster.nodes.get(name)
            if not (node and node.gpus):
                unreported.append(name)
            elif cluster.is_closed_to(pod, name):
                closed.append(name)
            else:
                others.append(node)
        found = [Rejection(closed, _KEPT, final=False), Rejection(unreported, _UNREPORTED, True)]
        prospects = Prospects(cluster, placer, by_hardware(others))
        if prospects.hopeful:
            found.append(Rejection([*prospects.hopeful_nodes()], str(prospects.refusal()), False))
        never = self._why_never(pod) if prospects.hopeless and not prospects.hopeful else ""
        for group in prospects.hopeless:
            reason = never or placer.why_unsuitable(cluster.nodes[group[0]].gpus)
            found.append(Rejection(group, reason, final=True))
        return [each for each in found if each.nodes]

    def _why_never(self, pod: Pod) -> str:
        """Empty if some node could hold the pod: kube-scheduler withholds those that are full."""
        cluster = self._cluster
        everywhere = Prospects(cluster, pod.valid_placer(), cluster.reach(pod.rules).selected)
        return "" if everywhere.hopeful or not everywhere.hopeless else str(everywhere.refusal())
