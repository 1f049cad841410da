"""A copy of the state that another thread can read while the follower moves on."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from events.base import Value
from events.entries import Entry
from events.state import State

T = TypeVar("T")


class Replica:
    """Has its own tables, but shares the facts in them, which never change."""

    def __init__(self, state: State) -> None:
        self._fields = _fields_of(state)
        self._state: State | None = None
        self._entries: list[Entry] = []
        self._is_lost = False

    def follow(self, entry: Entry | None) -> None:
        """Takes each entry that the follower applies. None means that its state was replaced."""
        self._is_lost |= entry is None
        if entry and not self._is_lost:
            self._entries.append(entry)

    async def read(self, reader: Callable[[State], T]) -> T:
        """Calls `reader` in a thread, with the state as it is now. One read runs at a time."""
        entries, self._entries = self._entries, []

        def catch_up_and_read() -> T:
            if self._state is None:
                self._state, self._fields = State(**self._fields), {}
            for entry in entries:
                self._state.apply(entry)
            return reader(self._state)

        return await asyncio.to_thread(catch_up_and_read)


def _fields_of(struct: msgspec.Struct) -> dict[str, Any]:
    return {name: _copy(getattr(struct, name)) for name in struct.__struct_fields__}


def _copy(value: Any) -> Any:
    if isinstance(value, Value):
        return value
    if isinstance(value, dict):
        return {key: _copy(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_copy(each) for each in value]
    is_mutable = isinstance(value, msgspec.Struct) and not value.__struct_config__.frozen
    return type(value)(**_fields_of(value)) if is_mutable else value
