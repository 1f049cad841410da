"""The cost of a period, divided by namespace, owner, label or group.

Whole days and hours come from the tables that the recorder wrote. The rest is metered from the log
here: a part of an hour at either end, and the time since the recorder last ran.
"""

from bisect import bisect_right
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise

import msgspec
import sqlalchemy as sa

from services.common.errors import SetupError
from services.history.cost.bills import PriceHistory
from services.history.cost.dimensions import Dimension
from services.history.cost.readings import MeterReader, prices_since
from store import checkpoints, past
from store.database import begin_snapshot
from store.history.costs import queries, recording
from store.history.costs.amounts import (
    DAY,
    DIGITS,
    HOUR,
    IDLE,
    NEVER,
    PODS,
    Amount,
    Period,
    PriceChange,
    RowKey,
    floor_to,
)
from store.history.costs.recording import MeterReading
from store.log import Log

USUAL_PERIOD = timedelta(days=30)
MOST_STEPS = 1000
ROUNDING = 1e-6
GROUP, UNLABELLED, UNATTRIBUTED = "group", "unlabelled", "unattributed"
_LAST_ROWS = (UNLABELLED, IDLE, UNATTRIBUTED)


class CostRow(msgspec.Struct, gc=False):
    """What one namespace, owner, label value or group cost, or what is left over."""

    name: str
    kind: str
    """`pods` or `group`. The rows `unlabelled`, `idle` and `unattributed` are named "(kind)"."""
    cost: float
    estimated_cost: float
    """The part of `cost` that is at estimated prices."""
    price_is_estimated: bool
    unpriced_hours: float
    """Its share of machines that have no price, in machine hours. They add nothing to `cost`."""
    costs: list[float]
    """`cost`, between each two neighbouring `times` of the report. So are the next two."""
    estimated_costs: list[float]
    unpriced: list[float]


class CostReport(msgspec.Struct):
    """The bill for a period, in rows that add up to it."""

    by: str
    start: datetime
    end: datetime
    times: list[datetime]
    cost: float
    price_is_estimated: bool
    unpriced_hours: float
    is_prorated: bool
    """A part of an hour whose events are pruned was divided as that whole hour was."""
    rows: list[CostRow]


async def cost_report(
    log: Log,
    by: str,
    start: datetime | None = None,
    end: datetime | None = None,
    step: timedelta | None = None,
) -> CostReport:
    """By default, of the last 30 days. The period is cut to the time that the history covers."""
    dimension, known = Dimension.parse(by), await past.extent(log)
    if known.first_at is None or known.head_at is None:
        raise SetupError("The log is empty, so nothing has a cost yet. Check --database.")
    if start and end and end < start:
        raise SetupError("--from is after --to. Swap them.")
    earliest = await log.read(queries.first_time)
    beginning = min(known.first_at, earliest or known.first_at)
    last = max(beginning, known.head_at)
    end = min(max(end or last, beginning), last)
    start = min(max(start or end - USUAL_PERIOD, beginning), end)
    tally = _Tally(log, dimension, _times(start, end, step), known, beginning)
    await tally.count()
    rows = sorted((_row(*each) for each in tally.rows.items()), key=_rank)
    rows = [row for row in rows if row.cost or row.unpriced_hours or row.kind == IDLE]
    return CostReport(
        *(by, start, end, tally.times),
        cost=round(sum(row.cost for row in rows), DIGITS),
        price_is_estimated=any(row.price_is_estimated for row in rows),
        unpriced_hours=round(sum(row.unpriced_hours for row in rows), DIGITS),
        is_prorated=tally.is_prorated,
        rows=rows,
    )


async def label_keys(log: Log) -> list[str]:
    """The keys of the labels that had a cost of late, the most common first."""
    return await log.read(queries.label_keys)


def _times(start: datetime, end: datetime, step: timedelta | None) -> list[datetime]:
    if step is None:
        return [start, end]
    if not timedelta(seconds=1) <= step <= 366 * DAY or (end - start) / step > MOST_STEPS:
        raise SetupError(
            f"A step must be between 1s and 366d, and a period may have {MOST_STEPS:,} of them. "
            "Choose a longer step, or a shorter period."
        )
    first = floor_to(start, step) + step
    return [start, *(first + step * n for n in range(-((first - end) // step))), end]


@dataclass
class _Tally:
    """Gathers a report's amounts from wherever each part of its period is."""

    log: Log
    dimension: Dimension
    times: list[datetime]
    known: past.Extent
    beginning: datetime
    is_prorated: bool = False
    rows: dict[RowKey, list[Amount]] = field(default_factory=dict)

    async def count(self) -> None:
        saved, gaps, changes, loose = await self.log.read(self._read_tables)
        assert self.known.first_at and self.known.head_at
        later = None
        if self.dimension.column == GROUP and saved and saved.position >= self.known.first:
            priced = {change.group for change in changes}
            later = await prices_since(self.log, saved, priced, self.known.head)
        if later is None:
            reader = await MeterReader.resume(self.log, saved)
            assert reader
            async for reading in self._readings(reader, self.times, self.known.head):
                gaps += reading.gaps
                changes += reading.price_changes
                if self.dimension.column != GROUP:
                    self._add_reading(reading)
        prices = PriceHistory([*changes, *(later or ())], gaps, self.known.head_at)
        if self.dimension.column == GROUP:
            bills = await self._bills(prices, self.times)
            self.rows = {(GROUP, group): amounts for group, amounts in bills.items()}
            return
        self._amounts((IDLE, None))
        for gap in Period(self.times[0], self.times[-1]).within(gaps):
            times = [gap.start, *(at for at in self.times if gap.start < at < gap.end), gap.end]
            for amounts in (await self._bills(prices, times)).values():
                for at, amount in zip(times, amounts, strict=False):
                    self._add((UNATTRIBUTED, None), at, amount)
        parts = [part for each in loose for part in each.without(gaps)]
        pruned = [Period(self.beginning, self.known.first_at)]
        for part in (part for each in parts for part in each.within(pruned)):
            await self._prorate(part, prices)
        for times in _runs([part for each in parts for part in each.without(pruned)]):
            await self._replay(times)
        self._add_the_rest(await self._bills(prices, self.times))

    def _add_the_rest(self, bills: dict[str, list[Amount]]) -> None:
        """A machine can be out of sight for a time, and then turn out to have run all along."""
        for step, at in enumerate(self.times[:-1]):
            rest = Amount()
            for amounts in bills.values():
                rest.add(amounts[step])
            error = ROUNDING * max(1, rest.cost)
            for amounts in self.rows.values():
                rest.add(amounts[step], -1)
            if rest.cost > error:
                estimated = min(rest.estimated, rest.cost) if rest.estimated > error else 0
                self._add((UNATTRIBUTED, None), at, Amount(rest.cost, estimated))

    def _read_tables(
        self, sql: sa.Connection, cluster: str
    ) -> tuple[recording.SavedMeter | None, list[Period], list[PriceChange], list[Period]]:
        """Adds the whole hours. Also returns the parts of hours that the meter has passed."""
        begin_snapshot(sql)
        saved, loose = recording.saved_meter(sql, cluster), list[Period]()
        for start, end in pairwise(self.times) if self.dimension.column != GROUP else ():
            if saved is None or start >= saved.at:
                break
            # An hour's row holds nothing from before the log's beginning, or past the meter.
            first = floor_to(start, HOUR) if start <= self.beginning else _ceiling(start, HOUR)
            last = _ceiling(saved.at, HOUR) if end >= saved.at else floor_to(end, HOUR)
            if first < last:
                for key, amount in queries.sums(sql, cluster, *self.dimension, Period(first, last)):
                    self._add(key, start, amount)
            for part in Period(start, min(end, saved.at)).without([Period(first, last)]):
                hour = min(floor_to(part.start, HOUR) + HOUR, part.end)
                halves = Period(part.start, hour), Period(hour, part.end)
                loose += (each for each in halves if each.hours)
        return saved, queries.gaps(sql, cluster), queries.price_changes(sql, cluster), loose

    async def _replay(self, times: list[datetime]) -> None:
        position = await past.position_at(self.log, times[0]) or 0
        checkpoint = await self.log.read(checkpoints.nearest_position, position)
        reader = await MeterReader.at_position(self.log, checkpoint)
        async for reading in self._readings(reader, times, self.known.head, stops=True):
            if times[0] <= reading.period.start < times[-1]:
                self._add_reading(reading)

    def _readings(
        self, reader: MeterReader, times: list[datetime], last: int, *, stops: bool = False
    ) -> AsyncIterator[MeterReading]:
        def next_cut(at: datetime) -> datetime | None:
            index = bisect_right(times, at)
            return times[index] if index < len(times) else None if stops else NEVER

        return reader.readings(last, next_cut)

    async def _prorate(self, part: Period, prices: PriceHistory) -> None:
        hour = floor_to(part.start, HOUR)
        sums = await self.log.read(queries.sums, *self.dimension, Period(hour, hour + HOUR))
        bill = sum(amounts[0].cost for amounts in (await self._bills(prices, part)).values())
        whole = sum(amount.cost for _, amount in sums)
        for key, amount in sums:
            self._add(key, part.start, amount, bill / whole if whole else part.hours)
        self.is_prorated |= bool(sums)

    async def _bills(
        self, prices: PriceHistory, times: Sequence[datetime]
    ) -> dict[str, list[Amount]]:
        return prices.bills(await self.log.read(queries.lives, Period(times[0], times[-1])), times)

    def _add_reading(self, reading: MeterReading) -> None:
        if self.times[0] <= reading.period.start < self.times[-1]:
            for account, amount in reading.amounts.items():
                key = account.kind, self.dimension.value_of(account)
                self._add(key, reading.period.start, amount)

    def _add(self, key: RowKey, at: datetime, amount: Amount, share: float = 1) -> None:
        step = min(bisect_right(self.times, at), len(self.times) - 1) - 1
        self._amounts(key)[step].add(amount, share)

    def _amounts(self, key: RowKey) -> list[Amount]:
        if key not in self.rows:
            self.rows[key] = [Amount() for _ in self.times[1:]]
        return self.rows[key]


def _ceiling(at: datetime, step: timedelta) -> datetime:
    return floor_to(at - timedelta.resolution, step) + step


def _runs(parts: list[Period]) -> list[list[datetime]]:
    """The edges of each run of parts that touch, since one replay serves a whole run."""
    runs: list[list[datetime]] = []
    for start, end in parts:
        if runs and runs[-1][-1] == start:
            runs[-1].append(end)
        else:
            runs.append([start, end])
    return runs


def _row(key: RowKey, amounts: list[Amount]) -> CostRow:
    """A month of Jobs is a hundred thousand rows, so this makes no more objects than it must."""
    kind, name = key
    if name is None:
        kind = UNLABELLED if kind == PODS else kind
        name = f"({kind})"
    steps = [_rounded(each.cost) for each in amounts]
    estimates = [_rounded(each.estimated) for each in amounts]
    hours = [_rounded(each.unpriced_hours) for each in amounts]
    cost, estimated, unpriced = _total(steps), _total(estimates), _total(hours)
    return CostRow(name, kind, cost, estimated, estimated > 0, unpriced, steps, estimates, hours)


def _total(steps: list[float]) -> float:
    return steps[0] if len(steps) == 1 else _rounded(sum(steps))


def _rounded(amount: float) -> float:
    return round(amount, DIGITS) if amount > 0 else 0.0


def _rank(row: CostRow) -> tuple[int, float, str]:
    return _LAST_ROWS.index(row.kind) if row.kind in _LAST_ROWS else -1, -row.cost, row.name
