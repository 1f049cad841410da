"""A machine with no known node goes undrained, so any busy node that might be its own keeps it."""

from datetime import timedelta

from events.cluster import Node
from events.groups import Machine
from events.state import State, short_id
from services.scheduling.snapshot import Snapshot

CLOCK_SKEW = timedelta(minutes=5)
"""A machine and its node can be stamped by the API servers of two clusters."""


def may_have_a_node(state: State, snapshot: Snapshot, machine: Machine) -> bool:
    is_any_unread = any(name.startswith("nodes") for name in state.problems)
    return is_any_unread or bool(possible_nodes(state, snapshot, machine))


def possible_nodes(state: State, snapshot: Snapshot, machine: Machine) -> set[str]:
    if machine.node and state.pods_on[machine.node]:
        return {machine.node}
    suspects = {
        name
        for name, site in snapshot.refresh(state).sites.items()
        if not site.is_empty and _could_be_of(machine, state.nodes[name])
    }
    owned = map(state.node_of, state.machines.values()) if suspects else ()
    return suspects - {node.name for node in owned if node}


def _could_be_of(machine: Machine, node: Node) -> bool:
    """First sight rules nothing out: a machine may be listed long after its node."""
    if not node.provider_id:
        return True
    if machine.provider_id or machine.node:
        return short_id(node.provider_id) == short_id(machine.provider_id)
    is_older = machine.created is not None and node.created < machine.created - CLOCK_SKEW
    return not node.matched and not is_older
