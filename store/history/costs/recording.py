"""Stores a meter's readings, with the meter itself."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from events.entries import decode_event
from events.verdicts import GroupPriced
from store import heads, tables
from store.history.costs.amounts import (
    AMOUNTS,
    BY_NAMESPACE,
    DAY,
    HOUR,
    IDLE,
    PODS,
    Account,
    Amount,
    Period,
    Price,
    PriceChange,
    floor_to,
)
from store.tables import among_names, machine_lives, names, of_cluster
from store.tables import cost_accounts as accounts
from store.tables import cost_meters as meters


class MeterReading(NamedTuple):
    """What a meter found since it was last read."""

    period: Period
    amounts: dict[Account, Amount]
    price_changes: list[PriceChange]
    gaps: list[Period]


class SavedMeter(NamedTuple):
    """A row of `cost_meters`."""

    position: int
    token: str
    at: datetime
    heard_at: datetime
    state: bytes


_METER = sa.select(*meters.c[SavedMeter._fields]).where(of_cluster(meters))
_POSITION = _METER.with_only_columns(meters.c.position)
_ADVANCE = sa.update(meters).where(
    of_cluster(meters),
    meters.c.token == sa.bindparam("of_token"),
    meters.c.at == sa.bindparam("of_at"),
)
_life, _logged = machine_lives.c, tables.events.c
_PRICED_LATER = sa.select(_life.machine, _life.group_name, _life.price).where(
    of_cluster(machine_lives),
    among_names(_life.machine),
    _life.position <= sa.bindparam("of_position"),
)
_NEXT_PRICE = (
    sa.select(_logged.position, _logged.event)
    .where(of_cluster(tables.events), _logged.position > sa.bindparam("after"))
    .where(_logged.kind == "group_priced")
    .order_by(_logged.position)
    .limit(1)
)


def saved_meter(connection: sa.Connection, cluster: str) -> SavedMeter | None:
    row = connection.execute(_METER, {"of": cluster}).first()
    return SavedMeter(*row) if row else None


def metered_position(connection: sa.Connection, cluster: str) -> int:
    return connection.execute(_POSITION, {"of": cluster}).scalar() or 0


def record(
    connection: sa.Connection,
    cluster: str,
    reading: MeterReading,
    before: SavedMeter | None,
    after: SavedMeter,
) -> bool:
    """Adds a reading from within one hour, unless the meter or the log is no longer as it was."""
    place = heads.LogPosition(after.position, after.token)
    if not heads.leads_to(connection, cluster, place, heads.read(connection, cluster)):
        return False

    def put(table: sa.Table, rows: Sequence[dict[str, Any]]) -> None:
        if rows:
            statement = _upsert(table, connection.dialect.name)
            connection.execute(statement, [row | {"cluster": cluster} for row in rows])

    if before:
        was = {"of": cluster, "of_token": before.token, "of_at": before.at}
        advanced = connection.execute(_ADVANCE, was | after._asdict())
    else:
        first = _upsert(meters, connection.dialect.name)
        advanced = connection.execute(first, {"cluster": cluster, **after._asdict()})
    if advanced.rowcount != 1:
        return False
    charged = sorted((each.number, each, amount) for each, amount in reading.amounts.items())
    put(accounts, [{"account": number, **_columns(account)} for number, account, _ in charged])
    for table, step in ((tables.cost_hours, HOUR), (tables.cost_days, DAY)):
        at = {"started_at": floor_to(reading.period.start, step)}
        put(table, [at | {"account": n, **msgspec.structs.asdict(it)} for n, _, it in charged])
    day = floor_to(reading.period.start, DAY)
    put(
        tables.cost_totals,
        [
            {"dimension": dimension, "started_at": day, "name": name, **msgspec.structs.asdict(it)}
            for (dimension, name), it in sorted(_totals(reading.amounts).items())
        ],
    )
    prices = {(group, at): price for group, at, price in reading.price_changes}
    put(
        tables.price_changes,
        [
            {"group_name": group, "at": at, "price": amount, "estimated": is_estimated}
            for (group, at), (amount, is_estimated) in prices.items()
        ],
    )
    put(
        tables.cost_gaps,
        [{"started_at": at, "ended_at": end} for at, end in reading.gaps if at < end],
    )
    return True


def _totals(amounts: dict[Account, Amount]) -> dict[tuple[str, str], Amount]:
    totals = defaultdict[tuple[str, str], Amount](Amount)
    for account, amount in amounts.items():
        keys = [(BY_NAMESPACE, account.namespace) if account.kind == PODS else (IDLE, "")]
        labels = msgspec.json.decode(account.labels, type=dict[str, str])
        keys += ((f"label:{key}", value) for key, value in labels.items())
        for dimension, name in keys:
            totals[dimension.replace("\0", ""), name.replace("\0", "")].add(amount)
    return totals


def _columns(account: Account) -> dict[str, str | None]:
    return {name: value.replace("\0", "") or None for name, value in account._asdict().items()}


@cache
def _upsert(table: sa.Table, dialect: str) -> sa.Executable:
    insert = postgresql.insert(table) if dialect == "postgresql" else sqlite.insert(table)
    key = [column.name for column in table.primary_key]
    if table in (tables.cost_hours, tables.cost_days, tables.cost_totals):
        values = {name: table.c[name] + insert.excluded[name] for name in AMOUNTS}
    elif table is tables.price_changes:
        values = {name: insert.excluded[name] for name in ("price", "estimated")}
    else:
        return insert.on_conflict_do_nothing()
    return insert.on_conflict_do_update(index_elements=key, set_=values)


def first_prices(
    connection: sa.Connection, cluster: str, position: int, machines: list[str]
) -> dict[str, Price]:
    """By machine: its group's first price after a position, if the machine lived to get it."""
    asked = {"of": cluster, "of_position": position, **names(machines)}
    lives = {
        row.machine: row
        for row in connection.execute(_PRICED_LATER.order_by(_life.position), asked)
    }
    groups = {name: row.group_name for name, row in lives.items() if row.price is not None}
    wanted, found = set(groups.values()), dict[str, Price]()
    while wanted - found.keys():
        if not (row := connection.execute(_NEXT_PRICE, {"of": cluster, "after": position}).first()):
            break
        position, event = row.position, decode_event(row.event, row.position, skippable=False)
        assert isinstance(event, GroupPriced)
        found.setdefault(event.group, Price(event.price, event.is_estimated))
    return {name: found[group] for name, group in groups.items() if group in found}
