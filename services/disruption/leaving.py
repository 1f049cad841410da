"""Which nodes will go next, and so should take no evicted pods.

The scheduler favours the emptiest nodes, which are the next to go. So they get a soft taint. It
only lowers their score: a pod that fits nowhere else still lands on one at once.
"""

from collections import Counter

from events.drain_history import PODS_RETURN_WITHIN
from services.cluster.state import ClusterState
from services.disruption.objections import group_objection
from services.disruption.rules import Method

LINGERS = ""
"""Stands for an id after a drain. A tainted node stays so, since evicted pods may yet return."""


def leaving_nodes(cluster: ClusterState) -> dict[str, str]:
    """The nodes that should have the taint, each with the id of its order, move or removal."""
    state = cluster.state
    if state.settings.shadow or state.orders.grow_only:
        return {}
    ordered = {node: order.id for node, order in cluster.evacuating.items()}
    to_save = _unless_held(cluster, _leaving_to_save(cluster), Method.SCALE_DOWN)
    return to_save | _unless_held(cluster, ordered, Method.ORDER)


def _leaving_to_save(cluster: ClusterState) -> dict[str, str]:
    """A move's own nodes, and while pods are evicted to save money, those that may go next."""
    verdicts = cluster.state.verdicts
    leaving = {node: move.id for node, move in verdicts.moves.moving().items()}
    if (drain := _drain(cluster)) is not None:
        waiting = (*verdicts.unneeded_since, *verdicts.moves.planned())
        waiting += tuple(job_nodes(cluster)) if verdicts.moves.running else ()
        leaving = dict.fromkeys(waiting, drain) | leaving
    return leaving


def _unless_held(cluster: ClusterState, leaving: dict[str, str], method: Method) -> dict[str, str]:
    if not leaving:
        return {}
    return {
        node.name: leaving[node.name]
        for group in cluster.groups
        if not (group.settings.shadow or group_objection(cluster, group.spec, method))
        for _, node in group.ready
        if node.name in leaving
    }


def job_nodes(cluster: ClusterState) -> list[str]:
    """The nodes that run mostly Jobs. Each will be empty when those end, unless pods move there."""
    snapshot, of_jobs = cluster.snapshot, Counter[str]()
    for pod_class, nodes in snapshot.locations.items():
        if pod_class.shape.controller == "Job" and pod_class.reschedulable:
            of_jobs.update(
                {node: pod_class.requests.get("cpu", 0) * n for node, n in nodes.items()}
            )
    used = snapshot.node_infos
    return [node for node, cpu in of_jobs.items() if 2 * cpu > used[node].used.get("cpu", 0)]


def _drain(cluster: ClusterState) -> str | None:
    recent = cluster.state.drain_history.unblamed.values()
    if under_way := [removal for drains in recent for removal in drains.under_way]:
        return under_way[0]
    ends = (drains.ended_at for drains in recent if drains.has_deleted)
    return LINGERS if any(cluster.clock.within(PODS_RETURN_WITHIN, at) for at in ends) else None
