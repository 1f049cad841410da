"""Logs an order for each annotation and node condition that asks for one, and ends orders."""

from msgspec.structs import replace

from events.evacuations import (
    Evacuation,
    EvacuationEnded,
    EvacuationOrdered,
    Source,
)
from events.reasons import Verb
from events.state import State
from services.cluster.state import ClusterState
from services.disruption.breadth import breadth_of, managed_nodes, most_at_once
from services.disruption.order_requests import order_requests, recurs, target_of


def new_orders(cluster: ClusterState) -> list[EvacuationOrdered]:
    """A node that would take the cluster past half of its nodes waits until others have gone."""
    state, admitted = cluster.state, list[Evacuation]()
    targets = set(map(target_of, state.evacuations.orders()))
    wanted = [
        request for request in order_requests(cluster) if target_of(request.order) not in targets
    ]
    managed = managed_nodes(cluster) if wanted else 0
    room = most_at_once(managed) - len(cluster.evacuating)
    for order, forced in wanted:
        if target_of(order) in targets or (order.group and order.group not in state.intents):
            continue
        if order.nodes:
            if room <= 0 or _is_spoken_for(cluster, order) or recurs(cluster, order):
                continue
            room -= 1
        elif (breadth := breadth_of(cluster, order, admitted)).is_refused(forced=forced):
            continue
        else:
            room = most_at_once(managed) - breadth.nodes
        targets.add(target_of(order))
        admitted.append(replace(order, id=f"{state.token}-{len(admitted)}"))
    return [EvacuationOrdered(order) for order in admitted]


def lapsed_orders(cluster: ClusterState) -> list[EvacuationEnded]:
    """Ends the orders whose nodes or group have gone, or whose annotation or condition has."""
    state = cluster.state
    if not state.view.is_fresh(cluster.clock.now):
        return []
    wanted = {target_of(request.order) for request in order_requests(cluster)}
    ended = []
    for order in state.evacuations.orders():
        if _is_done(state, order):
            ended.append(EvacuationEnded(order.id))
        elif order.source is Source.COMMAND or target_of(order) in wanted:
            continue
        elif not _is_out_of_sight(cluster, order):
            ended.append(EvacuationEnded(order.id, cancelled=True))
    return ended


def _is_done(state: State, order: Evacuation) -> bool:
    if order.verb is Verb.RETIRE:
        return order.group not in state.groups and not state.problem_with(order.group)
    return bool(order.nodes) and not any(
        f"nodes:{name}" in state.problems
        or (name in state.nodes and state.nodes[name].created == created)
        for name, created in order.nodes.items()
    )


def _is_out_of_sight(cluster: ClusterState, order: Evacuation) -> bool:
    """Nobody took the annotation off: the group or Node is unreadable, or its machine has gone."""
    if order.verb is Verb.RETIRE:
        return order.group not in cluster.state.groups
    return any(node not in cluster.group_of for node in order.nodes)


def _is_spoken_for(cluster: ClusterState, order: Evacuation) -> bool:
    return any(node in cluster.evacuating or node in cluster.departing for node in order.nodes)
