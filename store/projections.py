"""The `intents` and `history` tables, written in the same transaction as the events."""

from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from events.base import GroupFact, kind_of
from events.conditions import objection
from events.entries import Entry, encode
from events.intents import LogRewound
from events.ledger import Intent, fold_intent
from events.state import State
from store.errors import Conflict
from store.tables import history, intents, of_cluster

_OF_GROUP = sa.and_(of_cluster(intents), intents.c.group_name == sa.bindparam("of_group"))
_READ = sa.select(intents.c.intent).where(_OF_GROUP)
_UPDATE = sa.update(intents).where(_OF_GROUP)
_DELETE = sa.delete(intents).where(_OF_GROUP)
_VOID = sa.delete(intents).where(of_cluster(intents))
_INSERT = sa.insert(intents)
_RECORD = sa.insert(history)

_decode = msgspec.json.Decoder(Intent).decode


def project(connection: sa.Connection, cluster: str, entries: Sequence[Entry]) -> None:
    rows = []
    for entry in entries:
        event = entry.event
        if isinstance(event, LogRewound):
            connection.execute(_VOID, {"of": cluster})
        elif isinstance(event, GroupFact):
            stored = connection.execute(_READ, {"of": cluster, "of_group": event.group}).scalar()
            before = _decode(stored) if stored else None
            if why := objection(before, event):
                raise Conflict(f"{kind_of(event)} is refused for {event.group}: {why}")
            after = fold_intent(before, event, entry.at)
            _store(connection, cluster, event.group, before, after)
            rows.append(_history_row(cluster, event.group, entry, after))
    if rows:
        connection.execute(_RECORD, rows)


def begin_from(connection: sa.Connection, cluster: str, state: State) -> None:
    """For a log that is loaded from a checkpoint on, without the events before it."""
    for group, intent in state.intents.items():
        _store(connection, cluster, group, None, intent)


def _store(
    connection: sa.Connection, cluster: str, group: str, before: Intent | None, after: Intent | None
) -> None:
    key = {"of": cluster, "of_group": group}
    if after is None:
        connection.execute(_DELETE, key)
        return
    row = {**_sizes(after), "intent": encode(after).decode()}
    if before:
        connection.execute(_UPDATE, key | row)
    else:
        connection.execute(_INSERT, {"cluster": cluster, "group_name": group, **row})


def _history_row(cluster: str, group: str, entry: Entry, after: Intent | None) -> dict[str, object]:
    return {
        "cluster": cluster,
        "position": entry.position,
        "at": entry.at,
        "group_name": group,
        "author": entry.author,
        "kind": kind_of(entry.event),
        "event": encode(entry.event).decode(),
        "note": entry.note,
        **_sizes(after),
    }


def _sizes(intent: Intent | None) -> dict[str, int | None]:
    return {size: getattr(intent, size, None) for size in ("floor", "claimed", "desired", "count")}
