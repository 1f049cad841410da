"""Which nodes a move may remove now, and which groups it may grow."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from itertools import takewhile

from events.intents import ClaimKind
from events.moves import Move, MovePlan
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


def has_spare_machines(group: GroupState) -> bool:
    """Whether the group has machines beyond its floor that no move has asked for."""
    claims = group.intent.claims.values()
    return group.claimed_machines > sum(each.size for each in claims if each.kind is ClaimKind.MOVE)


def added_by(cluster: ClusterState, move: Move) -> list[str]:
    """The ready nodes that may be the move's new ones."""
    growing = (group for group in cluster.groups if group.name in move.plan.buys)
    return [node for group in growing for node in cluster.ready_since(group, move.started_at)]


def remaining(cluster: ClusterState, nodes: Mapping[str, str]) -> list[Candidate]:
    """Those of a plan's nodes whose removal has yet to be requested, in order."""
    found = {
        member.node.name: as_candidate(group, member)
        for group in cluster.groups
        if group.name in nodes.values()
        for member in (*group.ready, *group.unready)
        if member.node.name in nodes
    }
    return [found[node] for node in nodes if node in found]


def as_candidate(group: GroupState, member: MachineWithNode) -> Candidate:
    """A candidate for a move or a repair, in which utilization plays no part."""
    return Candidate(group, *member, is_ready=True, utilization=0, is_busy=False)


def move_candidates(cluster: ClusterState) -> dict[str, Candidate]:
    """The nodes that a move may remove. The delay after a scale-up goes by each node's own age."""
    state, found = cluster.state, {}
    moves = state.verdicts.moves
    taken = {*moves.moving(), *(n for m in moves.running.values() for n in added_by(cluster, m))}
    for group in cluster.groups:
        if not may_move_from(cluster, group) or has_spare_machines(group):
            continue
        cooldown = policy_of(cluster, group).move_cooldown
        waits = cooldowns_after(moves.past, group.name, cooldown)
        running = [wait for wait in waits if cluster.clock.within(wait.length, wait.since)]
        for member in group.ready:
            name, first_seen_at = member.node.name, state.machine_seen_at[member.machine.name]
            if not (
                name in taken
                or machine_objection(cluster, member.machine, Method.CONSOLIDATION)
                or cluster.clock.within(group.settings.scale_down_delay_after_add, first_seen_at)
                or any(wait.covers(name, first_seen_at) for wait in running)
            ):
                found[name] = as_candidate(group, member)
    return found


def recent_plans(cluster: ClusterState, cooldown: timedelta) -> list[MovePlan]:
    """The plans of the running moves, and of those that have lately drained a node."""
    moves, clock = cluster.state.verdicts.moves, cluster.clock
    ended = takewhile(lambda move: clock.within(cooldown, move.ended_at), reversed(moves.past))
    return [move.plan for move in (*moves.running.values(), *(m for m in ended if m.requested))]


def would_undo(recent: Iterable[MovePlan], shrinking: set[str], growing: str) -> bool:
    return any(growing in plan.nodes.values() and shrinking & plan.buys.keys() for plan in recent)


def _is_in_window(cluster: ClusterState, group: GroupState) -> bool:
    try:
        windows = ROLLS.of(group.spec, cluster.state.policies).maintenance_windows
    except ValueError:
        return False  # A window that cannot be read is not open.
    return not windows or any(window.is_open(cluster.clock) for window in windows)
