"""The nodes that exist, each with the decider's latest verdict on why it stays."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from events.groups import short_id
from events.observations import NodesChanged
from events.reasons import LocalVolume, UnremovableReason
from events.verdicts import NodesJudged
from events.wording import code_of
from store.history.causes import storable
from store.tables import node_standings as nodes
from store.tables import of_cluster

_NAMED = sa.and_(of_cluster(nodes), nodes.c.node == sa.bindparam("of_name"))
_UPDATE = sa.update(nodes).where(_NAMED)
_DELETE = sa.delete(nodes).where(_NAMED)
_UPSERTS = {
    dialect: insert.on_conflict_do_update(
        index_elements=["cluster", "node"],
        set_={
            "instance": insert.excluded.instance,
            "ready_at": sa.func.coalesce(nodes.c.ready_at, insert.excluded.ready_at),
        },
    )
    for dialect, insert in (
        ("postgresql", postgresql.insert(nodes)),
        ("sqlite", sqlite.insert(nodes)),
    )
}


def observe(connection: sa.Connection, cluster: str, event: NodesChanged, at: datetime) -> None:
    if event.gone:
        connection.execute(_DELETE, [{"of": cluster, "of_name": name} for name in event.gone])
    rows = [
        {
            "cluster": cluster,
            "node": node.name,
            "instance": storable(short_id(node.provider_id)),
            "ready_at": at if node.ready else None,
        }
        for node in event.seen
    ]
    if rows:
        connection.execute(_UPSERTS[connection.dialect.name], rows)


def judge(connection: sa.Connection, cluster: str, event: NodesJudged, at: datetime) -> None:
    verdicts = [(event.unneeded, None), *((kept.nodes, kept.reason) for kept in event.kept)]
    rows = [
        {"of": cluster, "of_name": name, "since": at, **_columns(reason)}
        for names, reason in verdicts
        for name in names
    ]
    if rows:
        connection.execute(_UPDATE, rows)


def _columns(reason: UnremovableReason | None) -> dict[str, str | None]:
    named = {name: storable(getattr(reason, name, "")) for name in ("pod", "budget", "detail")}
    if isinstance(reason, LocalVolume):
        named["detail"] = storable(reason.claim)
    return {"reason": code_of(reason) if reason else "unneeded", **named}
