"""What a simulation needs to know of a kind for each pod that it places, worked out once."""

from dataclasses import dataclass

from services.scheduling.crowds import Crowds, Trail
from services.scheduling.evictions import EvictionOrder
from services.scheduling.grid import Grid
from services.scheduling.kinds import Kind
from services.scheduling.neighbours import Gate, Neighbours, Rule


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
