"""A scratch copy of the cluster, in which pods are placed and nodes come and go."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from events.state import State
from services.scheduling.blueprints import Blueprint
from services.scheduling.crowds import Crowds
from services.scheduling.grid import Grid
from services.scheduling.kinds import Kind
from services.scheduling.matching import Placement
from services.scheduling.neighbours import Gate, Neighbours
from services.scheduling.profiles import Profiles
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
        self._last_row: dict[Placement, int] = {}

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
        return Mark(len(self.moves), self.grid.size, len(self._drains))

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
        self._last_row.clear()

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
        particular = self._profiles[kind].is_particular
        while pods:
            gates = list(self.neighbours.gates(kind)) if particular else []
            if (row := self._find(kind, gates, rows)) is None:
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
        fitting = self._fitting(kind, list(self.neighbours.gates(kind)), chosen)
        return fitting & (self.grid.preference[chosen] > 0)

    def takes(self, kind: Kind, row: int) -> bool:
        gates = list(self.neighbours.gates(kind))
        return bool(self.grid.admits(kind.placement, row)) and self._takes(kind, gates, row)

    def capacity(self, kind: Kind, rows: Numbers, most: int) -> int:
        """How many such pods, up to `most`, the rows have room for if no other kind comes."""
        room = np.full(len(rows), 1 if self.neighbours.keeps_apart(kind) else most)
        for resource, amount in kind.requests.items():
            np.minimum(room, self.grid.free(resource)[rows] // amount, out=room)
        usable = self.grid.admits(kind.placement, rows) & (self.grid.preference[rows] > 0)
        return min(most, int(room[usable].sum()))

    def _find(self, kind: Kind, gates: list[Gate], rows: Numbers | None) -> int | None:
        # The node that took the last pod often takes the next, and one row is quick to test.
        last = self._last_row.get(kind.placement) if rows is None else None
        if last is not None and self._takes(kind, gates, last):
            return last
        chosen = slice(self.grid.size) if rows is None else rows
        scores = self.grid.preference[chosen] * self._fitting(kind, gates, chosen)
        if not len(scores) or not scores[best := int(scores.argmax())]:
            return None
        if rows is not None:
            return int(rows[best])
        self._last_row[kind.placement] = best
        return best

    def _fitting(self, kind: Kind, gates: list[Gate], rows: slice | Numbers) -> Mask:
        mask = self.grid.admits(kind.placement, rows)
        for resource, amount in kind.requests.items():
            mask = mask & (self.grid.free(resource)[rows] >= amount)
        for gate in gates:
            mask &= gate.open[gate.codes[rows]]
        return mask

    def _takes(self, kind: Kind, gates: list[Gate], row: int) -> bool:
        for free, amount in self._profiles[kind].draws:
            if free[row] < amount:
                return False
        if gates and not all(gate.open[gate.codes[row]] for gate in gates):
            return False
        return bool(self.grid.preference.item(row))

    def _holds(self, kind: Kind, row: int) -> int:
        return min(free[row] // amount for free, amount in self._profiles[kind].draws)

    def _shift(self, kind: Kind, row: int, pods: int) -> None:
        for free, amount in self._profiles[kind].draws:
            free[row] -= amount * pods
        self.received[row] = self.received.get(row, 0) + pods
        self._crowds.move(kind, row, pods)
