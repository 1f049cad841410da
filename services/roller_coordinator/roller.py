"""The roller's decision, group by group."""

from datetime import datetime

from events.entries import Decision, Event
from events.state import State
from services.roller_coordinator.claims import expire_claims
from services.roller_coordinator.holds import review_holds
from services.scheduling import Clock

LOGIC = 1


class Roller:
    def decide(self, state: State, now: datetime) -> Decision:
        clock, is_fresh = Clock(now), state.view.is_fresh(now)
        events: list[Event] = []
        for group in state.intents:
            if group in state.groups:
                events += review_holds(state, group, is_fresh=is_fresh)
                events += expire_claims(state, group, clock)
        return Decision(tuple(events), clock.wake_at)
