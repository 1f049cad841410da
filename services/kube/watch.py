"""List, then watch, for ever.

A calm watch and a dead connection look alike, so each watch asks the server to end it after a
few seconds. A clean end proves that nothing was missed, and an overdue one is abandoned.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Generic, NoReturn, Protocol, TypeVar

import msgspec
import structlog

from services.common.errors import Unavailable
from services.common.retries import Backoff
from services.kube.client import (
    ApiError,
    Expired,
    Kube,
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

    async def run(self) -> NoReturn:
        backoff = Backoff(self.rng)
        while True:
            try:
                if self._was_cut and self._version and await self._is_server_rewound():
                    self.start_over()
                self._was_cut = False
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
        self._version = ""

    async def _note_failure(self, error: Unavailable) -> None:
        self._was_cut |= not isinstance(error, TooManyRequests)
        if self.on_failure:
            await self.on_failure(error)
        else:
            logger.warning("watch failed", path=self.path, error=str(error))
        if isinstance(error, ApiError) and error.retry_after_s:
            await asyncio.sleep(min(error.retry_after_s, LONGEST_RETRY_AFTER_S))

    async def _is_server_rewound(self) -> bool:
        """Whether etcd was restored. A watch from a future version gets no error and no event."""
        ours, theirs = self._version, await self.kube.latest_version(self.path, self.query)
        return ours.isdecimal() and theirs.isdecimal() and int(theirs) < int(ours)

    async def _list(self) -> None:
        began = asyncio.get_running_loop().time()
        keys: set[str] = set()
        async for page in self.kube.pages(self.path, self.query):
            keys.update(self._deliver(item)[0] for item in page.items or ())
        self.current_at = began
        self.sink.keep_only(keys)
        self._version = page.metadata.resource_version

    async def _watch(self) -> None:
        clock = asyncio.get_running_loop().time
        began, resumed_from = clock(), self._version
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
        if clock() - began >= self.span_s * 0.9:
            self.current_at = min(clock(), began + self.span_s)
        elif self._version == resumed_from:
            raise Unavailable("the server ended the watch early")

    def _on_line(self, line: bytes) -> None:
        try:
            event = decode(line, _Line)
            match event.type:
                case "ERROR":
                    raise self._failure(event.object)
                case "BOOKMARK":
                    self._version = _identify(event.object)[1]
                case "DELETED":
                    key, self._version = _identify(event.object)
                    self.sink.drop(key)
                case _:
                    self._version = self._deliver(event.object)[1]
        except msgspec.DecodeError as error:
            raise Unavailable(f"a watch event was cut or garbled: {error}") from None

    def _failure(self, status: msgspec.Raw) -> Unavailable:
        error = api_error(decode(status, Status).code, status)
        if not isinstance(error, TooManyRequests):
            self.start_over()
        return error

    def _deliver(self, raw: msgspec.Raw) -> tuple[str, str]:
        try:
            item = decode(raw, self.kind)
            self.sink.put(item)
        except (msgspec.ValidationError, ValueError) as error:
            key, version = _identify(raw)
            self.sink.reject(key, str(error))
            return key, version
        return item.metadata.key, item.metadata.resource_version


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
