"""The scheduler's picture of the cluster: every GPU, and who holds or is about to hold it.

All of it is rebuilt from Nodes and pods, but for the reservations, which last from the choice of a
node until the watch shows the pod there. Nothing here yields to the event loop, so a check and
the booking that follows it are one step.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from gpufence.core.errors import UserError
from gpufence.core.placement.bookings import Booking
from gpufence.scheduler.nodes import Node
from gpufence.scheduler.pods import Pod
from gpufence.scheduler.ranking import Ranking
from gpufence.scheduler.rules import NodeRules

Group = list[str]  # Names of nodes with the same hardware.


class Stage(Enum):
    CHOSEN = auto()  # Filter named this node alone, so a bind should follow.
    BINDING = auto()
    SENT = auto()  # The Binding has, or may have, been written.


@dataclass(slots=True)
class Reservation:
    pod: Pod
    booking: Booking
    stage: Stage
    since: float = field(default_factory=time.monotonic)


class Reach(NamedTuple):
    """The nodes that a pod's rules select, and those of them whose taints it tolerates."""

    selected: list[Group]
    usable: list[Group]


class Cluster:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.pods: dict[str, Pod] = {}  # By UID, as are all the tables below.
        self.unschedulable: dict[str, Pod] = {}
        self.reservations: dict[str, Reservation] = {}
        self.roomier: set[str] = set()  # Nodes that may have gained room; the reader empties it.
        self.ranking = Ranking(self.nodes)
        self.reach = lru_cache(maxsize=64)(self._find_reach)
        self._node_of: dict[str, str] = {}
        # By node, the reservation that was the last thing to change it.
        self._latest: dict[str, Reservation] = {}
        # These two by node first.
        self._bookings: defaultdict[str, dict[str, Booking]] = defaultdict(dict)
        self._nominees: defaultdict[str, dict[str, Pod]] = defaultdict(dict)

    def put_node(self, node: Node) -> None:
        old, self.nodes[node.name] = self.nodes.get(node.name), node
        if not old or _reach_inputs(old) != _reach_inputs(node):
            self.reach.cache_clear()
        for uid, booking in self._bookings.get(node.name, {}).items():
            node.book(uid, booking)
        self.roomier.add(node.name)
        self._note_change(node.name)

    def drop_node(self, name: str) -> None:
        if self.nodes.pop(name, None):
            self.reach.cache_clear()
            self._note_change(name)

    def put_pod(self, pod: Pod) -> None:
        self._stop_waiting(pod.uid)
        self.pods[pod.uid] = pod
        if pod.node:
            self.reservations.pop(pod.uid, None)
            # Without a share or a claim the agent grants it nothing.
            is_granted = any(each.reaches_agent for each in pod.booking.request.containers)
            self._book(pod.uid, pod.node, pod.booking if is_granted else None)
        if pod.unschedulable:
            self.unschedulable[pod.uid] = pod
        if pod.nominated_node:
            self._nominees[pod.nominated_node][pod.uid] = pod

    def drop_pod(self, uid: str) -> None:
        self._stop_waiting(uid)
        self.pods.pop(uid, None)
        self.reservations.pop(uid, None)
        self._unbook(uid)

    def holders(self, name: str) -> list[Pod]:
        """The pods that are bound to a node and have some of it."""
        pods = map(self.pods.get, self._bookings.get(name, ()))
        return [pod for pod in pods if pod and pod.node]

    def open_nodes(self, pod: Pod, among: Iterable[str]) -> Iterator[str]:
        """Those that the pod could go to now, best first."""
        fitting = self.ranking.fitting(pod.placer, among) if pod.placer else ()
        return (name for name, _ in fitting if not self.is_closed_to(pod, name))

    def is_closed_to(self, pod: Pod, name: str) -> bool:
        """Whether the room that it would have there is kept for another pod."""
        if name not in self._nominees or not (placer := pod.placer):
            return False
        return placer.has_room(self.nodes[name]) and not placer.has_room(self.as_seen_by(pod, name))

    def as_seen_by(self, pod: Pod, name: str) -> Node:
        """A node, with room booked for the pods that have preempted there and come before this one.

        kube-scheduler keeps only the node's sum for them, which does not stop a small pod from
        taking the very GPU that is being emptied.
        """
        node = self.nodes[name]
        if name not in self._nominees:
            return node
        seen = node.without(())
        for nominee, booking in self.promised(name, self.leaving(name)):
            if nominee.uid == pod.uid or nominee.priority < pod.priority:
                break
            seen.book(nominee.uid, booking)
        return seen

    def promised(self, name: str, gone: Collection[str]) -> list[tuple[Pod, Booking]]:
        """What the pods that have preempted on a node would get, in turn, once those have gone."""
        if name not in self.nodes:
            return []
        later, found = self.nodes[name].without(gone), []
        for pod in sorted(
            self._nominees.get(name, {}).values(), key=lambda it: (-it.priority, it.uid)
        ):
            # A nomination can outlast its point, and must not then keep a GPU idle.
            placer = None if pod.terminating or pod.uid in self.reservations else pod.placer
            if placer and placer.has_room(later):
                found.append((pod, placer.place(later)))
                later.book(pod.uid, found[-1][1])
        return found

    def leaving(self, name: str) -> set[str]:
        """The pods of that node that are ending, or are being evicted."""
        rounds = (each.preemption for each in self._nominees.get(name, {}).values())
        victims = {uid for each in rounds if each for uid in each.victims}
        return {it.uid for it in self.holders(name) if it.terminating or it.uid in victims}

    def nominees(self) -> list[Pod]:
        return [pod for waiting in self._nominees.values() for pod in waiting.values()]

    def is_placed(self, uid: str) -> bool:
        """Whether the pod is bound, or may be."""
        if reservation := self.reservations.get(uid):
            return reservation.stage is not Stage.CHOSEN
        return uid in self.pods and bool(self.pods[uid].node)

    def reserve(self, pod: Pod, name: str, stage: Stage) -> Reservation:
        if self.is_placed(pod.uid):
            raise UserError("the pod is bound already, or an earlier bind has yet to be settled")
        latest = self._latest.get(name)
        if latest and latest.pod is pod and name not in self._nominees:
            booking = latest.booking  # Nothing has changed, so placing it again would give this.
        else:
            booking = self._place(pod, name)
        self.reservations[pod.uid] = self._latest[name] = Reservation(pod, booking, stage)
        return self.reservations[pod.uid]

    def cancel_choice(self, uid: str) -> None:
        if (reservation := self.reservations.get(uid)) and reservation.stage is Stage.CHOSEN:
            self.cancel(reservation)

    def is_open(self, reservation: Reservation) -> bool:
        """False once it is cancelled, or the watch has shown the pod bound or gone."""
        return self.reservations.get(reservation.pod.uid) is reservation

    def cancel(self, reservation: Reservation) -> None:
        if self.is_open(reservation):
            del self.reservations[reservation.pod.uid]
            self._unbook(reservation.pod.uid)

    def _place(self, pod: Pod, name: str) -> Booking:
        self.cancel_choice(pod.uid)
        if name not in self.nodes:
            raise UserError("the node is gone, or offers no GPU", "Run gpufence doctor.")
        booking = pod.valid_placer().place(self.as_seen_by(pod, name))
        self._book(pod.uid, name, booking)
        return booking

    def _note_change(self, name: str) -> None:
        self._latest.pop(name, None)
        self.ranking.note_change(name)

    def _find_reach(self, rules: NodeRules) -> Reach:
        selected = [node for node in self.nodes.values() if rules.selects(node)]
        usable = (node for node in selected if not (node.taints and rules.barring_taint(node)))
        return Reach(by_hardware(selected), by_hardware(usable))

    def _stop_waiting(self, uid: str) -> None:
        self.unschedulable.pop(uid, None)
        if (old := self.pods.get(uid)) and (name := old.nominated_node):
            del self._nominees[name][uid]
            if not self._nominees[name]:
                del self._nominees[name]
            self.roomier.add(name)

    def _book(self, uid: str, name: str, booking: Booking | None) -> None:
        if self._node_of.get(uid) == name and self._bookings[name][uid] == booking:
            return
        self._unbook(uid)
        if booking:
            self._node_of[uid] = name
            self._bookings[name][uid] = booking
            if node := self.nodes.get(name):
                node.book(uid, booking)
                self._note_change(name)

    def _unbook(self, uid: str) -> None:
        if (name := self._node_of.pop(uid, None)) is None:
            return
        del self._bookings[name][uid]
        if not self._bookings[name]:
            del self._bookings[name]
        if node := self.nodes.get(name):
            node.release(uid)
            self.roomier.add(name)
            self._note_change(name)


def by_hardware(nodes: Iterable[Node]) -> list[Group]:
    groups: defaultdict[str, Group] = defaultdict(list)
    for node in nodes:
        groups[node.hardware].append(node.name)
    return [*groups.values()]


def _reach_inputs(node: Node) -> object:
    """All that a `Reach` depends on."""
    return node.labels, node.taints, node.hardware
