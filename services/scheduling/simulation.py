"""A scratch copy of the cluster, in which pods are placed and nodes come and go."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from events.state import State
from services.scheduling.evictions import EvictionOrder
from services.scheduling.first_fit import Profile, Profiles, Search
from services.scheduling.grid import Grid
from services.scheduling.inter_pod import Neighbours
from services.scheduling.match_counts import Crowds
from services.scheduling.pod_classes import Kind
from services.scheduling.snapshot import Snapshot
from services.scheduling.table import Mask, Numbers
from services.scheduling.template_nodes import Blueprint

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
        crowds = Crowds(snapshot, state.namespaces, {*guests, *daemons})
        self.neighbours = Neighbours(self.grid, crowds)
        self._trails = crowds.trails
        self.evictions = EvictionOrder(state)
        self._profiles = Profiles(self.grid, crowds, self.neighbours, self.evictions)
        self._drains: list[tuple[int, int, Wants]] = []
        self._search = Search(self.grid)

    def add_node(self, blueprint: Blueprint, zone: str) -> int:
        row = self.grid.add(blueprint, zone)
        for kind in blueprint.daemons:
            self._trails[kind].move(row, 1)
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
            self._trails[kind].move(row, -count)
        return dict(lifted)

    def remove(self, node: str) -> Wants:
        """Take a node away for good. No rollback undoes this."""
        row, site = self.snapshot.table.row_of[node], self.snapshot.sites[node]
        if self.grid.standing[row]:
            self.grid.set_standing(row, False)
            for kind in site.fixtures:
                self._trails[kind].move(row, -site.kinds[kind])
        return self.drain(node)

    def make_way(self, nodes: Sequence[str]) -> None:
        """These nodes go in any case, and their pods take what room they can."""
        for lifted in [self.with_guests(node, self.drain(node)) for node in nodes]:
            self.settle_all(lifted)

    def with_guests(self, node: str, wants: Wants) -> Wants:
        """Lift the pods that an earlier drain sent to this node: they move on with its own."""
        row = self.snapshot.table.row_of.get(node, -1)
        if not self.received.get(row):
            return wants
        placed: Wants = {}
        for kind, target, pods in self.moves:
            if target == row:
                placed[kind] = placed.get(kind, 0) + pods
        for kind, pods in placed.items():
            self.put(kind, row, -pods)
        return wants | {kind: wants.get(kind, 0) + pods for kind, pods in placed.items()}

    def mark(self) -> Mark:
        return Mark(len(self.moves), self.grid.size, len(self._drains), self._search.mark())

    def roll_back(self, mark: Mark) -> None:
        while len(self.moves) > mark.moves:
            kind, row, pods = self.moves.pop()
            self._shift(self._profiles[kind], row, -pods)
        while self.grid.size > mark.size:
            for kind in self.grid.imagined[-1][0].daemons:
                self._trails[kind].move(self.grid.size - 1, -1)
            self.grid.pop()
        while len(self._drains) > mark.drains:
            row, preference, lifted = self._drains.pop()
            self.grid.preference[row] = preference
            self.grid.set_tainted(row, False)
            for kind, count in lifted.items():
                self._trails[kind].move(row, count)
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

    def hardest_first(self, kind: Kind) -> tuple[int, bool, int, int, int]:
        return self._profiles[kind].order

    def settle(self, kind: Kind, pods: int, rows: Numbers | None = None) -> int:
        """Place pods of one kind, on any rows or on the given ones. Returns how many are left."""
        profile, search = self._profiles[kind], self._search
        particular = bool(profile.rules)
        while pods:
            gates = profile.gates() if particular else ()
            row = (
                search.first(profile, gates) if rows is None else search.best_of(kind, gates, rows)
            )
            if row is None:
                break
            placed = 1 if particular or pods == 1 else min(pods, _holds(profile, row))
            self.moves.append((kind, row, placed))
            self._shift(profile, row, placed)
            pods -= placed
        return pods

    def put(self, kind: Kind, row: int, pods: int) -> None:
        self.moves.append((kind, row, pods))
        self._shift(self._profiles[kind], row, pods)

    def fits(self, kind: Kind, rows: Numbers | None = None) -> Mask:
        """Where one more such pod could go."""
        chosen = slice(self.grid.size) if rows is None else rows
        return self._search.fitting(kind, self._profiles[kind].gates(), chosen)

    def takes(self, kind: Kind, row: int) -> bool:
        profile = self._profiles[kind]
        return self._search.takes(profile.size, profile.gates(), row)

    def zones_open_to(self, kind: Kind, blueprint: Blueprint) -> list[str]:
        """Where a new node would suit the pod, by its labels and by the other pods there."""
        zones = blueprint.zones_for(kind.placement)
        ties = self.neighbours.ties_of(kind) if len(blueprint.variants) > 1 else ()

        def is_open(zone: str) -> bool:
            mark, row = self.mark(), self.add_node(blueprint, zone)
            found = all(gate.open[gate.codes[row]] for rule in ties for gate in rule())
            self.roll_back(mark)
            return found

        return list(filter(is_open, zones)) if ties else zones

    def capacity(self, kind: Kind, rows: Numbers, most: int) -> int:
        """How many such pods, up to `most`, the rows have room for if no other kind comes."""
        room = np.full(len(rows), 1 if self.neighbours.keeps_apart(kind) else most)
        for resource, amount in kind.requests.items():
            np.minimum(room, self.grid.free(resource)[rows] // amount, out=room)
        usable = self.grid.admits(kind.placement, rows) & (self.grid.preference[rows] > 0)
        return min(most, int(room[usable].sum()))

    def _shift(self, profile: Profile, row: int, pods: int) -> None:
        for free, amount in profile.size.draws:
            free[row] -= amount * pods
        self.received[row] = self.received.get(row, 0) + pods
        profile.trail.move(row, pods)


def _holds(profile: Profile, row: int) -> int:
    return min(free[row] // amount for free, amount in profile.size.draws)
