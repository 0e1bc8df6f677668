"""Preempt: kube-scheduler picks victims by the node's sum, but the room must be on single GPUs."""

from collections.abc import Iterable, Sequence

from gpufence.core.selectors import matches, read_selector
from gpufence.kube.resources import Object
from gpufence.scheduler.cluster import Cluster
from gpufence.scheduler.pods import Pod


def makes_room(cluster: Cluster, pod: Pod, name: str, victims: Sequence[str]) -> bool:
    node = cluster.nodes.get(name)
    return bool(node and pod.valid_placer().has_room(node.without(victims)))


def better_victims(
    cluster: Cluster, pod: Pod, name: str, proposed: Sequence[str], budgets: Iterable[Object]
) -> list[str]:
    """Victims that do make room, in place of `proposed`. Empty if there are none.

    Proposed victims that hold no GPU stay, since they must be in the way of something else. A pod
    that a disruption budget covers is never added.
    """
    if name not in cluster.nodes:
        return []
    holders = {holder.uid: holder for holder in cluster.holders(name)}
    eligible = {
        uid: holder.priority
        for uid, holder in holders.items()
        if holder.priority < pod.priority and (uid in proposed or not _is_covered(holder, budgets))
    }
    victims = pod.valid_placer().victims(cluster.nodes[name], eligible, proposed)
    # kube-scheduler compares nodes by the first victim, taking it for the most important.
    victims.sort(key=lambda uid: -eligible[uid])
    return victims and [*victims, *(uid for uid in proposed if uid not in holders)]


def _is_covered(pod: Pod, budgets: Iterable[Object]) -> bool:
    return any(
        budget["metadata"]["namespace"] == pod.namespace
        and "selector" in budget.get("spec", {})
        and matches(read_selector(budget["spec"]["selector"]), dict(pod.labels))
        for budget in budgets
    )
