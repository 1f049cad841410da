"""What a simulation needs to know of a kind for each pod that it places, worked out once."""

from dataclasses import dataclass
from typing import NamedTuple

from services.scheduling.grid import Grid
from services.scheduling.kinds import Kind
from services.scheduling.neighbours import Neighbours

Draws = list[tuple[memoryview, int]]
"""Each resource's free room, and what a pod takes. For one row, a view beats numpy."""


@dataclass(slots=True)
class Bookmark:
    """How far the search has come, for all kinds of one size and placement."""

    place: int = 0


class Profile(NamedTuple):
    draws: Draws
    bookmark: Bookmark
    is_particular: bool
    """Whether its neighbours matter."""
    order: tuple[int, bool, int, int]


class Profiles(dict[Kind, Profile]):
    def __init__(self, grid: Grid, neighbours: Neighbours) -> None:
        self._grid, self._neighbours = grid, neighbours
        self._sizes: dict[object, tuple[Draws, Bookmark]] = {}

    def __missing__(self, kind: Kind) -> Profile:
        requests, is_particular = kind.requests, self._neighbours.matter_to(kind)
        if (alike := self._sizes.get(key := (kind.placement, *requests.items()))) is None:
            draws = [(self._grid.free(name).data, amount) for name, amount in requests.items()]
            alike = self._sizes[key] = draws, Bookmark()
        size = -requests.get("cpu", 0), -requests.get("memory", 0)
        order = (-kind.shape.priority, not is_particular, *size)
        self[kind] = Profile(*alike, is_particular, order)
        return self[kind]
