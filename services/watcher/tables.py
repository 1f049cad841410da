"""What the world holds and the log does not yet. Only differences ever become events."""

from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain
from typing import Generic, Protocol, TypeVar

from events.entries import encode
from events.observations import Changes
from events.state import State

MOST_ITEMS = 2000
MOST_BYTES = 512 * 1024
"""Half of what NATS takes in one message by default."""


class Named(Protocol):
    """A fact that a table can hold."""

    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=Named)


class Table(Generic[T]):
    """One table of the state, with the changes to it that are yet to be logged."""

    def __init__(self, kind: type[Changes[T]], state: State, on_change: Callable[[], None]) -> None:
        self.pending: dict[str, T | None] = {}
        """None stands for gone. An item stays here until its append has returned."""
        self._kind = kind
        self._state = state
        self._on_change = on_change

    @property
    def logged(self) -> Mapping[str, T]:
        table: Mapping[str, T] = getattr(self._state, self._kind.table)
        return table

    def latest(self, name: str) -> T | None:
        return self.pending.get(name, self.logged.get(name))

    def put(self, fact: T) -> None:
        self._set(fact.name, fact)

    def drop(self, name: str) -> None:
        self._set(name, None)

    def drop_all(self, names: Collection[str]) -> None:
        """Drop names that are logged or pending, much faster than one by one."""
        if names:
            self.pending.update(dict.fromkeys(names))
            self._on_change()

    def keep_only(self, names: Collection[str], prefix: str = "") -> None:
        known = chain(self.logged, self.pending)
        self.drop_all([name for name in known if name not in names and name.startswith(prefix)])

    def events(self, taken: Mapping[str, T | None]) -> Iterator[tuple[Changes[T], int]]:
        """Each event with its size in bytes. They are made one by one, as they are asked for."""
        logged, size = self.logged, 0
        differences: list[tuple[str, T | None]] = []
        for name, fact in taken.items():
            if logged.get(name) != fact:
                own_size = len(encode(fact or name)) + 1
                if differences and (size + own_size > MOST_BYTES or len(differences) == MOST_ITEMS):
                    yield self._event(differences), size
                    differences, size = [], 0
                differences.append((name, fact))
                size += own_size
        if differences:
            yield self._event(differences), size

    def settle(self, taken: Mapping[str, T | None]) -> None:
        self.pending = {
            name: fact
            for name, fact in self.pending.items()
            if name not in taken or taken[name] is not fact
        }

    def _set(self, name: str, fact: T | None) -> None:
        if name in self.pending or self.logged.get(name) != fact:
            self.pending[name] = fact
            self._on_change()

    def _event(self, differences: list[tuple[str, T | None]]) -> Changes[T]:
        return self._kind(
            seen=tuple(fact for _, fact in differences if fact),
            gone=tuple(name for name, fact in differences if not fact),
        )
