"""The course of one group's roll, from its start to its end."""

from collections.abc import Iterator
from datetime import timedelta

from msgspec.structs import replace

from events.entries import Event
from events.groups import MachinePhase
from events.intents import ClaimKind
from events.reasons import NoRoom
from events.rolls import (
    Delay,
    Delayed,
    Roll,
    RollBlocker,
    RollCause,
    RollEnded,
    RollHalted,
    RollHindered,
    RollPhase,
    RollRetargeted,
    RollStarted,
)
from events.state import State
from services.cluster.ownership import nodes_of
from services.cluster.state import ClusterState
from services.cluster.timers import setting_of
from services.common.clock import Clock
from services.disruption.objections import Moment, group_objection
from services.disruption.rules import Method
from services.policies.replacement import ROLLS, RollPolicy
from services.roller_coordinator.context import RollContext
from services.roller_coordinator.daemons import PendingDaemons
from services.roller_coordinator.halts import clean_up, failure_of, release_claims
from services.roller_coordinator.progress import RollProgress, progress_of
from services.roller_coordinator.steps import SURGE_RETRY, RollStepPlanner


def advance_roll(context: RollContext, name: str) -> Iterator[Event]:
    state = context.state
    intent, group = state.intents[name], state.groups[name]
    try:
        policy = ROLLS.of(group, state.policies)
    except ValueError as error:
        why = Delayed(Delay.BAD_POLICY, str(error))
        yield from _stand_by(intent.roll, progress_of(state, name), name, why)
        return
    if intent.roll:
        yield from _continue(context, intent.roll, progress_of(state, name), policy)
    elif any(claim.kind is ClaimKind.ROLL for claim in intent.claims.values()):
        yield from _stand_by(None, progress_of(state, name), name, None)
    elif (stop := state.aborted_roll(name)) and stop.paused:
        roll_id = context.new_id("roll")
        yield replace(stop.paused, id=roll_id, revision=stop.revision, paused_at=stop.at)
    elif policy.roll or policy.max_node_age or policy.replace_for_daemon_sets:
        roll_id = context.new_id("roll")
        started = due_roll(state, name, policy, context.clock, roll_id) or _for_daemon_sets(
            context, name, policy, roll_id
        )
        if started and not objection_to_rolling(state, name, context.clock):
            yield started


def _continue(
    context: RollContext, roll: Roll, progress: RollProgress, policy: RollPolicy
) -> Iterator[Event]:
    name, roll_id = roll.start.group, roll.start.id
    group, windows = context.state.groups[name], policy.maintenance_windows
    objection = objection_to_rolling(context.state, name, context.clock)
    if _is_withdrawn(roll, policy) or not (progress.old or progress.is_removing):
        yield RollEnded(name, roll_id)
    elif end := _end_for_daemon_sets(context, roll, progress, policy):
        yield end
    elif group.template.revision != roll.revision:
        yield RollRetargeted(name, roll_id, group.template.revision)
    elif roll.phase is RollPhase.PAUSED:
        yield from _stand_by(roll, progress, name, None)
    elif objection:
        yield from _stand_by(roll, progress, name, Delayed(Delay.HELD, objection))
    elif group_objection(context.cluster, group, Method.ROLL, Moment.START):
        return
    elif roll.phase is RollPhase.HALTED:
        yield from clean_up(context, roll, progress, policy)
    elif failure := failure_of(context, roll, progress, policy):
        yield RollHalted(name, roll_id, failure)
    elif windows and not any(window.is_open(context.clock) for window in windows):
        yield from _stand_by(roll, progress, name, Delayed(Delay.OUTSIDE_WINDOW))
    elif _is_surge_futile(context, roll, progress, policy):
        yield from _stand_by(roll, progress, name, roll.hindrance)
    else:
        step = RollStepPlanner(context, roll, progress, policy).take()
        is_stuck = step.hindrance and not (step.events or _awaits_surge(roll, progress))
        if is_stuck and _have_more_nodes_aged(context, roll, progress, policy):
            yield RollEnded(name, roll_id)
            return
        yield from step.events
        yield from _report(roll, step.hindrance)


def _is_withdrawn(roll: Roll, policy: RollPolicy) -> bool:
    """Whether the group has since opted out of what started its roll."""
    if roll.start.cause is RollCause.TEMPLATE:
        return not policy.roll
    if roll.start.cause is RollCause.DAEMON_SET:
        return policy.replace_for_daemon_sets is None
    return roll.start.cause is RollCause.AGE and policy.max_node_age is None


def _for_daemon_sets(
    context: RollContext, name: str, policy: RollPolicy, roll_id: str
) -> RollStarted | None:
    state, wait = context.state, policy.replace_for_daemon_sets
    aborted = state.aborted_roll(name)
    if wait is None or (aborted and context.clock.within(WAIT_AFTER_ABORT, aborted.at)):
        return None
    staying = (member.machine for member in progress_of(state, name).new)
    crowded = PendingDaemons(context.cluster, wait).crowded(staying)
    revision = state.groups[name].template.revision
    started = RollStarted(name, roll_id, RollCause.DAEMON_SET, revision, machines=crowded)
    return started if crowded else None


def _end_for_daemon_sets(
    context: RollContext, roll: Roll, progress: RollProgress, policy: RollPolicy
) -> RollEnded | None:
    """Such a roll ends once no old node is crowded, and aborts if a fresh node does not help."""
    start, wait = roll.start, policy.replace_for_daemon_sets
    if start.cause is not RollCause.DAEMON_SET or wait is None or progress.is_removing:
        return None
    pending, seen_at = PendingDaemons(context.cluster, wait), context.state.machine_seen_at
    fresh = (each.node for each in progress.new if seen_at[each.machine.name] > roll.started_at)
    if any(node and pending.are_on(node) for node in fresh):
        return RollEnded(start.group, start.id, aborted=True)
    is_needed = pending.crowded(member.machine for member in progress.old)
    return None if is_needed else RollEnded(start.group, start.id)


def _is_surge_futile(
    context: RollContext, roll: Roll, progress: RollProgress, policy: RollPolicy
) -> bool:
    """Whether a pod has had no room for longer than any node that could take it needs to come."""
    state, blocker = context.state, roll.hindrance
    if not (isinstance(blocker, NoRoom) and roll.hindered_at and blocker.pod in state.pods):
        return False
    if _have_more_nodes_aged(context, roll, progress, policy):
        return False
    surge, _ = policy.surge_and_unavailable(progress.needed)
    patience = setting_of(state.groups[roll.start.group], state.settings, "max_node_provision_time")
    since = roll.hindered_at + patience
    return surge > 0 and context.clock.reached(since) and context.clock.within(SURGE_RETRY, since)


def _awaits_surge(roll: Roll, progress: RollProgress) -> bool:
    """Whether a surge node is booting or is still the canary. A new roll would only add another."""
    has_come = all(each.is_usable or (each.node and each.node.cordoned) for each in progress.new)
    return bool(progress.surge) and not (roll.proven and has_come)


def _have_more_nodes_aged(
    context: RollContext, roll: Roll, progress: RollProgress, policy: RollPolicy
) -> bool:
    """Whether more nodes have reached the maximum age meanwhile. The next roll takes them all."""
    if roll.start.cause is not RollCause.AGE or policy.max_node_age is None:
        return False
    births = [context.state.born_at(member.node) for member in progress.new if member.node]
    return bool(births) and context.clock.reached(min(births) + policy.max_node_age)


def _stand_by(
    roll: Roll | None, progress: RollProgress, name: str, why: RollBlocker | None
) -> Iterator[Event]:
    """A roll that may wait for long releases its surge meanwhile."""
    yield from release_claims(name, progress.free_claims, progress.unfilled)
    if roll:
        yield from _report(roll, why)


def _report(roll: Roll, hindrance: RollBlocker | None) -> Iterator[Event]:
    # A checkpoint of 0.1.0 does not say since when its roll is hindered.
    if hindrance != roll.hindrance or (hindrance and not roll.hindered_at):
        yield RollHindered(roll.start.group, roll.start.id, hindrance)


WAIT_AFTER_ABORT = timedelta(days=1)
"""How long after an aborted roll neither a node's age nor a DaemonSet starts another."""


def objection_to_rolling(state: State, name: str, clock: Clock) -> str | None:
    """Why Tidemark may not roll the group now, in words."""
    group = state.groups[name]
    if group.foreign_roller:
        return f"{group.foreign_roller.name} rolls it"
    if objection := group_objection(ClusterState(state, clock), group, Method.ROLL):
        return objection.detail or "it is held"
    return group.stalled or None


def due_roll(
    state: State, name: str, policy: RollPolicy, clock: Clock, roll_id: str
) -> RollStarted | None:
    """The roll that a new template, or the age of a node, starts by itself."""
    revision, aborted = state.groups[name].template.revision, state.aborted_roll(name)
    leaving = {each.request.machine for each in state.intents[name].removals.values()}
    alive = [
        each
        for each in state.machines_in[name].values()
        if each.phase is not MachinePhase.GOING and each.name not in leaving
    ]
    was_declined = aborted is not None and aborted.revision == revision
    if policy.roll and not was_declined and any(each.outdated for each in alive):
        return RollStarted(name, roll_id, RollCause.TEMPLATE, revision)
    if policy.max_node_age is None or (aborted and clock.within(WAIT_AFTER_ABORT, aborted.at)):
        return None
    births = (state.born_at(node) for node in nodes_of(state, alive))
    oldest = min(births, default=None)
    if oldest and clock.reached(oldest + policy.max_node_age):
        return RollStarted(name, roll_id, RollCause.AGE, revision, clock.now - policy.max_node_age)
    return None
