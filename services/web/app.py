"""The page's routes. All are GET, and none writes."""

import random
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from importlib.resources import files

import msgspec
import sqlalchemy as sa
from aiohttp import web
from aiohttp.typedefs import Handler

from events.entries import UnreadableEvent
from services.web.guards import add_headers, check_host
from services.web.reasons import reasons_for
from store import past
from store.database import Database
from store.errors import DatabaseDown
from store.history import sleeps, timelines
from store.log import Log
from store.transfer import FileCopy

LIVE_WITHIN = timedelta(seconds=30)
"""A watcher confirms its view more often than this."""
DEFAULT_SPAN_S = 86_400
LARGEST_SECONDS = 10**10

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


class Overview(msgspec.Struct):
    """The body of /api/timelines: one cluster's groups over a span of time."""

    cluster: str
    clusters: list[str]
    position: int
    is_live: bool
    window: timelines.TimeRange


def make_app(database: Database, cluster: str, hosts: Collection[str] = ()) -> web.Application:
    """`cluster` is shown when a request names none."""
    app = web.Application(middlewares=[check_host(hosts), _report_errors])
    api = HistoryApi(database, cluster)
    app.on_response_prepare.append(add_headers)
    app.router.add_get("/api/timelines", api.timelines)
    app.router.add_get("/api/steps/{position:[0-9]{1,18}}", api.step)
    for asset in files("services.web").joinpath("assets").iterdir():
        if kind := _TYPES.get(asset.name.rpartition(".")[2]):
            path = "/" if asset.name == "index.html" else f"/{asset.name}"
            app.router.add_get(path, _serving(asset.read_bytes(), kind))
    return app


class HistoryApi:
    """The handlers of the routes under /api."""

    def __init__(self, database: Database, cluster: str) -> None:
        self._database = database
        self._default = Log(database, cluster, random.Random())

    async def timelines(self, request: web.Request) -> web.Response:
        clusters = await self._default.clusters()
        log = self._log(request, clusters)
        known, now = await past.extent(log), await self._database.read(self._database.now)
        is_live = known.head_at is not None and timedelta(0) < now - known.head_at < LIVE_WITHIN
        is_live &= not isinstance(self._database, FileCopy)
        end = _time(request, "end") or (now if is_live else known.head_at or now)
        span = timedelta(seconds=_number(request, "span") or DEFAULT_SPAN_S)

        def read(connection: sa.Connection) -> timelines.TimeRange:
            first = timelines.first_time(connection, log.cluster) or known.first_at or end
            start = min(max(end - span, min(first, known.first_at or first)), end)
            return timelines.read(connection, log.cluster, start, end)

        window = await self._database.read(read)
        return _json(Overview(log.cluster, clusters, known.head, is_live, window))

    async def step(self, request: web.Request) -> web.Response:
        log = self._log(request, await self._default.clusters())
        position = int(request.match_info["position"])
        reasons = await self._database.read(lambda sql: reasons_for(sql, log.cluster, position))
        if reasons is None and not await self._database.read(
            lambda sql: sleeps.begins_at(sql, log.cluster, position)
        ):
            raise web.HTTPNotFound(text=f"Position {position} is no step in a group's history.")
        return _json({"reasons": reasons or []})

    def _log(self, request: web.Request, clusters: list[str]) -> Log:
        if not (cluster := request.query.get("cluster")):
            return self._default
        if cluster not in (*clusters, self._default.cluster):
            raise web.HTTPNotFound(text="The database has no cluster of that name.")
        return Log(self._database, cluster, random.Random())


@web.middleware
async def _report_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (DatabaseDown, UnreadableEvent) as error:
        raise web.HTTPServiceUnavailable(text=str(error)) from None


def _number(request: web.Request, name: str) -> float | None:
    try:
        number = float(request.query[name]) if request.query.get(name) else None
    except ValueError:
        number = 0
    if number is not None and not 0 < number <= LARGEST_SECONDS:
        raise web.HTTPBadRequest(text=f"{name} must be a positive number of seconds.")
    return number


def _time(request: web.Request, name: str) -> datetime | None:
    seconds = _number(request, name)
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


def _serving(body: bytes, kind: str) -> Handler:
    async def serve(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=kind, charset="utf-8")

    return serve
