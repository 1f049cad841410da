"""What Tidemark must know when its log is down, rewound or gone. It is kept in a ConfigMap."""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from events.base import Value
from events.entries import Event
from events.intents import LogRewound
from events.orders import MinimumOrdered, OutageEnded, Pause, PauseLifted, PauseOrdered
from events.policies import Policies, PoliciesChanged
from events.records import Likeness
from events.rolls import AbortedRoll
from events.settings import Settings, SettingsChanged
from events.state import State
from events.verdicts import GroupPriced, LikenessLearned
from services.runtime.rewinds import is_told_of_rewind, stops_to_keep


class Memory(Value, frozen=True):
    position: int = 0
    token: str = ""
    """With `position`, an entry that the log must still hold. If not, it has been rewound."""
    at: datetime | None = None
    settings: Settings | None = None
    policies: Policies = Policies()
    pauses: dict[str, Pause] = {}
    minimums: dict[str, MinimumOrdered] = {}
    likenesses: dict[str, Likeness] = {}
    """A group at zero may have no other description."""
    prices: dict[str, float] = {}
    outage: OutageEnded | None = None
    """While SQL is down: what is to be logged when it returns."""
    stopped_rolls: dict[str, AbortedRoll] = {}
    rewound_at: datetime | None = None

    def updated(self, state: State) -> "Memory":
        records = state.verdicts.groups.items()
        # The decider logs its settings before any intent. Until then, the state's are defaults.
        has_settings = state.intents or state.settings != Settings()
        return Memory(
            state.position,
            state.token,
            state.at,
            state.settings if has_settings else self.settings,
            state.policies,
            dict(state.orders.pauses),
            dict(state.orders.minimums),
            {group: record.likeness for group, record in records if record.likeness},
            {group: record.price for group, record in records if record.price is not None},
            self.outage,
            state.stopped_rolls(),
            state.rewound_at,
        )

    def for_outage(self, state: State) -> "Memory":
        """With what the log took since, unless that is a restored one which awaits its repairs."""
        if state.position <= self.position or is_told_of_rewind(state, self):
            return self
        # The mark stays, in case no process saw a restore.
        return replace(self.updated(state), position=self.position, token=self.token, at=self.at)

    def as_new_log(self, fallback: Settings) -> Iterator[Event]:
        yield SettingsChanged(self.settings or fallback)
        yield PoliciesChanged(self.policies)
        yield from (PauseOrdered(group, pause) for group, pause in self.pauses.items())
        yield from self.minimums.values()
        yield from (LikenessLearned(*each) for each in self.likenesses.items())
        yield from (GroupPriced(*each) for each in self.prices.items())

    def repairs(self, state: State) -> Iterator[Event]:
        """For a log that was rewound: void its intents, and put back the orders that it lost."""
        stopped = stops_to_keep(state, self, self.stopped_rolls)
        # The follower that told of it may have been behind.
        is_told_whole = _revisions(stopped) == _revisions(state.stopped_rolls())
        if not (is_told_of_rewind(state, self) and is_told_whole):
            yield LogRewound(self.position, stopped)
        orders = state.orders
        for group, pause in self.pauses.items():
            standing = orders.pauses.get(group)
            if standing != pause and not (standing and self._predates(standing.since)):
                yield PauseOrdered(group, pause)
        for group, pause in orders.pauses.items():
            if group not in self.pauses and not self._predates(pause.since):
                yield PauseLifted(group)
        for group, order in self.minimums.items():
            known = orders.minimums.get(group)
            if known != order and not (known and self._predates(known.since)):
                yield order

    def _predates(self, moment: datetime | None) -> bool:
        return bool(self.at and moment and self.at < moment)


def _revisions(stopped: dict[str, AbortedRoll]) -> dict[str, str]:
    return {group: roll.revision for group, roll in stopped.items()}
