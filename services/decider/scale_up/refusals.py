"""Stops runaway growth: a pod shape is backed off in a group whose new node did not take it.

A `Promise` records which pods a group was grown for. The checks here are about what the scheduler
does with the cluster as it is now, so they do not start from the baseline.
"""

from collections.abc import Hashable, Iterator
from datetime import timedelta
from functools import cached_property
from itertools import compress

from events.cluster import Node
from events.reasons import DeviceCause, Filter, Mismatch
from events.verdicts import AwaitedPods, BackOff, ShapeRefused
from services.cluster.groups import GroupState
from services.cluster.health import is_backing_off, next_back_off
from services.cluster.state import ClusterState
from services.cluster.templates import ARRIVAL_GRACE
from services.decider.demand import Demand
from services.scheduling.matching import ZONE, Placement, mismatch
from services.scheduling.node_info import NodeInfo
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import PodCounts, Simulation
from services.scheduling.template_nodes import TemplateNodeInfo
from services.scheduling.volumes import is_crowded_out

SCHEDULING_GRACE = timedelta(minutes=1)
"""The scheduler tries a pod again within ten seconds of a node's arrival."""
BINDINGS_A_SECOND = 50
"""The scheduler's default rate of requests. A long queue gets that much longer."""


def refusals(cluster: ClusterState, demand: Demand) -> Iterator[ShapeRefused]:
    """Nodes are also added for pods that still run on a node which is to go, so those count too."""
    promised = [(group, each) for group in cluster.groups if (each := group.record.promise)]
    if not (promised and demand.with_displaced):
        return
    scheduler = _Scheduler(cluster, demand, sum(sum(each.pods.values()) for _, each in promised))
    for group, promise in promised:
        if nodes := _new_nodes(cluster, group, promise):
            yield from _NewNodes(cluster, demand, scheduler, group, nodes).refusals(promise)


def refused_shapes(cluster: ClusterState, group: GroupState) -> set[str]:
    back_offs = _back_offs(cluster, group).items()
    return {shape for shape, back_off in back_offs if is_backing_off(back_off, cluster.clock)}


def with_like_shapes(cluster: ClusterState, demand: Demand, refused: set[str]) -> set[str]:
    """A back-off holds for like pods too, or a label of their own would evade it."""
    shapes, key_of = cluster.state.shapes, demand.likeness.key
    keys = {key_of(name, shapes[name].shape) for name in refused if name in shapes}
    return refused | {each.name for each in demand.pods if key_of(each.name, each.shape) in keys}


class _Scheduler:
    """What the scheduler could do with the pending pods now."""

    def __init__(self, cluster: ClusterState, demand: Demand, promised_pods: int) -> None:
        self._cluster, self._pod_counts = cluster, demand.pod_counts
        self.grace = SCHEDULING_GRACE + timedelta(seconds=promised_pods // BINDINGS_A_SECOND)

    @cached_property
    def untouched(self) -> Simulation:
        return Simulation(self._cluster.state, self._cluster.snapshot, self._pod_counts)

    @cached_property
    def with_all_placed(self) -> tuple[Simulation, PodCounts]:
        simulation = Simulation(self._cluster.state, self._cluster.snapshot, self._pod_counts)
        return simulation, simulation.schedule_all(self._pod_counts)

    @cached_property
    def awaits_nodes(self) -> bool:
        return any(group.is_growing for group in self._cluster.groups)

    @cached_property
    def has_new_node(self) -> bool:
        lives = self._cluster.state.node_lives.values()
        latest = max((life.usable_since for life in lives), default=None)
        return self._cluster.clock.within(self.grace, latest)


class _NewNodes:
    """The nodes that have joined one group since it was last grown for pods."""

    def __init__(
        self,
        cluster: ClusterState,
        demand: Demand,
        scheduler: _Scheduler,
        group: GroupState,
        nodes: list[Node],
    ) -> None:
        self._cluster, self._demand, self._scheduler = cluster, demand, scheduler
        self._group, self._nodes = group, nodes
        self._infos = [cluster.snapshot.node_infos[node.name] for node in nodes]
        self._rows = [cluster.snapshot.table.row_of[node.name] for node in nodes]
        self._blamed: dict[tuple[Placement, Filter], bool] = {}

    def refusals(self, promise: AwaitedPods) -> Iterator[ShapeRefused]:
        refused: set[str] = set()
        for pod_class, shape in self._promised(promise):
            if shape not in refused and (found := self._culprit(pod_class)):
                refused.add(shape)
                last = self._last_back_offs.get(self._key(pod_class))
                length = next_back_off(last, self._group.settings, self._cluster.clock)
                yield ShapeRefused(self._group.name, shape, found[0].name, length, found[1])

    def _promised(self, promise: AwaitedPods) -> Iterator[tuple[PodClass, str]]:
        """Each class with a pod that the group was grown for, and that pod's shape."""
        found: dict[PodClass, str] = {}
        for shape in promise.pods:
            for pod_class, pod in self._demand.by_shape.get(shape, ()):
                if pod.created <= promise.newest:
                    found.setdefault(pod_class, shape)
        # A refusal takes only its own shape out of the promise, and like pods stay in it.
        return ((each, shape) for each, shape in found.items() if not self._is_covered(each))

    def _is_covered(self, pod_class: PodClass) -> bool:
        last = self._last_back_offs.get(self._key(pod_class)) if self._last_back_offs else None
        promise = self._group.record.promise
        return last is not None and promise is not None and last.at >= promise.at

    def _culprit(self, pod_class: PodClass) -> tuple[Node, Mismatch | None] | None:
        cause = _mismatch(pod_class, self._infos[-1])
        if cause and not self._suits_any(pod_class):
            return (self._nodes[-1], cause) if self._is_to_blame(pod_class, cause) else None
        if pod_class not in self._demand.pods or self._waits_for_its_gang(pod_class):
            return None
        if node := self._unused_node(pod_class):
            return node, None
        node = self._node_blocked_by_pods(pod_class)
        return (node, Mismatch(Filter.NEIGHBOURS)) if node else None

    def _waits_for_its_gang(self, pod_class: PodClass) -> bool:
        """The scheduler rightly leaves a gang's first nodes unused until its last is there."""
        if (gang := self._demand.gangs.get(pod_class.shape.gang)) is None:
            return False
        if self._scheduler.awaits_nodes or self._scheduler.has_new_node:
            return True
        _, left = self._scheduler.with_all_placed
        return gang.missing_without({c: n for c, n in left.items() if c.shape.gang == gang.ref}) > 0

    def _suits_any(self, pod_class: PodClass) -> bool:
        snapshot = self._cluster.snapshot
        suits = snapshot.table.admits(pod_class.placement)[self._rows]
        # Most nodes are ruled out at once, by their size.
        for resource, amount in pod_class.requests.items():
            suits &= snapshot.room(resource)[self._rows] >= amount
        infos = compress(self._infos, suits.tolist())
        return any(not info.empty_room().misfit(pod_class) for info in infos)

    def _is_to_blame(self, pod_class: PodClass, cause: Mismatch) -> bool:
        state, pools = self._cluster.state, self._cluster.snapshot.pools
        if cause.devices and cause.devices.cause is DeviceCause.ELSEWHERE:
            return False
        if cause.filter is Filter.VOLUME and state.capacity_drivers:
            pod = self._demand.with_displaced[pod_class][0]
            if any(is_crowded_out(state, pools, pod, node) for node in self._nodes):
                return False
        if (key := (pod_class.placement, cause.filter)) not in self._blamed:
            self._blamed[key] = _template_was_wrong(self._group, pod_class, cause, self._nodes)
        return self._blamed[key]

    def _unused_node(self, pod_class: PodClass) -> Node | None:
        """A node that has had room for the pod for a while, yet the scheduler leaves unused."""
        # Nodes that have taken like pods are only being filled slowly.
        if not self._waited or (self._key(pod_class), pod_class.storage) in self._taken:
            return None
        fits = self._scheduler.untouched.fits(pod_class)[self._waited]
        table = self._cluster.snapshot.table
        return table.nodes[self._waited[int(fits.argmax())]] if fits.any() else None

    def _node_blocked_by_pods(self, pod_class: PodClass) -> Node | None:
        """An empty node that inter-pod filters keep the pod off, once no group is still growing."""
        scheduler = self._scheduler
        if not self._empty or scheduler.awaits_nodes:
            return None
        if not scheduler.untouched.inter_pod.apply_to(pod_class):
            return None
        simulation, unplaced = scheduler.with_all_placed
        unused = (info for info, row in self._empty if not simulation.received.get(row))
        suitable = (info.node for info in unused if not _mismatch(pod_class, info))
        return next(suitable, None) if pod_class in unplaced else None

    def _key(self, pod_class: PodClass) -> Hashable:
        return self._demand.likeness.key(pod_class.name, (pod_class.replaces or pod_class).shape)

    @cached_property
    def _waited(self) -> list[int]:
        lives, clock = self._cluster.state.node_lives, self._cluster.clock
        return [
            row
            for node, row in zip(self._nodes, self._rows, strict=True)
            if not clock.within(self._scheduler.grace, lives[node.name].usable_since)
        ]

    @cached_property
    def _empty(self) -> list[tuple[NodeInfo, int]]:
        return [each for each in zip(self._infos, self._rows, strict=True) if each[0].is_empty]

    @cached_property
    def _taken(self) -> set[tuple[Hashable, object]]:
        return {(self._key(each), each.storage) for info in self._infos for each in info.pod_counts}

    @cached_property
    def _last_back_offs(self) -> dict[Hashable, BackOff]:
        shapes, key_of = self._cluster.state.shapes, self._demand.likeness.key
        by_time = sorted(
            _back_offs(self._cluster, self._group).items(), key=lambda each: each[1].at
        )
        return {key_of(name, shapes[name].shape): last for name, last in by_time if name in shapes}


def _template_was_wrong(
    group: GroupState, pod_class: PodClass, cause: Mismatch, new_nodes: list[Node]
) -> bool:
    """Whether the group's template is to blame for a pod that suits none of the new nodes."""
    template = group.template
    template_node = TemplateNodeInfo(
        {}, template.labels, (), template.zones, (), has_all_labels=group.has_shown_labels
    )
    if not (wanted := template_node.zones_for(pod_class.placement)):
        # Pods of one shape differ in their volumes, and this one may be meant for another group.
        return cause.filter is not Filter.VOLUME
    reached = {node.labels.get(ZONE, "") for node in new_nodes}
    if len(wanted) == len(template_node.zones) or not reached.isdisjoint(wanted):
        return True
    if group.is_growing:
        return False
    # The provider may break a tie any way. It has skipped a zone only if it filled a fuller one.
    sizes = group.zones
    is_skipped = max(sizes[zone] for zone in reached) - min(sizes[zone] for zone in wanted) > 1
    return is_skipped or not reached <= template_node.zones.keys()


def _new_nodes(cluster: ClusterState, group: GroupState, promise: AwaitedPods) -> list[Node]:
    lives = cluster.state.node_lives
    declared_at = cluster.state.group_lives[group.name].declared_at
    if declared_at and declared_at > promise.at:
        return []
    return [
        node
        for machine, node in group.ready
        if lives[node.name].readiness_since + ARRIVAL_GRACE >= promise.at
        and lives[node.name].birth_taints is not None
        and not (machine.outdated or node.cordoned)
        and (declared_at is None or cluster.state.machine_seen_at[machine.name] >= declared_at)
    ]


def _back_offs(cluster: ClusterState, group: GroupState) -> dict[str, BackOff]:
    """By shape, past ones too. A change of the group's template ends them."""
    refusals = group.record.refusals.items()
    since = cluster.state.group_lives[group.name].declared_at if refusals else None
    return {shape: refusal for shape, refusal in refusals if not since or since <= refusal.at}


def _mismatch(pod_class: PodClass, node_info: NodeInfo) -> Mismatch | None:
    """Why the pod would not fit even if it had the node to itself."""
    return mismatch(pod_class.placement, node_info.node) or node_info.empty_room().misfit(pod_class)
