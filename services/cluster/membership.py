"""Whether a group's machines join the cluster that Tidemark watches, or may serve another.

A missing node proves nothing: with the wrong kubeconfig, every busy machine lacks one.
"""

from events.groups import Machine, MachinePhase
from events.state import State
from services.cluster.ownership import node_of
from services.cluster.timers import group_setting
from services.common.clock import Clock


def may_serve_elsewhere(state: State, machine: Machine) -> bool:
    """Of a machine that has no node here: whether it may have one in another cluster."""
    if machine.name in state.lost_nodes:
        return False
    # Most clouds cannot tell whether a running machine has joined. Its group's other nodes can.
    return bool(machine.node) or (
        _may_have_joined(machine) and not _joins_here(state, machine.group)
    )


def strangers_in(state: State, group: str) -> list[Machine]:
    """The machines that may have joined a cluster, if no node of the group was seen in this one."""
    if _joins_here(state, group):
        return []
    return list(filter(_may_have_joined, state.machines_in[group].values()))


def has_overdue_strangers(state: State, group: str, clock: Clock) -> bool:
    """A group's first machine runs before its node is seen, so each gets the provision time."""
    strangers = strangers_in(state, group)
    if not (strangers and state.view.is_fresh(clock.now)):
        return False
    first_seen_at = min(state.machine_seen_at[machine.name] for machine in strangers)
    return clock.reached(first_seen_at + group_setting(state, group, "max_node_provision_time"))


def groups_elsewhere(state: State) -> dict[str, list[Machine]]:
    """The groups that are set aside for their strangers, each with those."""
    unsized = (name for name in state.groups if name not in state.intents)
    found = ((name, strangers_in(state, name)) for name in unsized if state.view.has("nodes"))
    return {name: strangers for name, strangers in found if strangers}


def _joins_here(state: State, group: str) -> bool:
    # What was learned from the group's nodes outlives them.
    return state.verdicts.of(group).learned is not None or any(
        name in state.lost_nodes or node_of(state, machine)
        for name, machine in state.machines_in[group].items()
    )


def _may_have_joined(machine: Machine) -> bool:
    if machine.phase is MachinePhase.GOING:
        return False
    return bool(machine.node) or machine.phase is MachinePhase.RUNNING
