"""A roll whose new nodes do not become ready stops, keeps the old ones, and removes the failed."""

from collections.abc import Iterator

from events.entries import Event
from events.groups import MachinePhase
from events.intents import ClaimEnded
from events.reasons import Failure, LaunchFailed, TimedOut
from events.rolls import Roll
from services.policies.rolls import RollPolicy
from services.roller_coordinator.lineup import Lineup, Member
from services.roller_coordinator.shared import Shared


def failure_of(shared: Shared, roll: Roll, lineup: Lineup, policy: RollPolicy) -> Failure | None:
    state, group = shared.state, roll.start.group
    back_off = state.verdicts.of(group).back_off
    if back_off and back_off.at > roll.trying_since and isinstance(back_off.cause, Failure):
        return back_off.cause
    for member in _newcomers(shared, roll, lineup):
        if failure := failure_of_machine(shared, member, policy):
            return failure
    record = state.verdicts.of(group)
    asked_at = max(filter(None, (roll.trying_since, record.claimed_at, record.deleted_at)))
    is_awaited = lineup.free_claims and lineup.unfilled
    return (
        TimedOut() if is_awaited and shared.clock.reached(asked_at + policy.ready_timeout) else None
    )


def clear_up(shared: Shared, roll: Roll, lineup: Lineup, policy: RollPolicy) -> Iterator[Event]:
    """Spend the halted roll's claims on its failed machines, and give back the rest."""
    claims = list(lineup.free_claims)
    for member in _newcomers(shared, roll, lineup):
        if not claims:
            return
        # A machine that may yet become ready, or cannot go just now, keeps its claim.
        claim, failure = claims.pop(), failure_of_machine(shared, member, policy)
        if failure is None or not shared.may_remove(member):
            continue
        if member.node and shared.drains.add(member.node.name, replacing=True):
            yield ClaimEnded(roll.start.group, claim)
        else:
            yield shared.removal(member, claim, failure)
    yield from give_back(roll.start.group, claims, lineup.unfilled)


def give_back(group: str, claims: list[str], unfilled: int) -> Iterator[ClaimEnded]:
    return (ClaimEnded(group, claim, int(index < unfilled)) for index, claim in enumerate(claims))


def _newcomers(shared: Shared, roll: Roll, lineup: Lineup) -> list[Member]:
    """Made during the roll, and not usable. A cordon is someone's choice, and no failure."""
    return [
        member
        for member in lineup.new
        if not member.is_usable
        and not (member.node and member.node.cordoned)
        and shared.state.machine_seen_at[member.machine.name] > roll.started_at
    ]


def failure_of_machine(shared: Shared, member: Member, policy: RollPolicy) -> Failure | None:
    machine, state = member.machine, shared.state
    if machine.phase is MachinePhase.FAILED:
        return LaunchFailed(machine.failure or "the machine failed")
    since = state.machine_seen_at[machine.name]
    if (
        member.node
        and (life := state.node_lives[member.node.name]).was_ready
        and not member.node.ready
    ):
        since = life.readiness_since
    is_late = machine.name in state.verdicts.failed or shared.clock.reached(
        since + policy.ready_timeout
    )
    return TimedOut() if is_late else None
