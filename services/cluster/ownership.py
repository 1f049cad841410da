"""Matches machines with their nodes. Where either lacks a provider ID, the match is a guess."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from events.cluster import Node
from events.groups import Machine, are_different_instances, short_id
from events.pod_roles import must_move
from events.state import State
from services.cluster.timers import group_setting
from services.common.clock import Clock
from services.scheduling.matching import ZONE

CLOCK_SKEW = timedelta(minutes=5)
"""A machine and its node can be stamped by the API servers of two clusters."""


def node_of(state: State, machine: Machine) -> Node | None:
    if machine.node or not machine.provider_id:
        node = state.nodes.get(machine.node)
        return None if node and are_different_instances(machine, node) else node
    # Providers spell one id in several ways, but short forms can collide.
    alike = list(state.nodes_by_id[short_id(machine.provider_id)].values())
    found = [node for node in alike if node.provider_id == machine.provider_id] or [
        # Some providers name machines by their IDs, and number them anew in each region.
        node
        for node in alike
        if node.provider_id not in state.machines and not _name_different_zones(machine, node)
    ]
    return found[0] if len(found) == 1 else None


def _name_different_zones(machine: Machine, node: Node) -> bool:
    """Where a provider ID has a zone in it, the instance's name may be unique only in that zone."""
    ours, theirs = machine.zone, node.labels.get(ZONE, "")
    are_named = f"/{ours}/" in machine.provider_id and f"/{theirs}/" in node.provider_id
    return bool(ours and theirs) and ours != theirs and are_named


def belongs_to_namesake(state: State, machine: Machine, node: Node) -> bool:
    """Whether the node is known to be another machine's, whose provider ID only ends alike."""
    ours, theirs = (each.provider_id.lower().split("/") for each in (machine, node))
    # A spelling that only leaves a part out, such as the zone, may be of the same instance.
    is_elsewhere = len(ours) == len(theirs) and any(
        one and other and one != other for one, other in zip(ours, theirs, strict=True)
    )
    return is_elsewhere and any(
        other.provider_id == node.provider_id for other in state.machines.values()
    )


def nodes_of(state: State, machines: Iterable[Machine]) -> list[Node]:
    return [node for machine in machines if (node := node_of(state, machine))]


def owned_nodes(state: State) -> set[str]:
    return {node.name for node in nodes_of(state, state.machines.values())}


def needs_drain(state: State, node: str) -> bool:
    """Whether the node has a pod that must move. `node` is empty for a machine that has none."""
    pods = state.pods_on[node].values() if node else ()
    return any(must_move(state.shape_of(pod)) for pod in pods)


def could_be_of(machine: Machine, node: Node) -> bool:
    """When each was first seen rules nothing out: a machine may be listed long after its node."""
    if node.virtual:
        return False
    if not node.provider_id:
        return True
    if machine.provider_id or machine.node:
        return short_id(node.provider_id) == short_id(machine.provider_id)
    is_older = machine.created is not None and node.created < machine.created - CLOCK_SKEW
    return not node.matched and not is_older


def may_have_a_node(state: State, machine: Machine, clock: Clock) -> bool:
    """Whether a node that is in use could belong to this machine, which has no known node."""
    is_any_unread = any(name.startswith("nodes") for name in state.problems)
    # A deleted node's pods may still run, and its kubelet register again.
    wait = group_setting(state, machine.group, "max_node_provision_time")
    may_return = clock.within(wait, possible_node_deleted_at(state, machine))
    return is_any_unread or may_return or bool(possible_nodes(state, machine))


def possible_nodes(state: State, machine: Machine) -> set[str]:
    """The busy nodes that could belong to this machine, which has no known node."""
    if machine.node and state.pods_on[machine.node]:
        return {machine.node}
    busy = {
        name
        for name, node in state.nodes.items()
        if could_be_of(machine, node) and needs_drain(state, name)
    }
    return busy - owned_nodes(state) if busy else busy


def possible_node_deleted_at(state: State, machine: Machine) -> datetime | None:
    """When a node without a known machine, which could have been this one's, was last deleted."""
    seen_at = state.machine_seen_at.get(machine.name)
    since_then = (each for each in state.unowned_deletions if not seen_at or each.at >= seen_at)
    return max((each.at for each in since_then if could_be_of(machine, each.node)), default=None)
