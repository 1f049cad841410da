"""Whether a group's machines join the cluster that Tidemark watches, or may serve another.

A missing node proves nothing: with the wrong kubeconfig, every busy machine lacks one.
"""

from collections import defaultdict

from events.groups import Machine, MachinePhase
from events.state import State
from services.cluster.ownership import node_of
from services.cluster.timers import group_setting
from services.common.clock import Clock


def may_serve_elsewhere(state: State, machine: Machine) -> bool:
    """Whether a machine that has no node here may have one in another cluster."""
    if machine.name in state.lost_nodes or not (machine.node or _may_have_joined(machine)):
        return False
    # Most clouds cannot tell whether a running machine has joined, so go by its group's nodes.
    return bool(machine.node) or not _joins_here(state, machine.group)


def machines_without_nodes_here(state: State) -> dict[str, list[Machine]]:
    """The machines that may have joined a cluster, in groups with no node ever seen in this one.

    Groups that a provider says are of one cluster are judged together, so that an empty group is
    not grown when its siblings' nodes are elsewhere.
    """
    siblings = defaultdict[tuple[str, str], list[str]](list)
    for name, group in state.groups.items():
        siblings[group.cluster, "" if group.cluster else name].append(name)
    found: dict[str, list[Machine]] = {}
    for names in siblings.values():
        if not any(_joins_here(state, name) for name in names):
            machines = (machine for name in names for machine in state.machines_in[name].values())
            if strangers := list(filter(_may_have_joined, machines)):
                found |= dict.fromkeys(names, strangers)
    return found


def are_overdue(state: State, strangers: list[Machine], clock: Clock) -> bool:
    """A group's first machine runs before its node is seen, so it gets the provision time."""
    if not (strangers and state.view.is_fresh(clock.now)):
        return False
    first = min(strangers, key=lambda machine: state.machine_seen_at[machine.name])
    allowed = group_setting(state, first.group, "max_node_provision_time")
    return clock.reached(state.machine_seen_at[first.name] + allowed)


def groups_elsewhere(state: State) -> dict[str, list[Machine]]:
    """The groups that are set aside, each with the machines that may serve another cluster."""
    found = machines_without_nodes_here(state) if state.view.has("nodes") else {}
    return {name: strangers for name, strangers in found.items() if name not in state.intents}


def _joins_here(state: State, group: str) -> bool:
    # A learned template proves that the group had nodes here, even once they are gone.
    return state.verdicts.of(group).learned is not None or any(
        name in state.lost_nodes or node_of(state, machine)
        for name, machine in state.machines_in[group].items()
    )


def _may_have_joined(machine: Machine) -> bool:
    if machine.phase is MachinePhase.GOING:
        return False
    return bool(machine.node) or machine.phase is MachinePhase.RUNNING
