"""A cluster's head row. Locking it puts the cluster's appends and lease changes in one order."""

from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from store.tables import events, heads, of_cluster

_READ = sa.select(heads).where(of_cluster(heads))
_LOCK = _READ.with_for_update()
_UPDATE = sa.update(heads).where(of_cluster(heads))
_SUCCESSOR = sa.select(events.c.previous).where(
    of_cluster(events), events.c.position == sa.bindparam("position")
)
_NEXT_KEPT = (
    sa.select(events.c.position, events.c.previous, events.c.at)
    .where(of_cluster(events), events.c.position > sa.bindparam("position"))
    .order_by(events.c.position)
    .limit(1)
)


class LogPosition(NamedTuple):
    """A position in the log, with the token that tells this history from a restored one."""

    position: int
    token: str


def clusters(connection: sa.Connection) -> list[str]:
    return list(connection.scalars(sa.select(heads.c.cluster).order_by(heads.c.cluster)))


def row(connection: sa.Connection, cluster: str) -> sa.Row[Any] | None:
    return connection.execute(_READ, {"of": cluster}).first()


def read(connection: sa.Connection, cluster: str) -> LogPosition:
    head = row(connection, cluster)
    return LogPosition(head.position, head.token) if head else LogPosition(0, "")


def lock(connection: sa.Connection, cluster: str, new_log_id: str) -> sa.Row[Any]:
    # A sequence would hand out positions that commit out of order, and a follower would skip one.
    if head := connection.execute(_LOCK, {"of": cluster}).first():
        return head
    dialect = postgresql if connection.dialect.name == "postgresql" else sqlite
    empty = {"position": 0, "token": "", "disrupted_position": 0, "pods_wait": False}
    connection.execute(
        dialect.insert(heads).on_conflict_do_nothing(),
        {"cluster": cluster, "log_id": new_log_id, **empty},
    )
    return connection.execute(_LOCK, {"of": cluster}).one()


def update(connection: sa.Connection, cluster: str, **values: object) -> None:
    connection.execute(_UPDATE, {"of": cluster, **values})


def leads_to(
    connection: sa.Connection, cluster: str, place: LogPosition, head: LogPosition
) -> bool:
    """Whether `place` is in the history that ends at `head`."""
    if place.position >= head.position:
        return place == head
    successor = connection.execute(_SUCCESSOR, {"of": cluster, "position": place.position + 1})
    return bool(successor.scalar() == place.token)


def passed(
    connection: sa.Connection, cluster: str, place: LogPosition, at: datetime | None
) -> bool:
    """Whether the log passed through `place`, logged `at` that time, even if that is pruned."""
    # The head comes first: an append may land between the two reads.
    head = read(connection, cluster)
    if place.position >= head.position:
        return place == head
    after = connection.execute(_NEXT_KEPT, {"of": cluster, "position": place.position}).first()
    if after and after.position == place.position + 1:
        return bool(after.previous == place.token)
    # The place is pruned. An entry with a later position but an older time shows another history.
    return after is None or at is None or after.at >= at
