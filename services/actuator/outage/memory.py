"""What Tidemark must know when its log is down, rewound or gone.

It is kept in a ConfigMap. On SQLite, orders are also copied to a file beside the database, since
they may be given while Tidemark is stopped.
"""

import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

import msgspec
import structlog
from msgspec.structs import replace

from events.entries import Event, encode
from events.evacuations import (
    AnnotatedEvacuation,
    EvacuationOrdered,
    EvacuationProgressed,
    EvacuationRecord,
    Evacuations,
    EvacuationsAnnotated,
    Source,
)
from events.orders import OutageBegan, OutageEnded, PauseOrdered
from events.settings import Policies, PoliciesChanged, Settings, SettingsChanged
from events.state import State
from events.templates import NodeTemplate
from events.verdicts import GroupPriced, TemplateLearned
from services.disruption.order_requests import target_of
from services.runtime.rewinds import (
    KnownOrders,
    is_rewind_logged,
    orders_in,
    recent_increases,
    repairs,
)
from store.urls import parse_database_url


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
    closures: tuple[EvacuationRecord, ...] = ()
    """The orders that close groups. An annotation's might be refused if it were judged anew."""
    annotated: tuple[AnnotatedEvacuation, ...] = ()
    outage: OutageEnded | None = None
    """While SQL is down: what is to be logged when it returns."""
    rewound_at: datetime | None = None
    asked: dict[str, int] = {}
    """By group, the count of a recent increase. A new log must not ask for those machines again."""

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
            closures=tuple(
                EvacuationRecord(each.order, closed=each.closed)
                for each in state.evacuations.standing.values()
                if not each.order.nodes
            ),
            annotated=state.evacuations.annotated,
            rewound_at=state.rewound_at,
            asked=recent_increases(state),
        )

    def for_outage(self, state: State) -> "OutageMemory":
        """This memory with what was logged since, unless the log is restored and unrepaired."""
        if state.position <= self.position or is_rewind_logged(state, self):
            return self
        # The old position stays, so that a restore which no process saw is still noticed.
        return replace(self.updated(state), position=self.position, token=self.token, at=self.at)

    def as_new_log(self, fallback: Settings) -> Iterator[Event]:
        yield OutageBegan(self.asked | (self.outage.grown if self.outage else {}))
        yield SettingsChanged(self.settings or fallback)
        yield PoliciesChanged(self.policies)
        yield from (PauseOrdered(group, pause) for group, pause in self.pauses.items())
        yield from self.minimums.values()
        yield from map(EvacuationOrdered, self.evacuations.values())
        yield from self._lost_closures(Evacuations())
        yield from (TemplateLearned(*each) for each in self.templates.items())
        yield from (GroupPriced(*each) for each in self.prices.items())

    def repairs(self, state: State, *, is_rewound: bool = True) -> Iterator[Event]:
        """Put back the orders that the log has lost, and void its intents if it was rewound."""
        voids_intents = is_rewound and not is_rewind_logged(state, self)
        yield from repairs(state, self, self.position, self.asked, voids_intents=voids_intents)
        if is_rewound:
            yield from self._lost_closures(state.evacuations)

    def _lost_closures(self, logged: Evacuations) -> Iterator[Event]:
        """The decider ends an annotation's order again, if the annotation has gone since."""
        if self.annotated and self.annotated != logged.annotated:
            yield EvacuationsAnnotated(self.annotated)
        targets = set(map(target_of, logged.orders()))
        for each in self.closures:
            order, known = each.order, logged.standing.get(each.order.id, each)
            if order.source is not Source.COMMAND and target_of(order) not in targets:
                yield EvacuationOrdered(order)
            if each.closed:
                yield EvacuationProgressed(order.id, known.left or 0, closed=each.closed)


logger = structlog.get_logger()


def order_file(database: str, cluster: str) -> Path | None:
    """The copy's path. It has a prefix, so that restoring `DATABASE*` does not overwrite it."""
    url = parse_database_url(database)
    path = Path(url.target)
    name = f"orders-{path.name}-{quote(cluster, safe='')[:100]}.json"
    return path.with_name(name) if url.is_sqlite else None


def read_orders(path: Path | None) -> KnownOrders:
    try:
        if path and path.exists():
            return msgspec.json.decode(path.read_bytes(), type=KnownOrders)
    except (OSError, msgspec.DecodeError) as error:
        logger.warning("ignoring the copy of the orders", file=str(path), error=str(error))
    return KnownOrders()


def add_orders(path: Path, orders: KnownOrders) -> None:
    """Raises `OSError`."""
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    with draft.open("wb") as file:
        file.write(encode(read_orders(path).merged(orders)))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
