"""Keeps someone else's roller, which cuts a group by count, from taking a busy machine."""

from events.groups import Group, MachinePhase
from events.state import State
from services.actuator.sizing.accounting import keep_arrivals
from services.providers.protocol import Aim, Provider
from services.runtime.leading import Term
from services.scheduling import must_move


class Steering:
    def __init__(self, term: Term, provider: Provider, group: str) -> None:
        self._term, self._provider, self._group = term, provider, group
        self._done: tuple[Group, Aim] | None = None
        """The last that left the provider nothing to do."""

    async def steer(self) -> bool:
        """Whether the provider had something to do, and so should be asked again."""
        state = self._term.state
        group, intent = state.groups.get(self._group), state.intents.get(self._group)
        if not (group and intent and is_steered(group)):
            return False
        if intent.unsettled or state.orders.is_hands_off(group):
            return False
        if group.protected and group.count == intent.count:
            # A cut that protection holds off would take a busy machine as soon as that is lifted.
            await keep_arrivals(self._term, self._group, len(group.protected))
        aim = Aim(intent.count, _busy_machines(state, self._group))
        if (group, aim) != self._done and await self._provider.steer(group, aim):
            return True
        self._done = (group, aim)
        return False


def is_steered(group: Group) -> bool:
    return group.foreign_roller is not None or group.protected is not None


def _busy_machines(state: State, group: str) -> frozenset[str]:
    return frozenset(
        machine.name
        for machine in state.machines_in[group].values()
        if machine.phase is MachinePhase.RUNNING
        and (node := state.node_of(machine))
        and any(must_move(state.shape_of(pod)) for pod in state.pods_on[node.name].values())
    )
