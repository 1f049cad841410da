"""No runaway: a shape stops buying in a group whose new node did not take it."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from events.cluster import Node, Pod
from events.reasons import Filter, Mismatch
from events.records import BackOff, Promise
from events.verdicts import ShapeRefused
from services.cluster.closures import is_backing_off, next_length
from services.cluster.groups import GroupState
from services.cluster.state import ClusterState
from services.cluster.templates import ARRIVAL_GRACE
from services.decider.demand import Demand
from services.scheduling.matching import ZONE, mismatch
from services.scheduling.node_info import NodeInfo
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import Simulation
from services.scheduling.template_nodes import TemplateNodeInfo

SCHEDULERS_TIME = timedelta(minutes=1)
"""The scheduler tries a pod again within ten seconds of a node's arrival."""


def refusals(cluster: ClusterState, demand: Demand) -> Iterator[ShapeRefused]:
    """Nodes are also bought for pods that still run on a node which is to go."""
    promised = [(group, each) for group in cluster.groups if (each := group.record.promise)]
    homeless = demand.with_displaced if promised else {}
    for group, promise in promised if homeless else ():
        nodes = _newcomers(cluster, group, promise)
        refused: dict[str, ShapeRefused] = {}
        for pod_class, pods in homeless.items() if nodes else ():
            is_open = pod_class.name not in refused and _was_promised(pod_class, pods, promise)
            if is_open and (refusal := _refusal(cluster, demand, group, pod_class, nodes)):
                refused[pod_class.name] = refusal
        yield from refused.values()


def barred_shapes(cluster: ClusterState, group: GroupState) -> set[str]:
    refused = group.record.refusals
    return {
        name for name in refused if is_backing_off(_current(cluster, group, name), cluster.clock)
    }


def _refusal(
    cluster: ClusterState, demand: Demand, group: GroupState, pod_class: PodClass, nodes: list[Node]
) -> ShapeRefused | None:
    node_infos = [cluster.snapshot.node_infos[node.name] for node in nodes]
    cause, culprit = _mismatch(pod_class, node_infos[-1]), None
    if cause and all(_mismatch(pod_class, node_info) for node_info in node_infos):
        culprit = nodes[-1] if _was_let_down(group, pod_class, cause, nodes) else None
    elif pod_class in demand.pods:
        cause, culprit = None, _shunned(cluster, pod_class, nodes)
        if not culprit and (culprit := _fenced_off(cluster, demand, pod_class, nodes)):
            cause = Mismatch(Filter.NEIGHBOURS)
    if culprit is None:
        return None
    length = next_length(_current(cluster, group, pod_class.name), group.settings, cluster.clock)
    return ShapeRefused(group.name, pod_class.name, culprit.name, length, cause)


def _was_let_down(
    group: GroupState, pod_class: PodClass, cause: Mismatch, newcomers: list[Node]
) -> bool:
    """Of a pod that suits none of the new nodes: whether the group's template misled."""
    template = group.template
    template_node = TemplateNodeInfo({}, template.labels, (), template.zones, ())
    if not (wanted := template_node.zones_for(pod_class.placement)):
        # Pods of one shape differ in their volumes, and this one may be meant for another group.
        return cause.filter is not Filter.VOLUME
    reached = {node.labels.get(ZONE, "") for node in newcomers}
    if len(wanted) == len(template_node.variants) or not reached.isdisjoint(wanted):
        return True
    if group.coming or group.starting or group.unfilled > 0:
        return False
    # The provider may break a tie any way. It has skipped a zone only if it filled a fuller one.
    sizes = group.zones
    is_skipped = max(sizes[zone] for zone in reached) - min(sizes[zone] for zone in wanted) > 1
    return is_skipped or not reached <= template_node.variants.keys()


def _newcomers(cluster: ClusterState, group: GroupState, promise: Promise) -> list[Node]:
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
        and _was_made_since(cluster, machine.name, declared_at)
    ]


def _was_made_since(cluster: ClusterState, machine: str, moment: datetime | None) -> bool:
    return moment is None or cluster.state.machine_seen_at[machine] >= moment


def _was_promised(pod_class: PodClass, pods: list[Pod], promise: Promise) -> bool:
    return pod_class.name in promise.pods and any(pod.created <= promise.newest for pod in pods)


def _current(cluster: ClusterState, group: GroupState, shape: str) -> BackOff | None:
    """A change of template forgives every refusal before it."""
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


def _shunned(cluster: ClusterState, pod_class: PodClass, nodes: list[Node]) -> Node | None:
    """A node that has had room for the pod for a while, and that the scheduler leaves unused."""
    lives, clock = cluster.state.node_lives, cluster.clock
    waited = [n for n in nodes if not clock.within(SCHEDULERS_TIME, lives[n.name].readiness_since)]
    # One that has taken other pods of the shape is only being filled slowly.
    homes = cluster.snapshot.homes.get(pod_class, {})
    if not waited or any(node.name in homes for node in nodes):
        return None
    fits = Simulation(cluster.state, cluster.snapshot, (pod_class,)).fits(pod_class)
    return next((node for node in waited if fits[cluster.snapshot.table.row_of[node.name]]), None)


def _fenced_off(
    cluster: ClusterState, demand: Demand, pod_class: PodClass, nodes: list[Node]
) -> Node | None:
    """An empty node that other pods keep this one out of, now that all that was bought is there."""
    node_infos, row_of = cluster.snapshot.node_infos, cluster.snapshot.table.row_of
    empty = [
        n
        for n in nodes
        if node_infos[n.name].is_empty and not _mismatch(pod_class, node_infos[n.name])
    ]
    if not empty or any(
        each.coming or each.starting or each.unfilled > 0 for each in cluster.groups
    ):
        return None
    simulation = Simulation(cluster.state, cluster.snapshot, demand.pod_counts)
    if not simulation.inter_pod.matter_to(pod_class) or pod_class not in simulation.settle_all(
        demand.pod_counts
    ):
        return None
    return next((node for node in empty if not simulation.received.get(row_of[node.name])), None)
