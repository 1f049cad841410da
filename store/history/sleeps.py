"""Workloads' sleeps: a row for each, from its start to its end."""

from datetime import datetime

import msgspec
import sqlalchemy as sa

from events import workloads
from events.base import kind_of
from events.entries import Entry
from events.workloads import WorkloadSlept, WorkloadWoke
from store.history.causes import storable
from store.tables import of_cluster, sleeps

MOST_SLEEPS = 5000

_END = sa.update(sleeps).where(
    of_cluster(sleeps), sleeps.c.workload == sa.bindparam("of_name"), sleeps.c.woke_at.is_(None)
)
_INSERT = sa.insert(sleeps)


class Sleep(msgspec.Struct):
    """One row of the table `sleeps`."""

    position: int
    workload: str
    who: str
    replicas: int
    hourly_saving: float
    slept_at: datetime
    woke_at: datetime | None
    woke_to: int | None
    reason: str | None
    detail: str | None


_SLEEPS = sa.select(*(sleeps.c[name] for name in Sleep.__struct_fields__))


def begin(connection: sa.Connection, cluster: str, entry: Entry, event: WorkloadSlept) -> None:
    name = storable(event.workload)
    connection.execute(_END, {"of": cluster, "of_name": name, "woke_at": entry.at})
    row = {
        "cluster": cluster,
        "position": entry.position,
        "workload": name,
        "namespace": storable(event.workload.partition("/")[2].partition("/")[0]),
        "who": "hpa" if event.by_hpa else "tidemark",
        "replicas": event.replicas,
        "hourly_saving": event.hourly_saving,
        "slept_at": entry.at,
    }
    connection.execute(_INSERT, row)


def end(connection: sa.Connection, cluster: str, entry: Entry, event: WorkloadWoke) -> None:
    reason = event.reasons[0] if event.reasons else workloads.LostSight()
    ending = {"woke_at": entry.at, "woke_to": event.replicas, "reason": kind_of(reason)}
    key = {"of": cluster, "of_name": storable(event.workload)}
    connection.execute(_END, key | ending | {"detail": storable(_detail(reason))})


def _detail(reason: workloads.WakeReason) -> str:
    match reason:
        case workloads.MetricActive() | workloads.MetricLost():
            return reason.metric
        case workloads.ScaledUp():
            return reason.by
        case workloads.StoodAside(refusal=refusal) if refusal:
            return refusal.why.value
    return ""


def latest(connection: sa.Connection, most: int, *where: sa.ColumnElement[bool]) -> list[Sleep]:
    """The last `most` that meet the conditions, oldest first."""
    query = _SLEEPS.where(*where).order_by(sleeps.c.position.desc(), sleeps.c.workload).limit(most)
    return [Sleep(*row) for row in reversed(connection.execute(query).all())]


def between(
    connection: sa.Connection, cluster: str, start: datetime, until: datetime
) -> list[Sleep]:
    row = sleeps.c
    lasts = sa.or_(row.woke_at.is_(None), row.woke_at >= start)
    return latest(connection, MOST_SLEEPS, row.cluster == cluster, row.slept_at <= until, lasts)


def begins_at(connection: sa.Connection, cluster: str, position: int) -> bool:
    return bool(latest(connection, 1, sleeps.c.cluster == cluster, sleeps.c.position == position))
