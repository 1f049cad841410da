"""What a simulation needs to know of a kind for each pod that it places, worked out once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from services.scheduling.evictions import EvictionOrder
from services.scheduling.grid import Grid
from services.scheduling.inter_pod import Gate, Neighbours, Rule
from services.scheduling.match_counts import Crowds, Trail
from services.scheduling.pod_classes import Kind
from services.scheduling.table import Mask, Numbers


@dataclass(slots=True)
class Size:
    """What all kinds of one size and placement share. For one row, a view beats numpy."""

    draws: list[tuple[memoryview, int]]
    """Each resource's free room, and what a pod takes."""
    admitted: memoryview
    """By a row's origin."""
    bookmark: int = 0
    """How far the search has come."""


@dataclass(slots=True)
class Profile:
    kind: Kind
    size: Size
    trail: Trail
    rules: tuple[Rule, ...]
    """None, unless its neighbours matter."""
    order: tuple[int, bool, int, int, int]

    def gates(self) -> list[Gate]:
        return [gate for rule in self.rules for gate in rule()]


class Profiles(dict[Kind, Profile]):
    def __init__(
        self, grid: Grid, crowds: Crowds, neighbours: Neighbours, evictions: EvictionOrder
    ) -> None:
        self._grid, self._crowds, self._neighbours = grid, crowds, neighbours
        self._evictions = evictions
        self._sizes: dict[object, Size] = {}

    def __missing__(self, kind: Kind) -> Profile:
        rules = tuple(self._neighbours.rules_of(kind))
        order = (-kind.shape.priority, not rules, *self._evictions.turn(kind.shape, kind.name))
        self[kind] = Profile(kind, self._size(kind), self._crowds.trails[kind], rules, order)
        return self[kind]

    def _size(self, kind: Kind) -> Size:
        grid, requests = self._grid, kind.requests.items()
        if (size := self._sizes.get(key := (kind.placement, *requests))) is None:
            draws = [(grid.free(name).data, amount) for name, amount in requests]
            size = self._sizes[key] = Size(draws, grid.admitted(kind.placement).data)
        return size


STROLL = 24
"""So many rows are quicker to try one by one than as an array."""


class Search:
    """Room only shrinks, but for a rollback. So a row that is too full for a size stays so."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._preference, self._origins = grid.preference.data, grid.origins.data
        self._bookmarks: list[tuple[Size, int]] = []
        """Where each stood before it moved."""

    @cached_property
    def _order(self) -> Numbers:
        """Real rows by rank, then imagined ones as they come."""
        real, rows = self._grid.real, len(self._grid.preference)
        best_first = np.argsort(-self._grid.ranks[:real], kind="stable")
        return np.concatenate((best_first, np.arange(real, rows)))

    @cached_property
    def _rows(self) -> list[int]:
        return list(self._order.tolist())

    def mark(self) -> int:
        return len(self._bookmarks)

    def roll_back(self, mark: int) -> None:
        while len(self._bookmarks) > mark:
            size, place = self._bookmarks.pop()
            size.bookmark = place

    def first(self, profile: Profile, gates: Sequence[Gate]) -> int | None:
        size = profile.size
        place = self._next(profile, size.bookmark, ())
        if place != size.bookmark:
            self._bookmarks.append((size, size.bookmark))
            size.bookmark = place
        if gates:
            place = self._next(profile, place, gates)
        return self._rows[place] if place < self._grid.size else None

    def best_of(self, kind: Kind, gates: Sequence[Gate], rows: Numbers) -> int | None:
        scores = self._grid.preference[rows] * self.fitting(kind, gates, rows)
        return int(rows[scores.argmax()]) if scores.any() else None

    def takes(self, size: Size, gates: Sequence[Gate], row: int) -> bool:
        has_room = all(free[row] >= amount for free, amount in size.draws)
        return has_room and self._is_open(size, gates, row)

    def fitting(self, kind: Kind, gates: Sequence[Gate], rows: slice | Numbers) -> Mask:
        grid = self._grid
        mask = grid.admits(kind.placement, rows) & (grid.preference[rows] > 0)
        for resource, amount in kind.requests.items():
            mask &= grid.free(resource)[rows] >= amount
        for gate in gates:
            mask &= gate.open[gate.codes[rows]]
        return mask

    def _next(self, profile: Profile, start: int, gates: Sequence[Gate]) -> int:
        """The first place in the order, from `start` on, that takes the pod; or the end."""
        rows, size, end = self._rows, profile.size, self._grid.size
        stop = min(end, start + STROLL)
        for place in range(start, stop):
            row = rows[place]
            for free, amount in size.draws:
                if free[row] < amount:
                    break
            else:
                if self._is_open(size, gates, row):
                    return place
        while stop < end:
            start, stop = stop, min(end, stop + 16 * (stop - start))
            fits = self.fitting(profile.kind, gates, self._order[start:stop])
            if fits[first := int(fits.argmax())]:
                return start + first
        return end

    def _is_open(self, size: Size, gates: Sequence[Gate], row: int) -> bool:
        for codes, is_open in gates:
            if not is_open[codes[row]]:
                return False
        return bool(self._preference[row] and size.admitted[self._origins[row]])
