"""Reads what a report of costs needs."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from math import isclose
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from store import tables
from store.history.costs.amounts import (
    AMOUNTS,
    BY_NAMESPACE,
    DAY,
    HOUR,
    IDLE,
    PODS,
    Amount,
    Period,
    Price,
    PriceChange,
    RowKey,
    floor_to,
)
from store.tables import cost_accounts as accounts
from store.tables import machine_lives, of_cluster


class BilledMachine(NamedTuple):
    """The columns of `machine_lives` that a bill needs."""

    group: str
    seen_at: datetime
    gone_at: datetime | None
    accrued: float
    priced_at: datetime
    price: float | None
    estimated: int | None


_total = tables.cost_totals.c
_TOTALS = (
    sa.select(_total.name, *(sa.func.sum(_total[name]) for name in AMOUNTS))
    .where(of_cluster(tables.cost_totals), _total.dimension == sa.bindparam("dimension"))
    .where(_total.started_at >= sa.bindparam("start"), _total.started_at < sa.bindparam("end"))
    .group_by(_total.name)
)
_life = machine_lives.c


def sums(
    connection: sa.Connection, cluster: str, column: str, label: str, hours: Period
) -> list[tuple[RowKey, Amount]]:
    """Of some whole hours, by a column of the accounts or by one label. A key may come twice."""
    days = Period(floor_to(hours.start + DAY - HOUR, DAY), floor_to(hours.end, DAY))
    parts = [(tables.cost_days, part) for part in hours.within([days])]
    parts += [(tables.cost_hours, part) for part in hours.without([days])]
    found: list[tuple[RowKey, Amount]] = []
    for table, (start, end) in parts:
        if table is tables.cost_days and (label or column == BY_NAMESPACE):
            found += _sums_of_totals(connection, cluster, label, Period(start, end))
            continue
        query = _sums(table, column, label, connection.dialect.name)
        rows = connection.execute(query, {"of": cluster, "start": start, "end": end})
        found += [((kind, name), Amount(*amounts)) for kind, name, *amounts in rows]
    return found


def _sums_of_totals(
    connection: sa.Connection, cluster: str, label: str, days: Period
) -> list[tuple[RowKey, Amount]]:
    def by(dimension: str) -> dict[str, Amount]:
        asked = {"of": cluster, "dimension": dimension, **days._asdict()}
        return {name: Amount(*parts) for name, *parts in connection.execute(_TOTALS, asked)}

    namespaces = by(BY_NAMESPACE)
    named = by(f"label:{label}") if label else namespaces
    found: list[tuple[RowKey, Amount]] = [((PODS, name), each) for name, each in named.items()]
    found += (((IDLE, None), each) for each in by(IDLE).values())
    whole, labelled = _sum_of(namespaces.values()), _sum_of(named.values())
    # What has no such label is the rest, unless that is only the error of the two sums.
    rest = (
        0 if isclose(a, b, rel_tol=1e-9) else a - b for a, b in zip(whole, labelled, strict=True)
    )
    return [*found, ((PODS, None), Amount(*rest))]


def _sum_of(amounts: Iterable[Amount]) -> tuple[float, ...]:
    total = Amount()
    for amount in amounts:
        total.add(amount)
    return msgspec.structs.astuple(total)


def _sums(table: sa.Table, column: str, label: str, dialect: str) -> sa.Executable:
    value: sa.ColumnElement[Any] = accounts.c[column]
    if label and dialect == "postgresql":
        value = value.op("->>", return_type=sa.Text)(sa.cast(sa.literal(label, sa.Text), sa.Text))
    elif label:
        value = sa.func.json_extract(value, f'$."{label}"')
    totals = (sa.func.sum(table.c[name]) for name in AMOUNTS)
    return (
        sa.select(accounts.c.kind, value.label("name"), *totals)
        .join_from(
            table,
            accounts,
            (accounts.c.cluster == table.c.cluster) & (accounts.c.account == table.c.account),
        )
        .where(of_cluster(table), table.c.started_at >= sa.bindparam("start"))
        .where(table.c.started_at < sa.bindparam("end"))
        .group_by(accounts.c.kind, sa.literal_column("name"))
    )


def gaps(connection: sa.Connection, cluster: str) -> list[Period]:
    gap = tables.cost_gaps.c
    query = sa.select(gap.started_at, gap.ended_at).where(gap.cluster == cluster)
    return [Period(*row) for row in connection.execute(query)]


def price_changes(connection: sa.Connection, cluster: str) -> list[PriceChange]:
    change = tables.price_changes.c
    query = sa.select(*change["group_name", "at", "price", "estimated"])
    rows = connection.execute(query.where(change.cluster == cluster))
    return [PriceChange(group, at, Price(*price)) for group, at, *price in rows]


def lives(connection: sa.Connection, cluster: str, period: Period) -> list[BilledMachine]:
    columns = _life[("group_name", *BilledMachine._fields[1:])]
    begun = sa.select(*columns).where(_life.cluster == cluster, _life.seen_at < period.end)
    query = begun.where(_life.gone_at.is_(None)).union_all(
        begun.where(_life.gone_at > period.start)
    )
    return [BilledMachine(*row) for row in connection.execute(query)]


def first_time(connection: sa.Connection, cluster: str) -> datetime | None:
    """When the history of machines and their costs begins."""
    hour = tables.cost_hours.c
    seen_at: datetime | None = connection.execute(
        sa.select(sa.func.min(_life.seen_at)).where(_life.cluster == cluster)
    ).scalar()
    return (
        seen_at
        or connection.execute(
            sa.select(sa.func.min(hour.started_at)).where(hour.cluster == cluster)
        ).scalar()
    )


def label_keys(connection: sa.Connection, cluster: str) -> list[str]:
    day = tables.cost_days.c
    latest = sa.select(day.account).where(day.cluster == cluster).order_by(day.started_at.desc())
    query = sa.select(accounts.c.labels).where(
        accounts.c.cluster == cluster, accounts.c.account.in_(latest.limit(10_000))
    )
    keys = Counter(
        key for (text,) in connection.execute(query) for key in msgspec.json.decode(text)
    )
    return sorted(keys, key=lambda key: (-keys[key], key))
