"""Which nodes a move may take away now, and which groups it may buy from."""

from collections.abc import Iterable
from datetime import timedelta
from itertools import takewhile

from events.cluster import protection_of
from events.groups import VetoKind
from events.intents import ClaimKind
from events.moves import Move
from services.cluster.groups import Fleet, Member
from services.cluster.rollers import is_contested
from services.cluster.state import Census
from services.decider.moves.cooldowns import waits_after
from services.decider.scale_down.candidates import Candidate
from services.decider.scale_down.requests import is_backed_off, is_resting
from services.policies.moves import MOVES, MovePolicy
from services.policies.rolls import ROLLS


def policy_of(census: Census, fleet: Fleet) -> MovePolicy:
    return MOVES.or_default(fleet.group, census.state.policies)


def is_calm(census: Census, fleet: Fleet) -> bool:
    """Nobody else is at work on the group, and what it is asked for could be given back."""
    intent = fleet.intent
    return not (
        intent.holds
        or intent.roll
        or any(claim.kind is not ClaimKind.MOVE for claim in intent.claims.values())
        or any(veto.kind is not VetoKind.SETTLING for veto in fleet.group.vetoes)
        or census.state.orders.pause_on(fleet.group)
        or is_contested(intent, census.clock)
    )


def may_give(census: Census, fleet: Fleet) -> bool:
    settings = fleet.settings
    if not policy_of(census, fleet).is_on or settings.shadow or not settings.scale_down_enabled:
        return False
    is_free = is_calm(census, fleet) and not is_resting(census, fleet)
    return census.is_healthy and is_free and _is_in_window(census, fleet)


def may_go(fleet: Fleet, member: Member) -> bool:
    node = member.node
    return not (node.cordoned or node.name in fleet.doomed or protection_of(node.annotations))


def as_candidate(fleet: Fleet, member: Member) -> Candidate:
    """Utilisation has no say in a move."""
    return Candidate(fleet, *member, is_ready=True, utilization=0, is_busy=False)


def sources(census: Census) -> dict[str, Candidate]:
    """The delay after a scale-up goes by a node's own age: a cluster always grows somewhere."""
    state, found = census.state, {}
    for fleet in census.fleets:
        if not may_give(census, fleet) or fleet.on_loan:
            continue
        cooldown = policy_of(census, fleet).move_cooldown
        waits = waits_after(state.verdicts.moves.past, fleet.name, cooldown)
        running = [wait for wait in waits if census.clock.within(wait.length, wait.since)]
        for member in fleet.ready:
            name, born_at = member.node.name, state.machine_seen_at[member.machine.name]
            if may_go(fleet, member) and not (
                census.clock.within(fleet.settings.scale_down_delay_after_add, born_at)
                or is_backed_off(census, member.machine, postponed_too=False)
                or any(wait.covers(name, born_at) for wait in running)
            ):
                found[name] = as_candidate(fleet, member)
    return found


def recent_moves(census: Census, cooldown: timedelta) -> list[Move]:
    latest_first = reversed(census.state.verdicts.moves.past)
    return list(takewhile(lambda move: census.clock.within(cooldown, move.ended_at), latest_first))


def would_undo(recent: Iterable[Move], giving: set[str], buying: str) -> bool:
    return any(
        move.requested and buying in move.plan.nodes.values() and giving & move.plan.buys.keys()
        for move in recent
    )


def _is_in_window(census: Census, fleet: Fleet) -> bool:
    try:
        windows = ROLLS.of(fleet.group, census.state.policies).maintenance_windows
    except ValueError:
        return False  # A window that cannot be read is not open.
    return not windows or any(window.is_open(census.clock) for window in windows)
