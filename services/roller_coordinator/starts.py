"""When a roll starts by itself."""

from datetime import timedelta

from events.groups import MachinePhase, VetoKind
from events.rolls import RollCause, RollStarted
from events.state import State
from services.cluster.rollers import is_contested, is_rolled_by_others
from services.common.clock import Clock
from services.policies.rolls import RollPolicy

RESPITE = timedelta(days=1)
"""After an abort, before age starts a roll again."""


def objection_to_rolling(state: State, name: str, clock: Clock) -> str | None:
    group, intent = state.groups[name], state.intents[name]
    if group.foreign_roller:
        return f"{group.foreign_roller.name} rolls it"
    if is_contested(intent, clock):
        return f"{intent.last_writer or 'another writer'} keeps undoing Tidemark's writes"
    vetoes = [veto.detail for veto in group.vetoes if veto.kind is not VetoKind.SETTLING]
    for detail in (*(hold.detail for hold in intent.holds.values()), *vetoes):
        return detail or "it is held"
    return (
        "someone else is rolling it" if is_rolled_by_others(state, name) else group.stalled or None
    )


def due_roll(
    state: State, name: str, policy: RollPolicy, clock: Clock, roll_id: str
) -> RollStarted | None:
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
    if policy.max_node_age is None or (aborted and clock.within(RESPITE, aborted.at)):
        return None
    births = (state.born_at(node) for node in map(state.node_of, alive) if node)
    oldest = min(births, default=None)
    if oldest and clock.reached(oldest + policy.max_node_age):
        return RollStarted(name, roll_id, RollCause.AGE, revision, clock.now - policy.max_node_age)
    return None
