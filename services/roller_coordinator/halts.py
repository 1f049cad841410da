"""A roll whose new nodes do not become ready halts, keeps the old nodes, and removes the failed."""

from collections.abc import Iterator

from events.entries import Event
from events.groups import MachinePhase
from events.intents import ClaimEnded
from events.reasons import Failure, LaunchFailed, TimedOut
from events.rolls import Roll
from services.cluster.timers import group_setting
from services.disruption.objections import machine_objection
from services.disruption.rules import Method
from services.policies.replacement import RollPolicy
from services.roller_coordinator.context import RollContext
from services.roller_coordinator.progress import RollMember, RollProgress


def failure_of(
    context: RollContext, roll: Roll, progress: RollProgress, policy: RollPolicy
) -> Failure | None:
    """Why the roll should halt."""
    record = context.state.verdicts.of(roll.start.group)
    back_off = record.back_off
    if back_off and back_off.at > roll.trying_since and isinstance(back_off.cause, Failure):
        return back_off.cause
    for member in _unusable_new_machines(context, roll, progress):
        if failure := failure_of_machine(context, member, policy):
            return failure
    asked_at = max(filter(None, (roll.trying_since, record.claimed_at, record.deleted_at)))
    is_awaited = progress.free_claims and progress.unfilled
    is_late = is_awaited and context.clock.reached(asked_at + policy.ready_timeout)
    return TimedOut() if is_late else None


def clean_up(
    context: RollContext, roll: Roll, progress: RollProgress, policy: RollPolicy
) -> Iterator[Event]:
    """Spend the halted roll's claims on its failed machines, and give back the rest."""
    claims = list(progress.free_claims)
    for member in _unusable_new_machines(context, roll, progress):
        if not claims:
            return
        # A machine that may yet become ready, or cannot go just now, keeps its claim.
        claim, failure = claims.pop(), failure_of_machine(context, member, policy)
        if failure is None:
            continue
        is_kept = machine_objection(context.cluster, member.machine, Method.ROLL)
        if not (is_kept or context.may_remove(member)):
            continue
        if is_kept or (member.node and context.drains.add(member.machine, Method.ROLL)):
            yield ClaimEnded(roll.start.group, claim)
        else:
            yield context.removal(member, claim, failure)
    yield from release_claims(roll.start.group, claims, progress.unfilled)


def release_claims(group: str, claims: list[str], unfilled: int) -> Iterator[ClaimEnded]:
    """Ends claims of one machine each. The first `unfilled` never became machines."""
    return (ClaimEnded(group, claim, int(index < unfilled)) for index, claim in enumerate(claims))


def _unusable_new_machines(
    context: RollContext, roll: Roll, progress: RollProgress
) -> list[RollMember]:
    """A cordoned node is left out, since a cordon is someone's choice and no failure."""
    return [
        member
        for member in progress.new
        if not member.is_usable
        and not (member.node and member.node.cordoned)
        and context.state.machine_seen_at[member.machine.name] > roll.started_at
    ]


def failure_of_machine(
    context: RollContext, member: RollMember, policy: RollPolicy
) -> Failure | None:
    machine, node, state = member.machine, member.node, context.state
    if node is None and (lost_at := state.node_lost_at.get(machine.name)):
        # The deleted node's pods may still run, and its kubelet may register again.
        return TimedOut() if context.clock.reached(lost_at + policy.ready_timeout) else None
    if machine.phase is MachinePhase.FAILED:
        return LaunchFailed(machine.failure or "the machine failed")
    since = state.machine_seen_at[machine.name]
    if node and (life := state.node_lives[node.name]).was_ready and not node.ready:
        since = life.readiness_since
    is_late = _has_timed_out(context, member) or context.clock.reached(since + policy.ready_timeout)
    return TimedOut() if is_late else None


def _has_timed_out(context: RollContext, member: RollMember) -> bool:
    """The decider's verdict counts only past the deadline: a failed launch may be retried."""
    machine, state = member.machine, context.state
    setting = "max_node_startup_time" if member.node else "max_node_provision_time"
    deadline = state.machine_seen_at[machine.name] + group_setting(state, machine.group, setting)
    return machine.name in state.verdicts.failed and context.clock.reached(deadline)
