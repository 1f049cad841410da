"""Which nodes a move may remove now, and which groups it may grow."""

from collections.abc import Iterable
from datetime import timedelta
from itertools import takewhile

from events.intents import ClaimKind
from events.moves import Move
from services.cluster.groups import GroupState, MachineWithNode
from services.cluster.state import ClusterState
from services.decider.moves.cooldowns import cooldowns_after
from services.decider.scale_down.candidates import Candidate
from services.disruption.objections import group_objection, machine_objection
from services.disruption.rules import Method
from services.policies.replacement import MOVES, ROLLS, MovePolicy


def policy_of(cluster: ClusterState, group: GroupState) -> MovePolicy:
    return MOVES.or_default(group.spec, cluster.state.policies)


def is_undisturbed(cluster: ClusterState, group: GroupState) -> bool:
    """Whether nothing else is at work on the group, so that a move's new nodes could be removed."""
    intent = group.intent
    is_claimed = any(claim.kind is not ClaimKind.MOVE for claim in intent.claims.values())
    is_held = group_objection(cluster, group.spec, Method.CONSOLIDATION)
    return not (intent.roll or is_claimed or is_held)


def may_move_from(cluster: ClusterState, group: GroupState) -> bool:
    """Whether a move may take nodes from the group now."""
    is_on = policy_of(cluster, group).is_on and not group.settings.shadow
    return is_on and is_undisturbed(cluster, group) and _is_in_window(cluster, group)


def as_candidate(group: GroupState, member: MachineWithNode) -> Candidate:
    """A candidate for a move or a repair, in which utilization plays no part."""
    return Candidate(group, *member, is_ready=True, utilization=0, is_busy=False)


def move_candidates(cluster: ClusterState) -> dict[str, Candidate]:
    """The nodes that a move may remove. The delay after a scale-up goes by each node's own age."""
    state, found = cluster.state, {}
    for group in cluster.groups:
        if not may_move_from(cluster, group) or group.claimed_machines:
            continue
        cooldown = policy_of(cluster, group).move_cooldown
        waits = cooldowns_after(state.verdicts.moves.past, group.name, cooldown)
        running = [wait for wait in waits if cluster.clock.within(wait.length, wait.since)]
        for member in group.ready:
            name, first_seen_at = member.node.name, state.machine_seen_at[member.machine.name]
            if not (
                machine_objection(cluster, member.machine, Method.CONSOLIDATION)
                or cluster.clock.within(group.settings.scale_down_delay_after_add, first_seen_at)
                or any(wait.covers(name, first_seen_at) for wait in running)
            ):
                found[name] = as_candidate(group, member)
    return found


def recent_moves(cluster: ClusterState, cooldown: timedelta) -> list[Move]:
    latest_first = reversed(cluster.state.verdicts.moves.past)
    return list(takewhile(lambda move: cluster.clock.within(cooldown, move.ended_at), latest_first))


def would_undo(recent: Iterable[Move], shrinking: set[str], growing: str) -> bool:
    return any(
        move.requested and growing in move.plan.nodes.values() and shrinking & move.plan.buys.keys()
        for move in recent
    )


def _is_in_window(cluster: ClusterState, group: GroupState) -> bool:
    try:
        windows = ROLLS.of(group.spec, cluster.state.policies).maintenance_windows
    except ValueError:
        return False  # A window that cannot be read is not open.
    return not windows or any(window.is_open(cluster.clock) for window in windows)
