"""The largest requests among the pods that a group's headroom is to be like.

Every decision asks, so each shape is read only once. The answer still depends on the state alone.
"""

from itertools import takewhile
from weakref import WeakKeyDictionary

from events.indexes import Journal
from events.observations import NamedShape
from events.state import State
from services.policies.spare import SparePodsLike

SLACK = 1000
"""How many forgotten shapes and policies the cache may hold, beyond one for each logged shape."""


class _Selection:
    """The shapes that one policy selects, and the one that asks for most of each resource."""

    def __init__(self, like: SparePodsLike) -> None:
        self._like = like
        self._selected: dict[str, NamedShape] = {}
        self._largest: dict[str, NamedShape] = {}

    def add(self, named: NamedShape) -> None:
        shape, like = named.shape, self._like
        if shape.namespace == like.namespace and shape.labels.get(like.label) == like.value:
            self._selected[named.name] = named
            for resource, amount in shape.requests.items():
                # The newest of equals is the last to be forgotten.
                known = self._largest.get(resource)
                if amount > 0 and (known is None or amount >= known.shape.requests[resource]):
                    self._largest[resource] = named

    def requests(self, shapes: dict[str, NamedShape]) -> dict[str, int]:
        if any(named.name not in shapes for named in self._largest.values()):
            selected, self._selected, self._largest = self._selected, {}, {}
            for named in selected.values():
                if named.name in shapes:
                    self.add(named)
        return {name: named.shape.requests[name] for name, named in sorted(self._largest.items())}


class _Cache:
    """The selections of one state, and the shapes that they have been given."""

    def __init__(self) -> None:
        self._read: dict[str, NamedShape] = {}
        self._selections: dict[SparePodsLike, _Selection] = {}

    def requests(self, shapes: dict[str, NamedShape], like: SparePodsLike) -> dict[str, int]:
        if len(self._read) + len(self._selections) > 2 * len(shapes) + SLACK:
            self._read, self._selections = {}, {}
        self._read_new(shapes)
        if like not in self._selections:
            self._selections[like] = _Selection(like)
            for named in shapes.values():
                self._selections[like].add(named)
        return self._selections[like].requests(shapes)

    def _read_new(self, shapes: dict[str, NamedShape]) -> None:
        # New shapes are at the table's end. So is one that was logged again, as another object.
        latest = reversed(shapes.values())
        new = list(takewhile(lambda named: self._read.get(named.name) is not named, latest))
        for named in reversed(new):
            self._read[named.name] = named
            for selection in self._selections.values():
                selection.add(named)


_caches: WeakKeyDictionary[Journal, _Cache] = WeakKeyDictionary()
"""Each state has a journal of its own, so a cache goes when its state does."""


def largest_requests(state: State, like: SparePodsLike) -> dict[str, int]:
    if state.journal not in _caches:
        _caches[state.journal] = _Cache()
    return _caches[state.journal].requests(state.shapes, like)
