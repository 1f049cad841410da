"""Keeps clusters' states at hand, so that a request folds only what was logged since the last."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime
from inspect import isawaitable
from random import Random
from typing import Any, TypeVar

import msgspec

from services.cluster.state import ClusterStateCache
from services.common.errors import SetupError
from services.history.cost.report import GROUP
from services.history.why.inquiry import EMPTY_LOG, Inquiry, inquire, inquire_into
from services.runtime.follower import Follower, log_position_of
from services.web.source import Source
from services.web.verdicts import VerdictHistory
from services.web.views import cost
from services.web.views.recent import Trends
from services.web.window import Window
from store import past
from store.bus import LocalBus
from store.log import Log

T = TypeVar("T")

MOST_CLUSTERS = 4
"""Each state in memory takes about as much as a running Tidemark's."""


class Moments:
    """One cluster's present, and the past moment that was last asked for."""

    def __init__(self, source: Source, cluster: str) -> None:
        self._source = source
        self.log = Log(source, cluster, Random())
        self.verdicts = VerdictHistory(self.log)
        self.trends = Trends(self.log)
        self._follower = Follower(self.log, LocalBus(), Random(), may_write=False)
        self._cache = ClusterStateCache()
        self._past: tuple[datetime, Inquiry] | None = None
        self._present_turn, self._past_turn = asyncio.Lock(), asyncio.Lock()
        self._replay_turn = asyncio.Lock()
        self._drawn: dict[object, tuple[object, bytes]] = {}

    @asynccontextmanager
    async def at(self, moment: datetime | None) -> AsyncIterator[Inquiry]:
        """The state is folded in place, so it stands still only until the block ends."""
        known = await past.extent(self.log)
        if known.head_at is None:
            raise SetupError(EMPTY_LOG)
        if moment and moment < known.head_at:
            async with self._past_turn:
                yield await self._recall(moment)
            return
        async with self._present_turn:
            follower = self._follower
            await follower.catch_up()
            known = replace(known, head=follower.state.position)
            yield inquire_into(self.log, follower.state, known, follower.now(), self._cache)

    async def view(
        self, moment: datetime | None, make: Callable[..., object], *more: object
    ) -> bytes:
        """The JSON of `make(inquiry, *more)`, made once for each position however many ask."""
        async with self.at(moment) as inquiry:
            inputs = log_position_of(inquiry.state), moment, inquiry.caveat, more
            if self._drawn.get(make, (None,))[0] != inputs:
                encoded = await self._source.in_thread(_encoded, make, inquiry, *more)
                self._drawn[make] = inputs, encoded
            return self._drawn[make][1]

    async def ask(
        self, moment: datetime | None, answer: Callable[..., Coroutine[Any, Any, T]], *more: object
    ) -> T:
        async with self.at(moment) as inquiry:
            return await self._source.in_thread(answer, inquiry, *more)

    async def costs(self, window: Window, by: str) -> cost.Costs:
        if by == GROUP:
            step = cost.step_for(window)
            return await self._source.in_thread(cost.costs, self.log, window, by, step)
        step = cost.step_for_teams(window, len(self._follower.state.pods))
        # Teams' costs replay events into a state of their own, so only one is made at a time.
        async with self._replay_turn:
            return await self._source.in_thread(cost.costs, self.log, window, by, step)

    async def keep_up(self) -> None:
        """Does ahead of time the work that the first request would otherwise wait for."""
        async with self.at(None) as inquiry:
            await asyncio.to_thread(lambda: inquiry.cluster.groups)
        await self.verdicts.catch_up()

    async def _recall(self, moment: datetime) -> Inquiry:
        if self._past and self._past[0] == moment:
            state = self._past[1].state
            if state.position and await self.log.holds(log_position_of(state), state.at):
                return self._past[1]
        self._past = None  # Frees one state before another is loaded.
        self._past = moment, await self._source.in_thread(inquire, self.log, moment)
        return self._past[1]


async def _encoded(make: Callable[..., object], *args: object) -> bytes:
    made = make(*args)
    return msgspec.json.encode(await made if isawaitable(made) else made)


class Clusters:
    """The `Moments` of the clusters that were last looked at."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._held: dict[str, Moments] = {}

    def __getitem__(self, name: str) -> Moments:
        held = self._held
        held[name] = held.pop(name) if name in held else Moments(self._source, name)
        if len(self._held) > MOST_CLUSTERS:
            del self._held[next(iter(self._held))]
        return self._held[name]
