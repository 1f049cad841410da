"""The handlers of the routes that give JSON."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from datetime import datetime
from typing import NoReturn

import msgspec
import sqlalchemy as sa
from aiohttp import web

from services.common.errors import SetupError
from services.common.run_options import DEFAULT_CLUSTER
from services.common.tasks import stop
from services.history.why import QUESTIONS
from services.web import params
from services.web.access import Access, TokenAccess
from services.web.moments import Clusters, Moments
from services.web.reasons import reasons_for
from services.web.source import Source
from services.web.views import (
    answers,
    cost,
    feed,
    happenings,
    nodes,
    now,
    pending,
    search,
    timeline,
)
from services.web.views.detail import Detail
from services.web.views.parts import Link, unix
from services.web.window import reach_of, window_of
from store import heads, leases, tables
from store.history import sleeps, timelines

KEEP_UP_S = 5
LEAVING_NOTICED_S = 0.2
CHARTS, MOST_CHARTS = 6, 60
LINES, MOST_LINES = 50, 2000
COMPRESS_FROM = 20_000


class Overview(msgspec.Struct):
    """The body of /api/timelines: one cluster's groups over a span of time."""

    cluster: str
    clusters: list[str]
    position: int
    is_live: bool
    window: timelines.TimeRange


class Pulse(msgspec.Struct):
    """What the page polls. It is cheap, so a slow answer means that the server is in trouble."""

    cluster: str | None
    """None if the database has no cluster of the name that was asked for."""
    clusters: list[str]
    user: str
    has_session: bool
    version: str = ""
    """Changes whenever a view may have."""
    position: int = 0
    is_live: bool = False
    is_copy: bool = False
    first: float = 0
    last: float = 0
    groups: list[str] = []


class Api:
    """Answers for every cluster in one database."""

    def __init__(self, source: Source, cluster: str, access: Access) -> None:
        self._source, self._default, self._access = source, cluster, access
        self._clusters = Clusters(source)

    async def keep_up(self) -> NoReturn:
        """Follows the default cluster even while nobody looks, so that it opens at once."""
        while True:
            with suppress(Exception):  # A request meets the same error, and reports it.
                moments = self._clusters[self._name("", await self._known())]
                await moments.keep_up()
                await moments.trends.recent((await reach_of(self._source, moments.log)).window())
            await asyncio.sleep(KEEP_UP_S)

    async def timelines(self, request: web.Request) -> web.Response:
        log = (await self._cluster(request)).log
        reach = await reach_of(self._source, log)
        window = await log.read(timelines.read, *window_of(request, reach))
        return _json(
            Overview(log.cluster, await self._known(), reach.position, reach.is_live, window)
        )

    async def step(self, request: web.Request) -> web.Response:
        log, position = (await self._cluster(request)).log, int(request.match_info["position"])
        reasons = await log.read(reasons_for, position)
        if reasons is None and not await log.read(sleeps.begins_at, position):
            raise web.HTTPNotFound(text=f"Position {position} is no step in a group's history.")
        return _json({"reasons": reasons or []})

    async def pulse(self, request: web.Request) -> web.Response:
        known = await self._known()
        name = self._name(params.text(request, "cluster"), known)
        user, has_session = self._access.user_of(request), isinstance(self._access, TokenAccess)
        pulse = Pulse(None, known, user, has_session)
        if name in known or (name == self._default and not known):
            log = self._clusters[name].log
            reach, head = await reach_of(self._source, log), await log.read(heads.read)
            pulse.cluster, pulse.position, pulse.is_live = name, head.position, reach.is_live
            pulse.is_copy = self._source.is_copy
            # Leases run out, and so change the view Now, while nothing is logged.
            leading = await log.read(leases.leaders, await self._source.read(self._source.now))
            pulse.version = f"{head.position} {head.token} {reach.is_live} {len(leading)}"
            pulse.first, pulse.last = reach.first.timestamp(), unix(reach.last)
            pulse.groups = await log.read(_groups)
        return _json(pulse)

    async def now(self, request: web.Request) -> web.Response:
        moments, at = await self._cluster(request), params.time(request, "at")
        leading = None
        if not (at or self._source.is_copy):
            present = await self._source.read(self._source.now)
            leading = frozenset(await moments.log.read(leases.leaders, present))
        return _encoded(await moments.view(at, now.now_of, leading))

    async def recent(self, request: web.Request) -> web.Response:
        moments = await self._cluster(request)
        window = window_of(request, await reach_of(self._source, moments.log))
        return _json(await moments.trends.recent(window))

    async def pending(self, request: web.Request) -> web.Response:
        moments = await self._cluster(request)
        return _encoded(await moments.view(params.time(request, "at"), pending.reasons))

    async def nodes(self, request: web.Request) -> web.Response:
        moments = await self._cluster(request)
        return _encoded(await moments.view(params.time(request, "at"), nodes.node_map))

    async def findings(self, request: web.Request) -> web.Response:
        moments = await self._cluster(request)
        return _encoded(await moments.view(params.time(request, "at"), cost.findings))

    async def cost(self, request: web.Request) -> web.Response:
        moments = await self._cluster(request)
        window = window_of(request, await reach_of(self._source, moments.log))
        by = params.text(request, "by") or "group"
        return _json(await _while_awaited(request, moments.costs(window, by)))

    async def timeline(self, request: web.Request) -> web.Response:
        moments = await self._cluster(request)
        window = window_of(request, await reach_of(self._source, moments.log))
        wanted, only = params.text(request, "filter").strip(), params.text(request, "only")
        most_charts = params.whole(request, "charts", CHARTS, MOST_CHARTS)
        most_lines = params.whole(request, "lines", LINES, MOST_LINES)
        await moments.verdicts.catch_up()

        def read(sql: sa.Connection, cluster: str) -> dict[str, object]:
            names = timeline.groups_in(sql, cluster, window, wanted)
            verdicts = moments.verdicts
            return {
                "start": window.start.timestamp(),
                "end": unix(window.end),
                "charts": timeline.charts(
                    sql, cluster, window, names, most_charts, wanted, verdicts
                ),
                "feed": feed.feed(sql, cluster, window, names, wanted, only, most_lines),
            }

        return _json(await moments.log.read(read))

    async def search(self, request: web.Request) -> web.Response:
        moments, text = await self._cluster(request), params.text(request, "q").strip().lower()
        if not text:
            return _json(search.Matches([]))
        found = search.Matches(await moments.log.read(search.remembered, text))
        if params.whole(request, "deep"):
            deeper = await search.observed(moments.log, text)
            found = search.Matches(found.matches + deeper.matches, deeper.is_partial)
        async with moments.at(None) as inquiry:
            found.matches = await asyncio.to_thread(
                search.merged, inquiry.state, text, found.matches
            )
        return _json(found)

    async def detail(self, request: web.Request) -> web.Response:
        moments = await self._cluster(request)
        kind, name, group = (params.text(request, each) for each in ("open", "name", "group"))
        position, last = (params.whole(request, each) for each in ("position", "last"))
        link = Link(kind, name, group, position, last)
        if link.open in QUESTIONS:
            return _json(await _answer(moments, link, params.time(request, "at")))
        log = moments.log
        reach = await reach_of(self._source, log)
        match link.open:
            case "change":
                return _json(await log.read(happenings.change, link))
            case "hold":
                return _json(await log.read(happenings.hold, link))
            case "roll":
                return _json(await log.read(happenings.roll, link, reach.last))
            case "sleep":
                return _json(await log.read(happenings.sleep, link, reach.last))
            case "kept":
                await moments.verdicts.catch_up()
                window = window_of(request, reach)
                return _json(await log.read(happenings.kept, link, window, moments.verdicts))
        raise web.HTTPBadRequest(text="The link opens nothing that this console knows.")

    async def _known(self) -> list[str]:
        return await self._source.read(heads.clusters)

    def _name(self, asked: str, known: list[str]) -> str:
        """The default is chosen anew each time, since the database may have been replaced."""
        is_absent = self._default == DEFAULT_CLUSTER and known and self._default not in known
        return asked or (known[0] if is_absent else self._default)

    async def _cluster(self, request: web.Request) -> Moments:
        known = await self._known()
        name = self._name(params.text(request, "cluster"), known)
        if name not in (*known, self._default):
            raise web.HTTPNotFound(text="The database has no cluster of that name.")
        return self._clusters[name]


async def _answer(moments: Moments, link: Link, at: datetime | None) -> Detail:
    try:
        return await moments.ask(at, answers.answer, link.open, link.name)
    except SetupError:
        if at is None:
            raise
    detail = await _answer(moments, link, None)
    detail.sentences.insert(0, "It is not known at the chosen moment, so this is the latest.")
    return detail


async def _while_awaited(request: web.Request, work: Awaitable[object]) -> object:
    """Gives the work up if the reader leaves, so that their next question does not wait for it."""
    task = asyncio.ensure_future(work)
    try:
        while request.transport:
            if (await asyncio.wait([task], timeout=LEAVING_NOTICED_S))[0]:
                return task.result()
        raise web.HTTPRequestTimeout
    finally:
        await stop(task)


def _groups(connection: sa.Connection, cluster: str) -> list[str]:
    row = tables.intents.c
    return list(connection.scalars(sa.select(row.group_name).where(row.cluster == cluster)))


def _json(value: object) -> web.Response:
    return _encoded(msgspec.json.encode(value))


def _encoded(body: bytes) -> web.Response:
    response = web.Response(body=body, content_type="application/json")
    if len(body) >= COMPRESS_FROM:
        response.enable_compression()
    return response
