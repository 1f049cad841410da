"""Stops runaway growth: a pod shape is backed off in a group whose new node did not take it.

A `Promise` records which pods a group was grown for. The checks here are about what the scheduler
does with the cluster as it is now, so they do not start from the baseline.
"""

from collections.abc import Iterator
from datetime import timedelta

from events.cluster import Node, Pod
from events.reasons import Filter, Mismatch
from events.verdicts import AwaitedPods, BackOff, ShapeRefused
from services.cluster.groups import GroupState
from services.cluster.health import is_backing_off, next_back_off
from services.cluster.state import ClusterState
from services.cluster.templates import ARRIVAL_GRACE
from services.decider.demand import Demand
from services.scheduling.matching import ZONE, mismatch
from services.scheduling.node_info import NodeInfo
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import Simulation
from services.scheduling.template_nodes import TemplateNodeInfo

SCHEDULING_GRACE = timedelta(minutes=1)
"""The scheduler tries a pod again within ten seconds of a node's arrival."""


def refusals(cluster: ClusterState, demand: Demand) -> Iterator[ShapeRefused]:
    """Nodes are also added for pods that still run on a node which is to go, so those count too."""
    promised = [(group, each) for group in cluster.groups if (each := group.record.promise)]
    unplaced = demand.with_displaced if promised else {}
    for group, promise in promised if unplaced else ():
        nodes = _new_nodes(cluster, group, promise)
        refused: dict[str, ShapeRefused] = {}
        for pod_class, pods in unplaced.items() if nodes else ():
            is_open = pod_class.name not in refused and _was_promised(pod_class, pods, promise)
            if is_open and (refusal := _refusal(cluster, demand, group, pod_class, nodes)):
                refused[pod_class.name] = refusal
        yield from refused.values()


def refused_shapes(cluster: ClusterState, group: GroupState) -> set[str]:
    back_offs = ((shape, _current(cluster, group, shape)) for shape in group.record.refusals)
    return {shape for shape, back_off in back_offs if is_backing_off(back_off, cluster.clock)}


def _refusal(
    cluster: ClusterState, demand: Demand, group: GroupState, pod_class: PodClass, nodes: list[Node]
) -> ShapeRefused | None:
    node_infos = [cluster.snapshot.node_infos[node.name] for node in nodes]
    cause, culprit = _mismatch(pod_class, node_infos[-1]), None
    if cause and all(_mismatch(pod_class, node_info) for node_info in node_infos):
        culprit = nodes[-1] if _template_was_wrong(group, pod_class, cause, nodes) else None
    elif pod_class in demand.pods:
        cause, culprit = None, _unused_node(cluster, pod_class, nodes)
        if not culprit and (culprit := _node_blocked_by_pods(cluster, demand, pod_class, nodes)):
            cause = Mismatch(Filter.NEIGHBOURS)
    if culprit is None:
        return None
    last = _current(cluster, group, pod_class.name)
    length = next_back_off(last, group.settings, cluster.clock)
    return ShapeRefused(group.name, pod_class.name, culprit.name, length, cause)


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


def _was_promised(pod_class: PodClass, pods: list[Pod], promise: AwaitedPods) -> bool:
    return pod_class.name in promise.pods and any(pod.created <= promise.newest for pod in pods)


def _current(cluster: ClusterState, group: GroupState, shape: str) -> BackOff | None:
    """The shape's back-off in the group. A change of the group's template ends it."""
    refusal = group.record.refusals.get(shape)
    declared_at = cluster.state.group_lives[group.name].declared_at
    return None if refusal and declared_at and declared_at > refusal.at else refusal


def _mismatch(pod_class: PodClass, node_info: NodeInfo) -> Mismatch | None:
    """Why the pod would not fit even if it had the node to itself."""
    if found := mismatch(pod_class.placement, node_info.node):
        return found
    for resource, amount in pod_class.requests.items():
        if amount > node_info.room(resource):
            return Mismatch(Filter.RESOURCE, resource)
    return None


def _unused_node(cluster: ClusterState, pod_class: PodClass, nodes: list[Node]) -> Node | None:
    """A node that has had room for the pod for a while, and that the scheduler leaves unused."""
    lives, clock = cluster.state.node_lives, cluster.clock
    waited = [n for n in nodes if not clock.within(SCHEDULING_GRACE, lives[n.name].readiness_since)]
    # A node that has taken other pods of the shape is only being filled slowly.
    locations = cluster.snapshot.locations.get(pod_class, {})
    if not waited or any(node.name in locations for node in nodes):
        return None
    fits = Simulation(cluster.state, cluster.snapshot, (pod_class,)).fits(pod_class)
    return next((node for node in waited if fits[cluster.snapshot.table.row_of[node.name]]), None)


def _node_blocked_by_pods(
    cluster: ClusterState, demand: Demand, pod_class: PodClass, nodes: list[Node]
) -> Node | None:
    """An empty node that inter-pod filters keep the pod off, once no group is still growing."""
    node_infos, row_of = cluster.snapshot.node_infos, cluster.snapshot.table.row_of
    infos = (node_infos[node.name] for node in nodes)
    empty = [info.node for info in infos if info.is_empty and not _mismatch(pod_class, info)]
    if not empty or any(group.is_growing for group in cluster.groups):
        return None
    simulation = Simulation(cluster.state, cluster.snapshot, demand.pod_counts)
    has_filters = simulation.inter_pod.apply_to(pod_class)
    if not has_filters or pod_class not in simulation.schedule_all(demand.pod_counts):
        return None
    return next((node for node in empty if not simulation.received.get(row_of[node.name])), None)
