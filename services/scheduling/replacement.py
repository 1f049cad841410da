"""Which machines are to be replaced. The decider and the roller must agree on that."""

from events.groups import Machine
from events.rolls import RollCause
from events.state import State


def is_due(state: State, machine: Machine) -> bool:
    intent = state.intents.get(machine.group)
    if machine.outdated or intent is None or intent.roll is None:
        return machine.outdated
    start = intent.roll.start
    if start.cause is RollCause.REQUEST:
        return state.machine_seen_at[machine.name] <= intent.roll.started_at
    node = state.node_of(machine)
    return bool(start.created_before and node and state.born_at(node) <= start.created_before)
