"""A machine with no known node goes undrained, so any busy node that might be its own keeps it."""

from events.groups import Machine
from events.matching import could_be_of
from events.pod_roles import must_move
from events.state import State
from services.cluster.timers import group_setting
from services.common.clock import Clock


def may_have_a_node(state: State, machine: Machine, clock: Clock) -> bool:
    is_any_unread = any(name.startswith("nodes") for name in state.problems)
    # A deleted node's pods may still run, and its kubelet register again.
    wait = group_setting(state, machine.group, "max_node_provision_time")
    may_return = clock.within(wait, state.stray_lost_at.get(machine.name))
    return is_any_unread or may_return or bool(possible_nodes(state, machine))


def possible_nodes(state: State, machine: Machine) -> set[str]:
    if machine.node and state.pods_on[machine.node]:
        return {machine.node}
    suspects = {
        name
        for name, node in state.nodes.items()
        if could_be_of(machine, node)
        and any(must_move(state.shape_of(pod)) for pod in state.pods_on[name].values())
    }
    return suspects - state.owned_nodes() if suspects else suspects
