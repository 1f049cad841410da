"""What Tidemark must know when its log is down, rewound or gone.

It is kept in a ConfigMap. On SQLite, orders are also copied to a file beside the database, since
they may be given while Tidemark is stopped.
"""

from collections.abc import Iterator
from datetime import datetime

import msgspec
from msgspec.structs import replace

from events.entries import Event
from events.orders import OutageEnded, PauseOrdered
from events.policies import Policies, PoliciesChanged
from events.records import NodeTemplate
from events.settings import Settings, SettingsChanged
from events.state import State
from events.verdicts import GroupPriced, TemplateLearned
from services.runtime.rewinds import KnownOrders, is_told_of_rewind, orders_in, repairs


class OutageMemory(KnownOrders, frozen=True):
    """The orders, settings and node templates that Tidemark needs in order to grow without SQL."""

    position: int = 0
    token: str = ""
    """With `position`, names an entry that the log must still hold, unless it was rewound."""
    at: datetime | None = None
    settings: Settings | None = None
    policies: Policies = Policies()
    templates: dict[str, NodeTemplate] = msgspec.field(default={}, name="likenesses")
    """By group. A group with no nodes may have no other description."""
    prices: dict[str, float] = {}
    outage: OutageEnded | None = None
    """While SQL is down: what is to be logged when it returns."""
    rewound_at: datetime | None = None

    def updated(self, state: State) -> "OutageMemory":
        records = state.verdicts.groups.items()
        # The decider logs its settings before any intent. Until then, the state's are defaults.
        has_settings = state.intents or state.settings != Settings()
        return replace(
            self.merged(orders_in(state)),
            position=state.position,
            token=state.token,
            at=state.at,
            settings=state.settings if has_settings else self.settings,
            policies=state.policies,
            templates={group: record.learned for group, record in records if record.learned},
            prices={group: record.price for group, record in records if record.price is not None},
            rewound_at=state.rewound_at,
        )

    def for_outage(self, state: State) -> "OutageMemory":
        """This memory with what was logged since, unless the log is restored and unrepaired."""
        if state.position <= self.position or is_told_of_rewind(state, self):
            return self
        # The old position stays, so that a restore which no process saw is still noticed.
        return replace(self.updated(state), position=self.position, token=self.token, at=self.at)

    def as_new_log(self, fallback: Settings) -> Iterator[Event]:
        yield SettingsChanged(self.settings or fallback)
        yield PoliciesChanged(self.policies)
        yield from (PauseOrdered(group, pause) for group, pause in self.pauses.items())
        yield from self.minimums.values()
        yield from (TemplateLearned(*each) for each in self.templates.items())
        yield from (GroupPriced(*each) for each in self.prices.items())

    def repairs(self, state: State, *, is_rewound: bool = True) -> Iterator[Event]:
        """Put back the orders that the log has lost, and void its intents if it was rewound."""
        voids_intents = is_rewound and not is_told_of_rewind(state, self)
        return repairs(state, self, self.position, voids_intents=voids_intents)
