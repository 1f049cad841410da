"""The roller's decision, group by group."""

from datetime import datetime

from events.entries import Decision, Event
from events.state import State
from services.cluster.state import ClusterState, ClusterStateCache
from services.common.clock import Clock
from services.roller_coordinator.context import RollContext
from services.roller_coordinator.holds import expire_claims, review_holds
from services.roller_coordinator.rolling import advance_roll

LOGIC = 7


class Roller:
    """Turns a state and a time into events. Its cache changes its speed, and never its answer."""

    def __init__(self) -> None:
        self._cache = ClusterStateCache()

    @staticmethod
    def is_quick(state: State) -> bool:
        """Only a roll that is under way has drains to simulate."""
        return not any(intent.roll for intent in state.intents.values())

    def decide(self, state: State, now: datetime) -> Decision:
        context = RollContext(ClusterState(state, Clock(now), self._cache))
        is_fresh = state.view.is_fresh(now)
        groups = [group for group in state.intents if group in state.groups]
        events: list[Event] = []
        for group in groups:
            events += review_holds(state, group, is_fresh=is_fresh)
            events += expire_claims(state, group, context.clock)
        # Holds are logged alone, so that no conflict over a roll's removal can delay them.
        # A shadow runs no rolls, since its surge would never come.
        if is_fresh and not (events or state.settings.shadow):
            events = [event for group in groups for event in advance_roll(context, group)]
        return Decision(tuple(events), context.clock.wake_at)
