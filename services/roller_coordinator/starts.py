"""When a roll starts by itself."""

from datetime import timedelta

from events.groups import MachinePhase
from events.rolls import RollCause, RollStarted
from events.state import State
from services.cluster.ownership import nodes_of
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.disruption.objections import group_objection
from services.disruption.rules import Method
from services.policies.rolls import RollPolicy

WAIT_AFTER_ABORT = timedelta(days=1)
"""How long after an aborted roll the age of nodes starts no other."""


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
