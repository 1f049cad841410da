"""Carries committed entries to followers at once. It may lose, repeat or reorder them."""

from collections.abc import Awaitable, Callable
from typing import Protocol, runtime_checkable

from events.entries import Entry

Responder = Callable[[bytes], Awaitable[bytes]]


class Bus(Protocol):
    """Publishes entries. No call fails when the bus is down, since followers also poll SQL."""

    async def publish(self, cluster: str, entry: Entry) -> None: ...

    async def subscribe(self, cluster: str, on_entry: Callable[[Entry], None]) -> None: ...


@runtime_checkable
class RequestBus(Protocol):
    """A bus on which other programs can send requests to Tidemark."""

    async def serve(self, cluster: str, name: str, respond: Responder) -> None: ...


class LocalBus:
    """The bus for services that share a process."""

    def __init__(self) -> None:
        self._subscribers: dict[str, list[Callable[[Entry], None]]] = {}

    async def publish(self, cluster: str, entry: Entry) -> None:
        for on_entry in self._subscribers.get(cluster, ()):
            on_entry(entry)

    async def subscribe(self, cluster: str, on_entry: Callable[[Entry], None]) -> None:
        self._subscribers.setdefault(cluster, []).append(on_entry)
