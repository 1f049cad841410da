"""Look-ups derived from the state's tables.

Each keeps the order of its table, so that a state loaded from a checkpoint iterates exactly as one
folded from the start.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Generic, TypeVar

T = TypeVar("T")

JOURNAL_LENGTH = 20_000


class Index(Generic[T]):
    """Named items, grouped by a key such as a pod's node."""

    def __init__(self) -> None:
        self._buckets: dict[str, dict[str, T]] = {}

    def __getitem__(self, key: str) -> Mapping[str, T]:
        return self._buckets.get(key) or {}

    def add(self, key: str, name: str, item: T) -> None:
        self._buckets.setdefault(key, {})[name] = item

    def remove(self, key: str, name: str) -> None:
        bucket = self._buckets[key]
        del bucket[name]
        if not bucket:
            del self._buckets[key]


class Journal:
    """What changed at which position, so that a cache can refresh only that."""

    def __init__(self, position: int) -> None:
        self.start = position
        """A cache from before this position must be built anew."""
        self.latest = position
        """The position of the last event that did more than confirm the view."""
        self.tables: dict[str, int] = {}
        """The position of each table's last change."""
        self._nodes: dict[str, int] = {}

    def touch_node(self, name: str, position: int) -> None:
        if self._nodes.pop(name, None) is None and len(self._nodes) >= JOURNAL_LENGTH:
            self._nodes.clear()
            self.start = position
        self._nodes[name] = position

    def nodes_after(self, position: int) -> Iterator[str]:
        """The nodes that changed, or whose pods did, latest first."""
        for name, changed in reversed(self._nodes.items()):
            if changed <= position:
                return
            yield name


def without(table: dict[str, T], names: Iterable[str]) -> dict[str, T]:
    """A copy of the table, less these names."""
    rest = table.copy()
    for name in names:
        rest.pop(name, None)
    return rest
