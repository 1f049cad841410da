"""The last day on the view Now: its machines and its cost over time, and its latest changes."""

from bisect import bisect_right
from datetime import datetime
from itertools import pairwise

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from services.history.cost.report import GROUP, cost_report
from services.web.views.cost import step_for
from services.web.views.feed import Item, step_item
from services.web.views.parts import unix
from services.web.window import Window
from store import heads
from store.heads import LogPosition
from store.history import steps
from store.history.costs.amounts import HOUR
from store.log import Log
from store.tables import history, machine_lives

MOST_CHANGES = 5
UNSEEN_SHARE = 1 / 300
"""Of a range: less than a pixel of its sparkline."""


class Recent(msgspec.Struct):
    """The two series have a value for each step of the range."""

    machines: list[int]
    hourly_costs: list[float]
    changes: list[Item]
    largest_at: float | None
    """The last time at which there were the most machines, if there were any."""


class Trends:
    """Keeps the last series, which take long to make and show little of their last minutes."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._last: tuple[Window, LogPosition, Recent] | None = None

    async def recent(self, window: Window) -> Recent:
        last, slack = self._last, (window.end - window.start) * UNSEEN_SHARE
        if not (
            last
            and all(abs(new - old) <= slack for new, old in zip(window, last[0], strict=True))
            and await self._log.holds(last[1], None)
        ):
            head = await self._log.read(heads.read)
            last = self._last = window, head, await _series(self._log, window)
        return replace(last[2], changes=await self._log.read(_changes, window))


async def _series(log: Log, window: Window) -> Recent:
    report = await cost_report(log, GROUP, *window, step_for(window))
    hourly = [
        sum(row.costs[step] for row in report.rows) / ((end - start) / HOUR)
        for step, (start, end) in enumerate(pairwise(report.times))
        if end > start
    ]
    machines = await log.read(_machines_at, report.times[1:], window)
    most, at = max(zip(machines, report.times[1:], strict=True))
    return Recent(machines, hourly, [], unix(at) if most else None)


def _machines_at(
    connection: sa.Connection, cluster: str, times: list[datetime], window: Window
) -> list[int]:
    """Counts back from the living, so it reads only the machines that came or went since."""
    life = machine_lives.c
    ours, is_living = life.cluster == cluster, life.gone_at.is_(None)
    living = connection.scalar(sa.select(sa.func.count()).where(ours, is_living)) or 0
    ended = sa.select(life.seen_at, life.gone_at).where(ours, life.gone_at > window.start)
    new = sa.select(life.seen_at, life.gone_at).where(ours, is_living, life.seen_at > window.start)
    lives = connection.execute(ended.union_all(new)).all()
    came, went = sorted(at for at, _ in lives), sorted(at for _, at in lives if at)

    def after(moments: list[datetime], at: datetime) -> int:
        return len(moments) - bisect_right(moments, at)

    return [living - after(came, at) + after(went, at) for at in times]


def _changes(connection: sa.Connection, cluster: str, window: Window) -> list[Item]:
    where = history.c.cluster == cluster, history.c.at.between(*window)
    return [step_item(each) for each in reversed(steps.latest(connection, MOST_CHANGES, *where))]
