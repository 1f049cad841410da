"""A machine with no known node goes undrained, so any busy node that might be its own keeps it."""

from events.groups import Machine
from events.state import State, short_id
from services.scheduling.snapshot import Snapshot


def may_have_a_node(state: State, snapshot: Snapshot, machine: Machine) -> bool:
    is_any_unread = any(name.startswith("nodes") for name in state.problems)
    return is_any_unread or bool(possible_nodes(state, snapshot, machine))


def possible_nodes(state: State, snapshot: Snapshot, machine: Machine) -> set[str]:
    if machine.node and state.pods_on[machine.node]:
        return {machine.node}
    suspects = {
        name
        for name, site in snapshot.refresh(state).sites.items()
        if not site.is_empty and _could_be_of(state, machine, name)
    }
    owned = map(state.node_of, state.machines.values()) if suspects else ()
    return suspects - {node.name for node in owned if node}


def _could_be_of(state: State, machine: Machine, node: str) -> bool:
    """Times rule nothing out: a machine may be listed long after its node, as out of standby."""
    provider_id = state.nodes[node].provider_id
    return not provider_id or short_id(provider_id) == short_id(machine.provider_id)
