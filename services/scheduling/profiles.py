"""What a simulation needs to know of a kind for each pod that it places, worked out once."""

from typing import NamedTuple

from services.scheduling.grid import Grid
from services.scheduling.kinds import Kind
from services.scheduling.neighbours import Neighbours


class Profile(NamedTuple):
    draws: list[tuple[memoryview, int]]
    """Each resource's free room, and what a pod takes. For one row, a view beats numpy."""
    is_particular: bool
    """Whether its neighbours matter."""
    order: tuple[int, bool, int, int]


class Profiles(dict[Kind, Profile]):
    def __init__(self, grid: Grid, neighbours: Neighbours) -> None:
        self._grid, self._neighbours = grid, neighbours

    def __missing__(self, kind: Kind) -> Profile:
        requests, is_particular = kind.requests, self._neighbours.matter_to(kind)
        draws = [(self._grid.free(name).data, amount) for name, amount in requests.items()]
        size = -requests.get("cpu", 0), -requests.get("memory", 0)
        self[kind] = Profile(draws, is_particular, (-kind.shape.priority, not is_particular, *size))
        return self[kind]
