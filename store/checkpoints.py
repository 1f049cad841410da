"""Folded states, which bound start-up time and let the events before them be pruned."""

import zlib
from datetime import datetime

import msgspec
import sqlalchemy as sa

from events.cluster import Node
from events.entries import UnreadableEvent, encode
from events.state import DeletedNode, State
from store.tables import checkpoints, events, of_cluster

PRUNE_STEP = 500

_LATEST = (
    sa.select(checkpoints.c.position, checkpoints.c.state)
    .where(of_cluster(checkpoints))
    .order_by(checkpoints.c.position.desc())
    .limit(1)
)
_LATEST_AGE = _LATEST.with_only_columns(checkpoints.c.position, checkpoints.c.at)
_POSITION = sa.bindparam("of_position", type_=sa.BigInteger)
_NEAREST = _LATEST.where(checkpoints.c.position <= _POSITION)
_INSERT = sa.insert(checkpoints)
_DELETE = sa.delete(checkpoints).where(of_cluster(checkpoints), checkpoints.c.position == _POSITION)
_DELETE_OLDER = sa.delete(checkpoints).where(
    of_cluster(checkpoints), checkpoints.c.position < _POSITION
)
_BASE = sa.select(sa.func.max(checkpoints.c.position).label("base")).where(
    of_cluster(checkpoints), checkpoints.c.at < sa.bindparam("before")
)
_FIRST_EVENT = sa.select(sa.func.min(events.c.position).label("first")).where(of_cluster(events))
_PRUNE = sa.delete(events).where(of_cluster(events), events.c.position <= _POSITION)


def pack(state: State) -> bytes:
    return zlib.compress(encode(state), level=1)


def unpack(position: int, packed: bytes) -> State:
    try:
        encoded = zlib.decompress(packed)
        return upgraded(msgspec.json.decode(encoded, type=State), encoded)
    except (msgspec.DecodeError, zlib.error) as error:
        raise UnreadableEvent(
            f"The checkpoint at position {position} cannot be read: {error}. If a newer Tidemark "
            "wrote it, upgrade this one; otherwise delete that row of the table checkpoints."
        ) from None


class _Format1(msgspec.Struct):
    """The fields of a state that only 0.1.0 wrote."""

    stray_lost_at: dict[str, datetime] = {}


def upgraded(state: State, encoded: bytes) -> State:
    """Adds what an earlier release kept in fields that `State` no longer has."""
    if b'"stray_lost_at"' in encoded:
        moments = msgspec.json.decode(encoded, type=_Format1).stray_lost_at.values()
        # Which node it was is not known, and one with no provider ID could be any machine's.
        state.unowned_deletions += [DeletedNode(Node("", at), at) for at in sorted(set(moments))]
        for name, at in state.node_lost_at.items():
            node = state.machines[name].node if name in state.machines else ""
            labels = {"kubernetes.io/hostname": node}
            state.lost_nodes.setdefault(name, Node(node, at, labels=labels))
    return state


def latest(connection: sa.Connection, cluster: str) -> sa.Row[int, bytes] | None:
    return connection.execute(_LATEST, {"of": cluster}).first()


def nearest(connection: sa.Connection, cluster: str, position: int) -> sa.Row[int, bytes] | None:
    """The latest checkpoint at or before a position."""
    return connection.execute(_NEAREST, {"of": cluster, "of_position": position}).first()


def latest_age(connection: sa.Connection, cluster: str) -> tuple[int, datetime | None]:
    row = connection.execute(_LATEST_AGE, {"of": cluster}).first()
    return (row.position, row.at) if row else (0, None)


def save(
    connection: sa.Connection, cluster: str, position: int, at: datetime, packed: bytes
) -> None:
    connection.execute(_DELETE, {"of": cluster, "of_position": position})
    row = {"cluster": cluster, "position": position, "at": at, "state": packed}
    connection.execute(_INSERT, row)


def prune(connection: sa.Connection, cluster: str, before: datetime) -> int:
    """Delete a few of the events that a checkpoint older than `before` covers, oldest first."""
    base = connection.execute(_BASE, {"of": cluster, "before": before}).scalar()
    if base is None:
        return 0
    connection.execute(_DELETE_OLDER, {"of": cluster, "of_position": base})
    first = connection.execute(_FIRST_EVENT, {"of": cluster}).scalar() or 0
    last = min(base, first + PRUNE_STEP - 1)
    return connection.execute(_PRUNE, {"of": cluster, "of_position": last}).rowcount
