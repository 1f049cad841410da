"""Folded states, which bound start-up time and let the events before them be pruned."""

import zlib
from datetime import datetime

import msgspec
import sqlalchemy as sa

from events.entries import UnreadableEvent, encode
from events.state import State
from store.tables import checkpoints, events, of_cluster

PRUNE_STEP = 500

_LATEST = (
    sa.select(checkpoints.c.position, checkpoints.c.state)
    .where(of_cluster(checkpoints))
    .order_by(checkpoints.c.position.desc())
    .limit(1)
)
_LATEST_AGE = _LATEST.with_only_columns(checkpoints.c.position, checkpoints.c.at)


def pack(state: State) -> bytes:
    return zlib.compress(encode(state), level=1)


def unpack(position: int, packed: bytes) -> State:
    try:
        return msgspec.json.decode(zlib.decompress(packed), type=State)
    except (msgspec.DecodeError, zlib.error) as error:
        raise UnreadableEvent(
            f"The checkpoint at position {position} cannot be read: {error}. If a newer Tidemark "
            "wrote it, upgrade this one; otherwise delete that row of the table checkpoints."
        ) from None


def latest(connection: sa.Connection, cluster: str) -> sa.Row[int, bytes] | None:
    return connection.execute(_LATEST, {"of": cluster}).first()


def latest_age(connection: sa.Connection, cluster: str) -> tuple[int, datetime | None]:
    row = connection.execute(_LATEST_AGE, {"of": cluster}).first()
    return (row.position, row.at) if row else (0, None)


def save(
    connection: sa.Connection, cluster: str, position: int, at: datetime, packed: bytes
) -> None:
    key = sa.and_(checkpoints.c.cluster == cluster, checkpoints.c.position == position)
    connection.execute(sa.delete(checkpoints).where(key))
    row = {"cluster": cluster, "position": position, "at": at, "state": packed}
    connection.execute(sa.insert(checkpoints), row)


def prune(connection: sa.Connection, cluster: str, before: datetime) -> int:
    """Delete a few of the events that a checkpoint older than `before` covers, oldest first."""
    ours, old = checkpoints.c.cluster == cluster, checkpoints.c.at < before
    base = connection.scalar(sa.select(sa.func.max(checkpoints.c.position)).where(ours, old))
    if base is None:
        return 0
    connection.execute(sa.delete(checkpoints).where(ours, checkpoints.c.position < base))
    logged = events.c.cluster == cluster
    first = connection.scalar(sa.select(sa.func.min(events.c.position)).where(logged)) or 0
    covered = events.c.position <= min(base, first + PRUNE_STEP - 1)
    return connection.execute(sa.delete(events).where(logged, covered)).rowcount
