"""Keeps the tables of costs up with the log. It runs beside the watcher, and never in an append.

The meter is stored with the rows that it wrote, in one transaction. So nothing is counted twice
or lost, whoever crashes or takes over, and a restored database brings back its own meter.
"""

import asyncio
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NoReturn

import structlog

from services.history.cost.readings import MeterReader
from store import checkpoints, heads
from store.errors import DatabaseDown
from store.history.costs import recording
from store.history.costs.amounts import HOUR, floor_to
from store.history.costs.recording import MeterReading, SavedMeter
from store.log import Log

PRICE_WAIT = timedelta(hours=1)
PODS_A_SECOND = 50
LONGEST_ROUND_S = 600
"""A reading visits every pod, so a large cluster's are further apart, up to this."""

logger = structlog.get_logger()


async def record_costs(log: Log, at_least: int = 0) -> int:
    """Meter the log up to its head, and return how many pods are running there.

    Past the position `at_least`, it stops for a while at a machine that has yet to be priced.
    """
    saved = await log.read(recording.saved_meter)
    head, now = await log.database.read(
        lambda sql: (heads.read(sql, log.cluster), log.database.now(sql))
    )
    if not (reader := await MeterReader.resume(log, saved)):
        return 0
    if saved and saved.position == head.position:
        return reader.meter.pods

    def may_wait(position: int, at: datetime) -> bool:
        return position > at_least and now - at < PRICE_WAIT

    async for reading in reader.readings(head.position, _next_hour, may_wait):
        before, saved = saved, reader.saved()
        if not await _record(log, reading, before, saved):
            break
    return reader.meter.pods


async def _record(
    log: Log, reading: MeterReading, before: SavedMeter | None, after: SavedMeter
) -> bool:
    return await log.database.write(
        lambda sql: recording.record(sql, log.cluster, reading, before, after)
    )


def _next_hour(at: datetime) -> datetime:
    return floor_to(at, HOUR) + HOUR


class CostRecorder:
    """Meters the log every so often, and before events are pruned."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._turn = asyncio.Lock()
        self._pods = 0

    async def run(self, shortest_round_s: float) -> NoReturn:
        while True:
            paced_s = min(self._pods / PODS_A_SECOND, LONGEST_ROUND_S)
            await asyncio.sleep(max(shortest_round_s, paced_s))
            with suppress(DatabaseDown):
                await self._record()

    async def before_pruning(self, before: datetime) -> None:
        """Raises `DatabaseDown`, so that nothing is pruned unmetered for that reason."""
        last = await self._log.read(checkpoints.prunable_to, before)
        if last and await self._log.read(recording.metered_position) < last:
            await self._record(at_least=last)

    async def _record(self, at_least: int = 0) -> None:
        try:
            async with self._turn:
                self._pods = await record_costs(self._log, at_least)
        except DatabaseDown:
            raise
        except Exception as error:
            # Whatever is wrong with the accounts, the watcher must go on.
            logger.warning("costs were not recorded", error=repr(error))
