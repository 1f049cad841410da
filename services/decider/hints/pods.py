"""Names the pending pods for each planned node, from its registration until it has taken them."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING

from events.cluster import Pod, PodPhase
from events.hints import Hint, HintsEnded, PodsHinted
from services.cluster.groups import GroupState, MachineWithNode
from services.cluster.prices import worth_of
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.hints.plans import is_hinting
from services.decider.scale_up.option_cache import ExpansionOptionCache
from services.scheduling.node_info import amount_of, total_requests
from services.scheduling.pod_classes import PodClass
from services.scheduling.room import Room
from services.scheduling.template_nodes import TemplateNodeInfo

if TYPE_CHECKING:
    from services.scheduling.devices.inventory import Inventory
    from services.scheduling.devices.pools import NodeDevices

TO_BIND = timedelta(seconds=30)
"""How long a ready node's room is kept for pods that the scheduler has yet to put there."""
MOST_FILLERS = 64
"""How many kinds of unplanned pod are tried in the room that a node has left."""
MOST_PLANS_TRIED = 32

_PENDING = (PodPhase.UNSCHEDULABLE, PodPhase.WAITING)


def review_hints(
    cluster: ClusterState, demand: Demand, option_cache: ExpansionOptionCache
) -> list[PodsHinted | HintsEnded]:
    hints = cluster.state.hints
    if not hints.is_active:
        return []
    if not is_hinting(cluster.state):
        return [HintsEnded(tuple(hints.nodes), tuple(hints.planned))]
    return _Review(cluster, demand, option_cache).events()


class _Room:
    """What a new node has left for pending pods, once all of its daemons have come."""

    def __init__(
        self, cluster: ClusterState, member: MachineWithNode, template_node: TemplateNodeInfo
    ) -> None:
        self._template_node, self._zone = template_node, member.zone
        self._node_info = cluster.snapshot.node_infos[member.node.name]
        self._bound = total_requests(self._node_info.reschedulable_pods().items())
        self._room = Room(self._free, self._devices)

    def suits(self, pod_class: PodClass) -> bool:
        zones = self._template_node.zones_for(pod_class.placement)
        return self._zone in zones if self._zone in self._template_node.zones else bool(zones)

    def take(self, pod_class: PodClass) -> bool:
        return self.suits(pod_class) and self._room.reserve(pod_class)

    def _devices(self, inventory: "Inventory") -> "NodeDevices":
        """A driver publishes its devices only after the node has registered."""
        real, planned = self._node_info.devices, self._template_node.devices_of(inventory)
        has_all = real and real.layout.usable.bit_count() >= planned.layout.usable.bit_count()
        return real if real and has_all else planned

    def _free(self, resource: str) -> int:
        free = amount_of(self._template_node.room, resource) - self._bound.get(resource, 0)
        # A device plugin adds its resource only after the node has registered.
        if self._node_info.allocatable.get(resource):
            free = min(free, self._node_info.free(resource))
        return free


class _Review:
    """One pass over the hinted nodes, and over those that have just registered."""

    def __init__(
        self, cluster: ClusterState, demand: Demand, option_cache: ExpansionOptionCache
    ) -> None:
        self._cluster, self._state, self._hints = cluster, cluster.state, cluster.state.hints
        self._demand, self._option_cache = demand, option_cache
        self._planned = {group: list(nodes) for group, nodes in self._hints.planned.items()}

    def events(self) -> list[PodsHinted | HintsEnded]:
        hints, is_hands_off = self._hints, self._state.orders.is_hands_off
        names = {*hints.planned, *(hint.group for hint in hints.nodes.values())}
        groups = [g for g in self._cluster.groups if g.name in names and not is_hands_off(g.spec)]
        starting = {m.node.name: (g, m) for g in groups for m in g.starting if not m.node.cordoned}
        ready = {m.node.name: (g, m) for g in groups for m in g.ready if not m.node.cordoned}
        events, ended = list[PodsHinted | HintsEnded](), list[str]()
        for node, hint in hints.nodes.items():
            pending = self._pending(hint)
            if node in starting and hint.ready_at is None:
                pods = self._choose(*starting[node], hint.planned, hint.pods, pending)
                events += [PodsHinted(node, pods)] if pods != hint.pods else []
            elif node in ready and (hint.ready_at is None or self._is_binding(hint, pending)):
                # A pod whose room another has taken is let go, for a later node.
                pods = tuple(pod.name for pod in self._fitting(pending, self._room(*ready[node])))
                if hint.ready_at is None or len(pods) < len(pending):
                    events.append(PodsHinted(node, pods, is_ready=True))
            else:
                ended.append(node)
        for node, (group, member) in starting.items():
            if node not in hints.nodes and self._planned.get(group.name):
                events.append(self._first_hint(group, member))
        awaited = {group.name for group in groups if group.coming or group.unfilled > 0}
        void = [group for group, nodes in self._planned.items() if nodes and group not in awaited]
        return [*events, HintsEnded(tuple(ended), tuple(void))] if ended or void else events

    def _pending(self, hint: Hint) -> list[Pod]:
        pods = map(self._state.pods.get, hint.pods)
        return [pod for pod in pods if pod and pod.phase in _PENDING]

    def _is_binding(self, hint: Hint, pending: list[Pod]) -> bool:
        return bool(pending) and self._cluster.clock.within(TO_BIND, hint.ready_at)

    def _fitting(self, pods: list[Pod], room: _Room) -> list[Pod]:
        return [pod for pod in pods if room.take(self._cluster.snapshot.class_of(self._state, pod))]

    def _first_hint(self, group: GroupState, member: MachineWithNode) -> PodsHinted:
        """In a group that spans zones, not every planned node's pods suit this one."""
        room, planned = self._room(group, member), self._planned[group.name]

        def misfits(number: int) -> int:
            queues = filter(None, map(self._unhinted.get, planned[number]))
            return sum(not room.suits(queue[-1][0]) for queue in queues)

        number = min(range(min(len(planned), MOST_PLANS_TRIED)), key=misfits)
        pods = self._choose(group, member, planned.pop(number), None, [])
        return PodsHinted(member.node.name, pods, group.name, number)

    def _choose(
        self,
        group: GroupState,
        member: MachineWithNode,
        planned: dict[str, int],
        before: tuple[str, ...] | None,
        pending: list[Pod],
    ) -> tuple[str, ...]:
        """Keeps the node's pods, makes up for those that went elsewhere, and fills what is left."""
        room, bound = self._room(group, member), self._state.pods_on[member.node.name].values()
        pods = self._fitting(pending, room)
        there = Counter(pod.subject for pod in (*pods, *bound))
        for subject, count in planned.items():
            pods += self._take(subject, count - there[subject], room)
        if tuple(pod.name for pod in pods) != before:
            for subject, count in self._unplanned():
                pods += self._take(subject, count, room)
        return tuple(pod.name for pod in pods)

    def _take(self, subject: str, most: int, room: _Room) -> Iterator[Pod]:
        queue = self._unhinted.get(subject, [])
        for _ in range(min(most, len(queue))):
            if not room.take(queue[-1][0]):
                return
            yield queue.pop()[1]

    def _unplanned(self) -> Iterator[tuple[str, int]]:
        """By subject, the pods that no node still to register is planned for."""
        for subject in self._fillers:
            reserved = (node.get(subject, 0) for nodes in self._planned.values() for node in nodes)
            if self._unhinted[subject]:
                yield subject, len(self._unhinted[subject]) - sum(reserved)

    @cached_property
    def _fillers(self) -> list[str]:
        """Largest first. Where a pod with inter-pod rules may go takes more than room to tell."""
        classes = {subject: queue[-1][0] for subject, queue in self._unhinted.items() if queue}
        plain = [subject for subject, each in classes.items() if not each.shape.has_inter_pod_rules]
        plain.sort(key=lambda each: -worth_of(classes[each].requests, self._state.settings))
        return plain[:MOST_FILLERS]

    @cached_property
    def _unhinted(self) -> dict[str, list[tuple[PodClass, Pod]]]:
        """By subject, the pending pods that have no hint, with the oldest last."""
        hinted = {pod for hint in self._hints.nodes.values() for pod in hint.pods}
        queues: dict[str, list[tuple[PodClass, Pod]]] = {}
        for pod_class, pods in self._demand.pods.items():
            for pod in reversed(pods):
                if pod.phase in _PENDING and pod.name not in hinted:
                    queues.setdefault(pod.subject, []).append((pod_class, pod))
        return queues

    def _room(self, group: GroupState, member: MachineWithNode) -> _Room:
        return _Room(self._cluster, member, self._template_nodes[group.name])

    @cached_property
    def _template_nodes(self) -> dict[str, TemplateNodeInfo]:
        options = self._option_cache.options(self._cluster)
        return {option.group.name: option.template_node for option in options}
