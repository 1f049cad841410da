"""List, then watch, for ever.

A calm watch and a dead connection look alike, so each watch asks the server to end it after a
few seconds. A clean end proves that nothing was missed, and an overdue one is abandoned.

A long list can outlast the history that the server keeps, and then no watch could start from it.
So the watch starts at the first page, and runs beside the others. A streaming list
(`sendInitialEvents`) would not do: the server holds back at most 1,000 changes while it sends the
objects and then cuts the watch, and Kubernetes 1.33 has the feature off.
"""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Generic, NoReturn, Protocol, TypeVar

import msgspec
import structlog

from services.common.errors import Unavailable
from services.common.retries import Backoff
from services.common.tasks import race
from services.kube.client import (
    ApiError,
    Expired,
    Kube,
    Page,
    Query,
    Status,
    TooManyRequests,
    api_error,
    decode,
)
from services.kube.objects import Object, Wire

T = TypeVar("T", bound=Object)
T_contra = TypeVar("T_contra", contravariant=True)

OVERDUE_S = 5
LONGEST_RETRY_AFTER_S = 15
BUSY_EVENTS = 1000
"""A watch that brings this many events may have ended with more still to send."""
BYTES_A_TURN = 256 * 1024
"""How much of a page is read before other tasks get a turn."""

logger = structlog.get_logger()


class Sink(Protocol[T_contra]):
    """Receives the objects that a `Watch` sees."""

    def put(self, item: T_contra) -> None: ...

    def drop(self, key: str) -> None: ...

    def reject(self, key: str, why: str) -> None:
        """The object exists, but cannot be read."""

    def keep_only(self, keys: set[str]) -> None:
        """A list has ended: whatever it did not hold is gone."""


class _Identity(Wire):
    """The part of `metadata` that can be read even if the rest of the object cannot."""

    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class _Identified(Wire):
    """An object, of which only the identity is read."""

    metadata: _Identity


class _Line(Wire):
    """One event of a watch."""

    type: str
    object: msgspec.Raw


@dataclass
class _Listing:
    """A list that is under way, with what the watch beside it has seen."""

    current_at: float
    """Up to when the sink will have every change, once it has all pages."""
    keys: set[str] = field(default_factory=set)
    """The objects that exist."""
    watched: set[str] = field(default_factory=set)
    """The objects that the watch has told of. It tells of all their changes, so pages need not."""
    has_all_pages: bool = False
    ahead_until: float = -math.inf
    """Pages from a later snapshot than the first may show changes up to this moment."""


@dataclass
class Watch(Generic[T]):
    """Lists and watches one resource, and hands each change to a sink."""

    kube: Kube
    path: str
    kind: type[T]
    sink: Sink[T]
    rng: random.Random
    span_s: int
    query: Query = field(default_factory=dict)
    on_failure: Callable[[Unavailable], Awaitable[None]] | None = None
    """Called on a failure, in place of logging a warning. The next attempt waits for it."""
    current_at: float | None = field(default=None, init=False)
    """The latest moment, on the event loop's clock, up to which the sink has every change."""
    _version: str = field(default="", init=False)
    _was_cut: bool = field(default=False, init=False)
    _listing: _Listing | None = field(default=None, init=False)
    _unproven_events: int | None = field(default=0, init=False)
    """How many events this watch has brought. None once a bookmark shows that it has kept up."""
    _goal: tuple[str, float] | None = field(default=None, init=False)
    """A version that a busy watch has yet to reach, and when the server was at that version."""

    async def run(self) -> NoReturn:
        backoff = Backoff(self.rng)
        while True:
            try:
                await self._check_for_rewind()
                await (self._watch() if self._version else self._list())
                backoff.reset()
            except Expired:
                self.start_over()
                await backoff.wait()
            except Unavailable as error:
                await self._note_failure(error)
                await backoff.wait()

    def start_over(self) -> None:
        """Have the next attempt list everything again."""
        self._version, self._goal = "", None

    async def _note_failure(self, error: Unavailable) -> None:
        self._was_cut |= not isinstance(error, TooManyRequests)
        if self.on_failure:
            await self.on_failure(error)
        else:
            logger.warning("watch failed", path=self.path, error=str(error))
        if isinstance(error, ApiError) and error.retry_after_s:
            await asyncio.sleep(min(error.retry_after_s, LONGEST_RETRY_AFTER_S))

    async def _check_for_rewind(self) -> None:
        """After etcd is restored, a watch from a future version gets no error and no event."""
        if self._was_cut and (ours := self._version):
            theirs = await self.kube.latest_version(self.path, self.query)
            if _is_before(theirs, ours):
                self.start_over()
        self._was_cut = False

    async def _list(self) -> None:
        listing = self._listing = _Listing(asyncio.get_running_loop().time())
        first = await self.kube.page(self.path, self.query)
        self._version = first.metadata.resource_version
        try:
            if first.metadata.next:
                await race(self._read_pages(listing, first), self._watch_beside_list())
            else:
                await self._read_pages(listing, first)
        finally:
            if not listing.has_all_pages:
                self.start_over()

    async def _read_pages(self, listing: _Listing, page: Page) -> None:
        await self._read_items(listing, page)
        while token := page.metadata.next:
            try:
                page = await self.kube.page(self.path, self.query, token)
            except Expired as error:
                if not error.next:
                    raise
                page = await self.kube.page(self.path, self.query, error.next)
                listing.ahead_until = asyncio.get_running_loop().time()
            await self._read_items(listing, page)
        listing.has_all_pages = True
        self._confirm(listing.current_at)

    async def _read_items(self, listing: _Listing, page: Page) -> None:
        unbroken_bytes = 0
        for raw in page.items or ():
            key, _ = self._deliver(raw, unless=listing.watched)
            if key not in listing.watched:
                listing.keys.add(key)
            if (unbroken_bytes := unbroken_bytes + len(raw)) >= BYTES_A_TURN:
                unbroken_bytes = 0
                await asyncio.sleep(0)

    async def _watch_beside_list(self) -> NoReturn:
        backoff = Backoff(self.rng)
        while True:
            try:
                await self._check_for_rewind()
                if not self._version:
                    raise Expired(HTTPStatus.GONE, "the watch has lost its place")
                await self._watch()
                backoff.reset()
            except Expired:
                raise
            except Unavailable as error:
                await self._note_failure(error)
                await backoff.wait()

    def _confirm(self, at: float) -> None:
        """The watch has brought every change up to this moment."""
        listing, self._goal = self._listing, None
        if listing and (not listing.has_all_pages or at < listing.ahead_until):
            listing.current_at = at
            return
        self.current_at, self._listing = at, None
        if listing:
            self.sink.keep_only(listing.keys)

    async def _watch(self) -> None:
        clock = asyncio.get_running_loop().time
        began, resumed_from, self._unproven_events = clock(), self._version, 0
        query = {
            **self.query,
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(self.span_s),
        }
        try:
            async with asyncio.timeout(self.span_s + OVERDUE_S):
                response = await self.kube.transport.watch(self.path, query, self._on_line)
        except TimeoutError:
            raise Unavailable("the connection went silent") from None
        if response.status != 200:
            raise api_error(*response)
        # A server that sheds a slow watcher also ends it cleanly, but early.
        ran_its_course = clock() - began >= self.span_s * 0.9
        is_busy = (self._unproven_events or 0) >= BUSY_EVENTS
        if ran_its_course and not is_busy:
            self._confirm(min(clock(), began + self.span_s))
        elif ran_its_course and self._goal is None:
            asked_at = clock()
            self._goal = await self.kube.latest_version(self.path, self.query), asked_at
        elif not ran_its_course and self._version == resumed_from:
            raise Unavailable("the server ended the watch early")

    def _on_line(self, line: bytes) -> None:
        try:
            event = decode(line, _Line)
            match event.type:
                case "ERROR":
                    raise self._failure(event.object)
                case "BOOKMARK":
                    self._version, self._unproven_events = _identify(event.object)[1], None
                case "DELETED":
                    key, self._version = _identify(event.object)
                    self.sink.drop(key)
                    self._note_event(key, exists=False)
                case _:
                    key, self._version = self._deliver(event.object)
                    self._note_event(key, exists=True)
        except msgspec.DecodeError as error:
            raise Unavailable(f"a watch event was cut or garbled: {error}") from None
        if self._goal and not _is_before(self._version, self._goal[0]):
            self._confirm(self._goal[1])

    def _note_event(self, key: str, *, exists: bool) -> None:
        if self._unproven_events is not None:
            self._unproven_events += 1
        if listing := self._listing:
            listing.watched.add(key)
            (listing.keys.add if exists else listing.keys.discard)(key)

    def _failure(self, status: msgspec.Raw) -> Unavailable:
        error = api_error(decode(status, Status).code, status)
        if not isinstance(error, TooManyRequests):
            self.start_over()
        return error

    def _deliver(self, raw: msgspec.Raw, unless: Container[str] = ()) -> tuple[str, str]:
        try:
            item = decode(raw, self.kind)
            if item.metadata.key not in unless:
                self.sink.put(item)
        except (msgspec.ValidationError, ValueError) as error:
            key, version = _identify(raw)
            if key not in unless:
                self.sink.reject(key, str(error))
            return key, version
        return item.metadata.key, item.metadata.resource_version


def _is_before(version: str, other: str) -> bool:
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)


def _identify(raw: msgspec.Raw) -> tuple[str, str]:
    meta = decode(raw, _Identified).metadata
    return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name, meta.resource_version


class Cache(Generic[T]):
    """A sink that keeps the objects themselves, and calls back with each one that changes."""

    def __init__(self, on_change: Callable[[T | None], None]) -> None:
        self.items: dict[str, T] = {}
        self.rejected: dict[str, str] = {}
        self._on_change = on_change

    def put(self, item: T) -> None:
        self.rejected.pop(item.metadata.key, None)
        self.items[item.metadata.key] = item
        self._on_change(item)

    def drop(self, key: str) -> None:
        self.rejected.pop(key, None)
        self._on_change(self.items.pop(key, None))

    def reject(self, key: str, why: str) -> None:
        self.drop(key)
        self.rejected[key] = why

    def keep_only(self, keys: set[str]) -> None:
        for key in [key for key in (*self.items, *self.rejected) if key not in keys]:
            self.drop(key)
        self._on_change(None)
