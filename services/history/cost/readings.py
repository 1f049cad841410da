"""Takes a meter through the log, and reads it at the moments that the caller picks."""

import asyncio
from collections.abc import AsyncIterator, Callable, Container, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from events.base import kind_of
from events.entries import decode_event
from events.groups import Machine
from events.observations import MachinesChanged, NodesChanged
from events.state import State
from events.verdicts import GroupPriced
from services.common.clock import EPOCH
from services.history.cost.meter import METERED_KINDS, Meter
from store import past, rows
from store.heads import LogPosition
from store.history.costs import recording
from store.history.costs.amounts import Period, Price, PriceChange
from store.history.costs.recording import MeterReading, SavedMeter
from store.log import Log

PAGE = 200
LONGEST_SILENCE = timedelta(days=31)
"""While Tidemark is down, pods count as they were last seen, but for no longer than this."""

NextCut = Callable[[datetime], datetime | None]
"""The first moment after the given one at which to read the meter, or None to stop."""
MayWait = Callable[[int, datetime], bool]


@dataclass
class MeterReader:
    """A meter, and its place in a log."""

    log: Log
    meter: Meter
    place: LogPosition
    heard_at: datetime
    """The time of the entry at `place`. The meter may have gone past it."""
    gaps: list[Period] = field(default_factory=list)
    """The times that the meter has missed since its last reading."""

    @classmethod
    async def resume(cls, log: Log, saved: SavedMeter | None) -> "MeterReader | None":
        """Goes on from a saved meter, or from as near to it as the log allows. None if empty."""
        known = await past.extent(log)
        if known.first_at is None:
            return None
        if saved and saved.position >= known.first:
            try:
                meter = Meter(saved.at, saved.state)
            except ValueError:
                meter = (await cls.at_position(log, saved.position)).meter
                meter.skip_to(saved.at)
            return cls(log, meter, LogPosition(saved.position, saved.token), saved.heard_at)
        if not known.first:
            return cls(log, Meter(known.first_at), LogPosition(0, ""), known.first_at)
        reader = await cls.at_position(log, known.first)
        missed_from = saved.at if saved else EPOCH
        reader.meter.skip_to(max(missed_from, reader.meter.at))
        reader.gaps.append(Period(missed_from, reader.meter.at))
        return reader

    @classmethod
    async def at_position(cls, log: Log, position: int) -> "MeterReader":
        state = await past.state_at(log, position) if position else State()
        state.at = state.at or (await past.extent(log)).first_at
        assert state.at is not None
        machines = state.machines.values()
        unpriced = [each for each in machines if state.verdicts.of(each.group).price is None]
        meter = Meter.of(state, await _early_prices(log, position, unpriced))
        return cls(log, meter, LogPosition(state.position, state.token), state.at)

    def saved(self) -> SavedMeter:
        """Call it only just after a reading, as for `Meter.pack`."""
        return SavedMeter(*self.place, self.meter.at, self.heard_at, self.meter.pack())

    async def readings(
        self, last: int, next_cut: NextCut, may_wait: MayWait = lambda position, at: False
    ) -> AsyncIterator[MeterReading]:
        """A reading up to each cut, and one for the rest, up to the entry at `last`.

        A first price applies from a machine's start. So this stops before a machine that has no
        price yet, if it `may_wait` there.
        """
        meter, start = self.meter, self.meter.at
        cut = next_cut(start)
        async for place, at, text in _entries(self.log, METERED_KINDS, self.place, last):
            reach = min(at, self.heard_at + LONGEST_SILENCE)
            while cut and cut <= reach:
                meter.advance(cut)
                yield self._read(start)
                start, cut = cut, next_cut(cut)
            if cut is None:
                return
            meter.advance(reach)
            if meter.at < at:
                reading = self._read(start)
                meter.skip_to(at)
                yield reading._replace(gaps=[*reading.gaps, Period(reading.period.end, at)])
                start, cut = at, next_cut(at)
            if text and not await self._apply(place.position, text, may_wait):
                break
            self.place, self.heard_at = place, at
        yield self._read(start)

    async def _apply(self, position: int, text: str, may_wait: MayWait) -> bool:
        event, early = decode_event(text, position, skippable=False), None
        if isinstance(event, MachinesChanged) and (new := self.meter.without_a_price(event.seen)):
            early = await _early_prices(self.log, position, new)
            if len(early) < len(new) and may_wait(position, self.meter.at):
                return False
        self.meter.apply(event, early)
        if isinstance(event, MachinesChanged | NodesChanged | GroupPriced):
            # Each of these can visit every machine, so a page of them would stall the event loop.
            await asyncio.sleep(0)
        return True

    def _read(self, start: datetime) -> MeterReading:
        meter = self.meter
        reading = MeterReading(
            Period(start, meter.at), meter.read(), meter.price_changes, self.gaps
        )
        meter.price_changes, self.gaps = [], []
        return reading


async def prices_since(
    log: Log, saved: SavedMeter, priced: Container[str], last: int
) -> list[PriceChange] | None:
    """The changes of price that the meter would note next, without the work of metering pods.

    None if only the meter can tell: after a long silence, or for a group that is not `priced` yet.
    """
    changes, now, heard_at = [], saved.at, saved.heard_at
    place, kinds = LogPosition(saved.position, saved.token), [kind_of(GroupPriced)]
    async for (position, _), at, text in _entries(log, kinds, place, last):
        if at > heard_at + LONGEST_SILENCE:
            return None
        now, heard_at = max(now, at), at
        if text and isinstance(event := decode_event(text, position, False), GroupPriced):
            if event.group not in priced:
                return None
            changes.append(PriceChange(event.group, now, Price(event.price, event.is_estimated)))
    return changes


async def _entries(
    log: Log, kinds: Sequence[str], place: LogPosition, last: int
) -> AsyncIterator[tuple[LogPosition, datetime, str | None]]:
    after, token = place
    while after < last:
        page = await log.read(rows.fetch_of, kinds, after, min(PAGE, last - after))
        if not page or (page[0].previous, page[-1].position) != (token, after + len(page)):
            raise past.BrokenLog(
                f"The log is not whole after position {after}. If it was being pruned or "
                "restored just then, try again."
            )
        for after, token, _, at, text in page:
            yield LogPosition(after, token), at, text


async def _early_prices(log: Log, position: int, machines: list[Machine]) -> dict[str, Price]:
    names = [each.name for each in machines]
    return await log.read(recording.first_prices, position, names) if names else {}
