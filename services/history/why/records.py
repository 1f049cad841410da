"""Looks up what a state no longer holds: in the history, and in the observations that remain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from events.base import Fact, kind_of
from events.entries import decode_event, encode
from services.common.errors import SetupError
from services.common.names import called
from store.log import Log
from store.tables import events, history, machine_lives, waits

CANDIDATES = 50
"""How many rows that mention a name are read, to find one that is really about that name."""


class Record(NamedTuple):
    """A logged event, with the group's desired count after it where the history has that."""

    position: int
    at: datetime
    author: str
    note: str
    event: Any
    desired: int | None = None


class MachineLife(NamedTuple):
    """A row of `machine_lives`. Its end can be later than the moment that is asked about."""

    machine: str
    group_name: str
    node: str | None
    found: bool
    seen_at: datetime
    gone_at: datetime | None
    removed_by: str | None


class PodWait(NamedTuple):
    """A row of `waits`: a time for which a pod was pending."""

    pod: str
    started_at: datetime
    ended_at: datetime | None
    node: str | None


@dataclass(frozen=True)
class Records:
    """Queries of the log and its history tables, up to one position."""

    log: Log
    position: int
    at: datetime | None = None
    """A second bound, for a moment whose position is no longer known."""

    async def latest(
        self,
        kinds: Sequence[type[Fact]],
        most: int,
        *,
        group: str | None = None,
        naming: str | None = None,
        holding: str | None = None,
        table: sa.Table = history,
    ) -> list[Record]:
        """Latest first. With `naming`, only events in which some text ends with that.

        With `holding`, only those in which some text has that anywhere.
        """
        row = table.c
        query = sa.select(row.position, row.at, row.author, row.note, row.event).where(
            *self._bounds(table), row.kind.in_([kind_of(kind) for kind in kinds])
        )
        query = query.add_columns(row.desired if table is history else sa.null())
        if group is not None:
            query = query.where(row.group_name == group)
        if naming is not None or holding is not None:
            text = encode(holding).decode()[1:-1] if holding else encode(naming).decode()[1:]
            query = query.where(sa.cast(row.event, sa.Text).contains(text, autoescape=True))
        rows = await self._read(query.order_by(row.position.desc()).limit(most))
        return [
            Record(position, at, author, note, decode_event(event, position, True), desired)
            for position, at, author, note, event, desired in rows
        ]

    async def last(
        self,
        kinds: Sequence[type[Fact]],
        naming: str,
        is_it: Callable[[Any], object] = lambda event: True,
        *,
        observed: bool = False,
    ) -> Record | None:
        table = events if observed else history
        found = await self.latest(kinds, CANDIDATES, naming=naming, table=table)
        return next((record for record in found if is_it(record.event)), None)

    async def last_observed(
        self, kind: type[Fact], holding: str, is_it: Callable[[Any], object]
    ) -> Record | None:
        """Reads on past any number of events that only resemble the one that is sought."""
        records = self
        while found := await records.latest([kind], CANDIDATES, holding=holding, table=events):
            if record := next((each for each in found if is_it(each.event)), None):
                return record
            records = replace(self, position=found[-1].position - 1)
        return None

    async def life(self, name: str) -> MachineLife | None:
        """The latest machine that had this name, or a node of this name."""
        row = machine_lives.c
        is_it = sa.or_(row.node == name, _is_called(row.machine, name))
        query = sa.select(*(row[field] for field in MachineLife._fields)).where(is_it)
        query = query.where(*self._bounds(machine_lives, "seen_at")).order_by(row.position.desc())
        return next((MachineLife(*each) for each in await self._read(query.limit(1))), None)

    async def machines_before(self, life: MachineLife) -> int:
        """How many machines its group had when this one came."""
        row = machine_lives.c
        query = sa.select(sa.func.count()).where(
            row.cluster == self.log.cluster,
            row.group_name == life.group_name,
            sa.or_(row.gone_at.is_(None), row.gone_at > life.seen_at),
            sa.or_(
                row.seen_at < life.seen_at,
                sa.and_(row.seen_at == life.seen_at, row.machine < life.machine),
            ),
        )
        return int((await self._read(query))[0][0])

    async def wait(self, name: str) -> PodWait | None:
        """The pod's latest wait."""
        row = waits.c
        query = sa.select(*(row[field] for field in PodWait._fields)).where(
            _is_called(row.pod, name)
        )
        query = query.where(*self._bounds(waits, "started_at")).order_by(row.position.desc())
        return next((PodWait(*each) for each in await self._read(query.limit(1))), None)

    async def find_group(self, name: str) -> str | None:
        """Looks among all groups that the log has ever had."""
        query = sa.select(history.c.group_name).where(history.c.cluster == self.log.cluster)
        return the_one(name, [row.group_name for row in await self._read(query.distinct())])

    def _bounds(self, table: sa.Table, time: str = "at") -> list[sa.ColumnElement[bool]]:
        bounds = [table.c.cluster == self.log.cluster, table.c.position <= self.position]
        return [*bounds, table.c[time] <= self.at] if self.at else bounds

    async def _read(self, query: sa.Select[*tuple[Any, ...]]) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        return await self.log.database.read(lambda connection: connection.execute(query).all())


def _is_called(column: sa.ColumnElement[str], name: str) -> sa.ColumnElement[bool]:
    return sa.or_(column == name, column.endswith(f"/{name}", autoescape=True))


def the_one(name: str, known: Sequence[str]) -> str | None:
    """Finds a name whole, or by its last part if only one name ends so."""
    found = sorted(called(name, known))
    if len(found) > 1:
        raise SetupError(f"{name!r} could be {' or '.join(found[:5])}. Write the whole name.")
    return found[0] if found else None
