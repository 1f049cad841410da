"""Reads the history tables for the timeline, its feed and the side panel."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from events.base import Fact, kind_of
from events.entries import decode_event
from events.intents import RemovalRequested
from services.history.why.records import Record
from services.web.window import Window
from store.tables import history, machine_lives

MOST_RECORDS = 2000
LOOK_BACK = 200_000
"""How many positions before its end a removal's request is searched for."""


def of(
    connection: sa.Connection,
    cluster: str,
    groups: Sequence[str],
    kinds: Sequence[type[Fact]],
    window: Window,
    most: int = MOST_RECORDS,
) -> list[Record]:
    """The last `most` events of these groups and kinds, oldest first."""
    row = history.c
    query = sa.select(row.position, row.at, row.author, row.note, row.event).where(
        row.cluster == cluster,
        row.group_name.in_(groups),
        row.at.between(*window),
        row.kind.in_([kind_of(kind) for kind in kinds]),
    )
    found = connection.execute(query.order_by(row.at.desc(), row.position.desc()).limit(most))
    return [
        Record(position, at, author, note, decode_event(event, position, True))
        for position, at, author, note, event in reversed(found.all())
    ]


def lives_in(
    connection: sa.Connection, cluster: str, window: Window, groups: Sequence[str]
) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    """The machines of these groups that had a node, and existed at some time in the range."""
    life = machine_lives.c
    query = sa.select(life.group_name, life.node, life.seen_at, life.gone_at).where(
        life.cluster == cluster,
        life.group_name.in_(groups),
        life.node.is_not(None),
        life.seen_at <= window.end,
        sa.or_(life.gone_at.is_(None), life.gone_at >= window.start),
    )
    return connection.execute(query).all()


def request_of(
    connection: sa.Connection, cluster: str, group: str, removal: str, before: int
) -> RemovalRequested | None:
    row = history.c
    query = sa.select(row.position, row.event).where(
        row.cluster == cluster,
        row.position.between(before - LOOK_BACK, before),
        row.group_name == group,
        row.kind == kind_of(RemovalRequested),
        sa.cast(row.event, sa.Text).contains(f'"{removal}"', autoescape=True),
    )
    found = connection.execute(query.order_by(row.position.desc()).limit(1)).first()
    event = found and decode_event(found.event, found.position, True)
    return event if isinstance(event, RemovalRequested) else None
