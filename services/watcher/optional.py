"""Follows an optional API, which may come, go, fail or be forbidden while Tidemark runs.

Such an API is no source of the view, or one broken CRD would stop every removal. Its status is
logged instead, so a decision can tell "there are none" from "nobody knows".
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, NamedTuple, NoReturn, Protocol

import structlog

from events.apis import ApiStatus, OptionalApi
from events.observations import FRESH_FOR, Changes, Problem
from events.state import State
from services.common.errors import Unavailable
from services.common.tasks import Alarm, race
from services.kube.client import ApiError, Kube
from services.kube.objects import Object
from services.kube.optional import OptionalResource
from services.kube.watch import Sink, Watch
from services.runtime.leading import LeaderSession
from services.watcher.shared import Shared, SharedTable
from services.watcher.sinks import ObjectSink, SourceSink
from services.watcher.tables import Table

logger = structlog.get_logger()


class Reader(NamedTuple):
    """How a resource's objects are decoded, and how each becomes a fact."""

    wire: type[Object]
    convert: Callable[[Any], Any]


class Tracker(Sink[Any], Protocol):
    """A sink that must read other objects before it can make a fact of one."""

    async def run(self) -> NoReturn: ...


class TrackedReader(NamedTuple):
    """How a resource's objects are decoded, and what makes their tracker."""

    wire: type[Object]
    tracker: Callable[[LeaderSession, Kube, SourceSink], Tracker]


@dataclass(frozen=True)
class OptionalSource:
    """An optional API, which is followed for as long as the cluster has a use for it."""

    name: str
    changes: type[Changes[Any]]
    resource: OptionalResource
    reader: Callable[[], Reader | TrackedReader]
    """Called only once the API is served, so it may import what no other cluster needs."""
    is_needed: Callable[[State], bool]
    prefix: str = ""
    """What comes before the object's key in each fact's name, if sources share a table."""
    is_awaited: bool = field(default=False, kw_only=True)
    """Whether a new watcher drops the logged status, so that decisions can wait for its list."""
    shared: Shared | None = None


class _Lost(Exception):
    """The resource is no longer served in this version, or may no longer be read."""

    def __init__(self, error: ApiError) -> None:
        super().__init__(error)
        self.is_forbidden = error.status == HTTPStatus.FORBIDDEN


@dataclass
class OptionalWatch:
    """Keeps one optional source's facts, and its status, in step with the cluster."""

    source: OptionalSource
    session: LeaderSession
    kube: Kube
    table: Table[Any]
    problems: Table[Problem]
    apis: Table[OptionalApi]
    shared: SharedTable | None = None

    async def run(self, until_needed: Callable[[], Awaitable[None]]) -> NoReturn:
        source = self.source
        if source.is_awaited:
            self.apis.drop(source.name)
        while True:
            if not source.is_needed(self.session.state):
                self._forget_objects()
                self.apis.drop(source.name)
                await until_needed()
            await self._attempt()
            await asyncio.sleep(self.session.pace.confirm_s)

    async def _attempt(self) -> None:
        version = ""
        try:
            if version := await self.source.resource.served_version(self.kube):
                await self._follow(version)
            else:
                self._forget_objects()
                self._report(ApiStatus.ABSENT)
        except _Lost as lost:
            status = ApiStatus.FORBIDDEN if lost.is_forbidden else ApiStatus.FAILING
            self._report(status, version, lost)
        except Unavailable as error:
            # While the whole API server is down, an API that was absent is most likely still so.
            known = self.apis.latest(self.source.name)
            if known is None or known.status is ApiStatus.SERVED:
                self._report(ApiStatus.FAILING, known.version if known else "", error)

    async def _follow(self, version: str) -> None:
        """Returns once the source is no longer needed."""
        source, session, listed = self.source, self.session, Alarm()
        clock, failure = asyncio.get_running_loop().time, Unavailable("it does not answer")
        reader, parts = source.reader(), (source.name, self.table, self.problems, listed.ring)
        sink: Sink[Any]
        if isinstance(reader, Reader):
            convert = self.shared.splitting(reader.convert) if self.shared else reader.convert
            sink, trackers = ObjectSink(*parts, convert, prefix=source.prefix), []
        else:
            sink = reader.tracker(session, self.kube, SourceSink(*parts, prefix=source.prefix))
            trackers = [sink]

        async def on_failure(error: Unavailable) -> None:
            nonlocal failure
            failure = error
            if isinstance(error, ApiError) and error.status in _FINAL:
                raise _Lost(error)

        async def report_health() -> None:
            began = clock()
            while source.is_needed(session.state):
                if clock() - (watch.current_at or began) >= FRESH_FOR.total_seconds():
                    self._report(ApiStatus.FAILING, version, failure)
                elif watch.current_at is not None:
                    self._report(ApiStatus.SERVED, version)
                await listed.wait(session.pace.confirm_s)

        path, span_s = source.resource.at(version).path(), session.pace.watch_span_s
        watch = Watch(
            self.kube, path, reader.wire, sink, session.rng, span_s, on_failure=on_failure
        )
        await race(watch.run(), report_health(), *(each.run() for each in trackers))

    def _forget_objects(self) -> None:
        self.table.keep_only((), self.source.prefix)
        self.problems.keep_only((), f"{self.source.name}:")

    def _report(self, status: ApiStatus, version: str = "", cause: Exception | None = None) -> None:
        api = OptionalApi(self.source.name, status, version)
        if cause and self.apis.latest(api.name) != api:
            logger.warning("cannot follow", resource=str(self.source.resource), error=str(cause))
        self.apis.put(api)


_FINAL = (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
