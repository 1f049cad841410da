"""A controller's cache of one resource."""

import asyncio
import random
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from services.kube.client import Kube
from services.kube.objects import Meta, Object, Resource
from services.kube.watch import Watch

T = TypeVar("T", bound=Object)

CATCH_UP_S = 10


class Informer(Generic[T]):
    """A watched, indexed cache, which can be made to lag behind the API server."""

    def __init__(
        self,
        kube: Kube,
        resource: Resource,
        kind: type[T],
        *,
        index: Callable[[T], str] = lambda _: "",
        lag_s: Callable[[T], float] = lambda _: 0,
    ) -> None:
        self.kube = kube
        self.resource = resource
        self.items: dict[str, T] = {}
        self.synced = asyncio.Event()
        self.on_change: list[Callable[[T], None]] = []
        """Called once the cache shows a change; for a deletion, with the last state."""
        self.on_arrival: list[Callable[[T], None]] = []
        """Called before any lag, and not for deletions."""
        self._kind = kind
        self._index = index
        self._lag_s = lag_s
        self._indexed: dict[str, dict[str, T]] = {}
        self._arrived: dict[str, T] = {}
        self._delayed: deque[tuple[float, str, T | None]] = deque()
        self._written: dict[str, int] = {}
        self._changed = asyncio.Event()

    async def run(self, rng: random.Random, span_s: int) -> None:
        await Watch(self.kube, self.resource.path(), self._kind, self, rng, span_s).run()

    def under(self, value: str) -> list[T]:
        return list(self._indexed.get(value, {}).values())

    def path(self, item: T) -> str:
        return self.resource.path(item.metadata.key)

    def wrote(self, meta: Meta) -> None:
        self._written[meta.key] = int(meta.resource_version)

    def current(self, key: str) -> T | None:
        """The object, unless it predates our own write, whose echo will wake the caller again."""
        item = self.items.get(key)
        if item and int(item.metadata.resource_version) < self._written.get(key, 0):
            return None
        return item

    async def catch_up(self, done: Callable[[], bool]) -> None:
        """Wait to see one's own writes, so as not to repeat them."""
        with suppress(TimeoutError):
            async with asyncio.timeout(CATCH_UP_S + self._backlog_s()):
                while not done():
                    self._changed.clear()
                    await self._changed.wait()
        while self._delayed and not done():
            await asyncio.sleep(max(self._backlog_s(), 0.001))

    def put(self, item: T) -> None:
        self._arrived[item.metadata.key] = item
        for callback in self.on_arrival:
            callback(item)
        self._deliver(item.metadata.key, item, self._lag_s(item))

    def drop(self, key: str) -> None:
        if last := self._arrived.pop(key, None):
            self._deliver(key, None, self._lag_s(last))

    def reject(self, key: str, why: str) -> None:
        self.drop(key)

    def keep_only(self, keys: set[str]) -> None:
        for key in [key for key in self._arrived if key not in keys]:
            self.drop(key)
        self.synced.set()

    def _backlog_s(self) -> float:
        return self._delayed[-1][0] - asyncio.get_running_loop().time() if self._delayed else 0

    def _deliver(self, key: str, item: T | None, lag_s: float) -> None:
        if not self._delayed and not (lag_s and self.synced.is_set()):
            self._apply(key, item)
            return
        loop = asyncio.get_running_loop()
        if not self._delayed:
            loop.call_later(lag_s, self._release)
        # One watch carries them all, so a change never overtakes an earlier one.
        self._delayed.append((loop.time() + max(lag_s, self._backlog_s()), key, item))

    def _release(self) -> None:
        _, key, item = self._delayed.popleft()
        if self._delayed:
            asyncio.get_running_loop().call_at(self._delayed[0][0], self._release)
        self._apply(key, item)

    def _apply(self, key: str, item: T | None) -> None:
        old = self.items.get(key)
        if old and (item is None or self._index(old) != self._index(item)):
            self._unindex(key, old)
        if item is None:
            self.items.pop(key, None)
            self._written.pop(key, None)
        else:
            self.items[key] = item
            self._indexed.setdefault(self._index(item), {})[key] = item
        self._changed.set()
        if changed := item or old:
            for callback in self.on_change:
                callback(changed)

    def _unindex(self, key: str, item: T) -> None:
        value = self._index(item)
        del self._indexed[value][key]
        if not self._indexed[value]:
            del self._indexed[value]
