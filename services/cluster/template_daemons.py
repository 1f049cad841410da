"""The pods that each node of a group runs though no DaemonSet says so.

They are static pods, pods that are annotated as daemons, and those of other controllers'
DaemonSets. Only the nodes that run them show that they exist.
"""

from collections.abc import Sequence

from events.pod_roles import must_move
from events.shapes import Shape
from services.cluster.groups import GroupState
from services.cluster.state import ClusterState
from services.cluster.templates import ARRIVAL_GRACE
from services.scheduling.matching import TOLERATES_ALL


def common_daemons(cluster: ClusterState, group: GroupState) -> tuple[Shape, ...]:
    """Those that most sampled nodes run. A known one stays until the nodes show that it is gone."""
    known = group.template.daemons
    by_node = [_daemons_on(cluster, node) for node in group.samples]
    found = [
        _on_any_node(daemon)
        for daemon in max(by_node, key=len)
        if 2 * sum(_is_among(daemon, others) for others in by_node) > len(by_node)
    ]
    found += [
        daemon
        for daemon in known
        if not _is_among(daemon, found)
        and daemon.daemon_set not in cluster.state.daemon_sets
        and not all(_shows_absence(cluster, node, daemon) for node in group.samples)
    ]
    # Pods are listed in the order of their last change, and a new order is no news.
    is_same = len(found) == len(known) and all(found.count(d) == known.count(d) for d in found)
    return known if is_same else tuple(found)


def _daemons_on(cluster: ClusterState, node: str, *, terminating: bool = False) -> list[Shape]:
    node_info, daemon_sets = cluster.snapshot.node_infos[node], cluster.state.daemon_sets
    return [
        each.shape
        for each in node_info.pinned
        if each.shape.daemon_set not in daemon_sets
        and not must_move(each.shape)
        and (terminating or not each.terminating)
        for _ in range(node_info.pod_counts[each])
    ]


def _shows_absence(cluster: ClusterState, node: str, daemon: Shape) -> bool:
    """A new node has yet to start its daemons, and a drain may have evicted a cordoned node's."""
    state = cluster.state
    return not (
        _is_among(daemon, _daemons_on(cluster, node, terminating=True))
        or state.nodes[node].cordoned
        or cluster.clock.within(ARRIVAL_GRACE, state.node_lives[node].readiness_since)
    )


def _is_among(daemon: Shape, others: Sequence[Shape]) -> bool:
    """By its controller or, as a daemon may have none or one for each node, by what it takes."""
    has_owner = bool(daemon.controller and daemon.daemon_set)
    return any(
        (has_owner and other.daemon_set == daemon.daemon_set) or _takes(other) == _takes(daemon)
        for other in others
    )


def _takes(daemon: Shape) -> object:
    return daemon.namespace, daemon.controller, daemon.requests, daemon.host_ports


def _on_any_node(daemon: Shape) -> Shape:
    """What the pod means for its neighbours, without what ties it to its own node."""
    return Shape(
        daemon.namespace,
        daemon.labels,
        daemon.requests,
        tolerations=TOLERATES_ALL,
        priority=daemon.priority,
        controller=daemon.controller,
        host_ports=daemon.host_ports,
        anti_affinity=daemon.anti_affinity,
        daemon_set=daemon.daemon_set,
    )
