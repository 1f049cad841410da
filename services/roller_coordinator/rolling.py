"""The course of one group's roll, from its start to its end."""

from collections.abc import Iterator

from events.entries import Event
from events.groups import VetoKind
from events.intents import ClaimKind
from events.rolls import (
    Delay,
    Delayed,
    Hindrance,
    Roll,
    RollCause,
    RollEnded,
    RollHalted,
    RollHindered,
    RollPhase,
    RollRetargeted,
)
from services.policies.rolls import ROLLS, RollPolicy
from services.roller_coordinator.halts import clear_up, failure_of, give_back
from services.roller_coordinator.lineup import Lineup, line_up
from services.roller_coordinator.shared import Shared
from services.roller_coordinator.starts import due_roll, objection_to_rolling
from services.roller_coordinator.steps import Step


def roll_on(shared: Shared, name: str) -> Iterator[Event]:
    state = shared.state
    intent, group = state.intents[name], state.groups[name]
    try:
        policy = ROLLS.of(group, state.policies)
    except ValueError as error:
        yield from _stand_by(
            intent.roll, line_up(state, name), name, Delayed(Delay.BAD_POLICY, str(error))
        )
        return
    if intent.roll:
        yield from _continue(shared, intent.roll, line_up(state, name), policy)
    elif any(claim.kind is ClaimKind.ROLL for claim in intent.claims.values()):
        yield from _stand_by(None, line_up(state, name), name, None)
    elif policy.roll or policy.max_node_age:
        started = due_roll(state, name, policy, shared.clock, shared.new_id("roll"))
        if started and not objection_to_rolling(state, name, shared.clock):
            yield started


def _continue(shared: Shared, roll: Roll, lineup: Lineup, policy: RollPolicy) -> Iterator[Event]:
    name, roll_id = roll.start.group, roll.start.id
    group = shared.state.groups[name]
    objection = objection_to_rolling(shared.state, name, shared.clock)
    is_settling = any(veto.kind is VetoKind.SETTLING for veto in group.vetoes)
    if _is_withdrawn(roll, policy) or not (lineup.old or lineup.is_removing):
        yield RollEnded(name, roll_id)
    elif group.template.revision != roll.revision:
        yield RollRetargeted(name, roll_id, group.template.revision)
    elif roll.phase is RollPhase.PAUSED:
        yield from _stand_by(roll, lineup, name, None)
    elif objection:
        yield from _stand_by(roll, lineup, name, Delayed(Delay.HELD, objection))
    elif is_settling:
        return
    elif roll.phase is RollPhase.HALTED:
        yield from clear_up(shared, roll, lineup, policy)
    elif failure := failure_of(shared, roll, lineup, policy):
        yield RollHalted(name, roll_id, failure)
    elif policy.maintenance_windows and not any(
        window.is_open(shared.clock) for window in policy.maintenance_windows
    ):
        yield from _stand_by(roll, lineup, name, Delayed(Delay.OUTSIDE_WINDOW))
    else:
        step = Step(shared, roll, lineup, policy).take()
        yield from step.events
        yield from _report(roll, step.hindrance)


def _is_withdrawn(roll: Roll, policy: RollPolicy) -> bool:
    """Whether the group has since opted out of what started its roll."""
    if roll.start.cause is RollCause.TEMPLATE:
        return not policy.roll
    return roll.start.cause is RollCause.AGE and policy.max_node_age is None


def _stand_by(
    roll: Roll | None, lineup: Lineup, name: str, why: Hindrance | None
) -> Iterator[Event]:
    """A roll that waits for who knows how long pays for no surge meanwhile."""
    yield from give_back(name, lineup.free_claims, lineup.unfilled)
    if roll:
        yield from _report(roll, why)


def _report(roll: Roll, hindrance: Hindrance | None) -> Iterator[Event]:
    if hindrance != roll.hindrance:
        yield RollHindered(roll.start.group, roll.start.id, hindrance)
