"""A scratch copy of the cluster, in which pods are placed and nodes come and go."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from events.state import State
from services.scheduling.blueprints import Blueprint
from services.scheduling.crowds import Crowds
from services.scheduling.grid import Grid
from services.scheduling.kinds import Kind
from services.scheduling.neighbours import Neighbours
from services.scheduling.profiles import Profiles
from services.scheduling.search import Search
from services.scheduling.snapshot import Snapshot
from services.scheduling.table import Mask, Numbers

Wants = dict[Kind, int]
"""How many pods of each kind have no place yet."""


Move = tuple[Kind, int, int]
"""A kind, a row, and how many pods went there."""


class Mark(NamedTuple):
    moves: int
    size: int
    drains: int
    searches: int


class Simulation:
    def __init__(
        self,
        state: State,
        snapshot: Snapshot,
        guests: Collection[Kind] = (),
        blueprints: Sequence[Blueprint] = (),
        spare: int = 0,
    ) -> None:
        """`guests` must hold every kind that will be placed and that no node has yet."""
        self.snapshot = snapshot
        self.grid = Grid(snapshot, blueprints, spare)
        self.moves: list[Move] = []
        self.received: dict[int, int] = {}
        """How many pods have been placed on each row."""
        daemons = (kind for blueprint in blueprints for kind in blueprint.daemons)
        self._crowds = Crowds(snapshot, state.namespaces, {*guests, *daemons})
        self.neighbours = Neighbours(self.grid, self._crowds)
        self._profiles = Profiles(self.grid, self.neighbours)
        self._drains: list[tuple[int, int, Wants]] = []
        self._search = Search(self.grid)

    def add_node(self, blueprint: Blueprint, zone: str) -> int:
        row = self.grid.add(blueprint, zone)
        for kind in blueprint.daemons:
            self._crowds.move(kind, row, 1)
        return row

    def close(self, node: str) -> None:
        """Place nothing on a node."""
        if (row := self.snapshot.table.row_of.get(node)) is not None:
            self.grid.preference[row] = 0

    def drain(self, node: str) -> Wants:
        """Taint a node and lift its pods. It still stands, so spread still counts it."""
        row, site = self.snapshot.table.row_of[node], self.snapshot.sites[node]
        if self.grid.tainted[row]:
            return {}
        lifted = {kind: count for kind, count in site.kinds.items() if kind.moves}
        self._drains.append((row, int(self.grid.preference[row]), lifted))
        self.grid.preference[row] = 0
        self.grid.set_tainted(row, True)
        for kind, count in lifted.items():
            self._crowds.move(kind, row, -count)
        return dict(lifted)

    def remove(self, node: str) -> Wants:
        """Take a node away for good. No rollback undoes this."""
        row, site = self.snapshot.table.row_of[node], self.snapshot.sites[node]
        if self.grid.standing[row]:
            self.grid.set_standing(row, False)
            for kind in site.fixtures:
                self._crowds.move(kind, row, -site.kinds[kind])
        return self.drain(node)

    def send_on(self, row: int) -> Wants:
        """Lift the pods that were placed on a row."""
        placed: Wants = {}
        for kind, target, pods in self.moves:
            if target == row:
                placed[kind] = placed.get(kind, 0) + pods
        for kind, pods in placed.items():
            self.put(kind, row, -pods)
        return placed

    def mark(self) -> Mark:
        return Mark(len(self.moves), self.grid.size, len(self._drains), self._search.mark())

    def roll_back(self, mark: Mark) -> None:
        while len(self.moves) > mark.moves:
            kind, row, pods = self.moves.pop()
            self._shift(kind, row, -pods)
        while self.grid.size > mark.size:
            for kind in self.grid.imagined[-1][0].daemons:
                self._crowds.move(kind, self.grid.size - 1, -1)
            self.grid.pop()
        while len(self._drains) > mark.drains:
            row, preference, lifted = self._drains.pop()
            self.grid.preference[row] = preference
            self.grid.set_tainted(row, False)
            for kind, count in lifted.items():
                self._crowds.move(kind, row, count)
        self._search.roll_back(mark.searches)

    def settle_all(self, wants: Mapping[Kind, int]) -> Wants:
        """Place what can be placed, and return the rest."""
        left = {kind: wants[kind] for kind in sorted(wants, key=self.hardest_first)}
        while True:
            placed = len(self.moves)
            left = {kind: rest for kind, pods in left.items() if (rest := self.settle(kind, pods))}
            # One pod's arrival can let another in, by affinity or by evening out a spread.
            hopeful = any(kind.shape.affinity or kind.shape.spread for kind in left)
            if not hopeful or placed == len(self.moves):
                return left

    def hardest_first(self, kind: Kind) -> tuple[int, bool, int, int]:
        return self._profiles[kind].order

    def settle(self, kind: Kind, pods: int, rows: Numbers | None = None) -> int:
        """Place pods of one kind, on any rows or on the given ones. Returns how many are left."""
        profile, search = self._profiles[kind], self._search
        particular = profile.is_particular
        while pods:
            gates = list(self.neighbours.gates(kind)) if particular else []
            row = (
                search.first(kind, profile, gates)
                if rows is None
                else search.best_of(kind, gates, rows)
            )
            if row is None:
                break
            placed = 1 if particular or pods == 1 else min(pods, self._holds(kind, row))
            self.put(kind, row, placed)
            pods -= placed
        return pods

    def put(self, kind: Kind, row: int, pods: int) -> None:
        self.moves.append((kind, row, pods))
        self._shift(kind, row, pods)

    def fits(self, kind: Kind, rows: Numbers | None = None) -> Mask:
        """Where one more such pod could go."""
        chosen = slice(self.grid.size) if rows is None else rows
        return self._search.fitting(kind, list(self.neighbours.gates(kind)), chosen)

    def takes(self, kind: Kind, row: int) -> bool:
        return self._search.takes(
            kind, self._profiles[kind], list(self.neighbours.gates(kind)), row
        )

    def capacity(self, kind: Kind, rows: Numbers, most: int) -> int:
        """How many such pods, up to `most`, the rows have room for if no other kind comes."""
        room = np.full(len(rows), 1 if self.neighbours.keeps_apart(kind) else most)
        for resource, amount in kind.requests.items():
            np.minimum(room, self.grid.free(resource)[rows] // amount, out=room)
        usable = self.grid.admits(kind.placement, rows) & (self.grid.preference[rows] > 0)
        return min(most, int(room[usable].sum()))

    def _holds(self, kind: Kind, row: int) -> int:
        return min(free[row] // amount for free, amount in self._profiles[kind].draws)

    def _shift(self, kind: Kind, row: int, pods: int) -> None:
        for free, amount in self._profiles[kind].draws:
            free[row] -= amount * pods
        self.received[row] = self.received.get(row, 0) + pods
        self._crowds.move(kind, row, pods)
