"""The evacuations that annotations and node conditions ask for, whether or not they are ordered."""

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from events.cluster import Maintenance, Node
from events.evacuations import Evacuation, Source
from events.groups import Group
from events.reasons import Verb
from events.state import State
from services.cluster.evacuations import awaits_maintenance, closes, closing_order
from services.cluster.state import ClusterState
from services.disruption.breadth import breadth_of
from services.policies.evacuations import PREFIX, asked_of_node, reason_in
from services.policies.replacement import MAINTENANCE

CONDITION = f"the node condition {Maintenance.PLANNED}"
RECURRENCE = timedelta(hours=1)
"""If the node that took another's place announces maintenance too, it stays for this long."""


class OrderRequest(NamedTuple):
    """An order that has no id yet."""

    order: Evacuation
    forced: bool = False


def target_of(order: Evacuation) -> object:
    """Two orders with the same target ask for the same thing, in the same way."""
    return order.source, order.verb, tuple(order.nodes.items()), order.selector, order.group


def order_requests(cluster: ClusterState) -> Iterator[OrderRequest]:
    state, now = cluster.state, cluster.clock.now
    for each in state.evacuations.annotated:
        if each.selector:
            who, selector = f"the annotation {each.key}", each.selector
            order = Evacuation(
                "", Verb.EVACUATE, Source.ANNOTATION, who, each.why, now, {}, selector
            )
            yield OrderRequest(order, each.forced)
    for name, group in state.groups.items():
        if (why := reason_in(group.tags.get(Verb.RETIRE))) is not None:
            who = f"the annotation {PREFIX}{Verb.RETIRE}"
            yield OrderRequest(
                Evacuation("", Verb.RETIRE, Source.ANNOTATION, who, why, now, group=name)
            )
    for node in cluster.marked_nodes:
        if order_of_node := _asked_by(cluster, node):
            yield OrderRequest(order_of_node)


def recurs(cluster: ClusterState, order: Evacuation) -> bool:
    """A tool that marks every new node would otherwise have nodes replaced without end."""
    state = cluster.state
    if order.source is not Source.MAINTENANCE:
        return False
    born_at = min(state.born_at(state.nodes[name]) for name in order.nodes)
    return any(
        (earlier.order.source, earlier.order.group) == (order.source, order.group)
        and earlier.order.since < born_at
        and cluster.clock.within(RECURRENCE, born_at)
        for earlier in (*state.evacuations.standing.values(), *state.evacuations.past)
    )


def is_lifted(cluster: ClusterState, order: Evacuation) -> bool:
    """Whether a selector's or a group's annotation has gone, even if its order is yet to end."""
    if order.source is Source.COMMAND or order.nodes:
        return False
    return all(target_of(request.order) != target_of(order) for request in order_requests(cluster))


def is_closing(cluster: ClusterState, group: Group) -> bool:
    """Whether the group is closed, or will be once the decider has logged an annotation's order."""
    state = cluster.state
    if closing_order(state, group):
        return True
    if not (state.evacuations.annotated or Verb.RETIRE in group.tags):
        return False
    standing = set(map(target_of, state.evacuations.orders()))
    return any(
        closes(state, order, group) and not breadth_of(cluster, order).is_refused(forced=forced)
        for order, forced in order_requests(cluster)
        if target_of(order) not in standing
    )


def _asked_by(cluster: ClusterState, node: Node) -> Evacuation | None:
    state, now, nodes = cluster.state, cluster.clock.now, {node.name: node.created}
    if (group := state.groups.get(cluster.group_of.get(node.name, ""))) is None:
        return None
    if asked := asked_of_node(node.annotations):
        verb, why = asked
        who = f"the annotation {PREFIX}{verb}"
        return Evacuation("", verb, Source.ANNOTATION, who, why, now, nodes, group=group.name)
    if not (awaits_maintenance(node) and _is_replaced_for_maintenance(state, group)):
        return None
    source, why = Source.MAINTENANCE, node.maintenance_reason
    return Evacuation("", Verb.REMOVE, source, CONDITION, why, now, nodes, group=group.name)


def _is_replaced_for_maintenance(state: State, group: Group) -> bool:
    """Whoever misspelled the setting most likely meant to turn it off."""
    try:
        return MAINTENANCE.of(group, state.policies).replace_for_maintenance
    except ValueError:
        return False
