"""A scratch copy of the cluster, in which pods are placed and nodes come and go."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from events.state import State
from services.scheduling.evictions import EvictionOrder
from services.scheduling.first_fit import FirstFit, PreFilterState, PreFilterStates
from services.scheduling.grid import Grid
from services.scheduling.inter_pod import InterPodFilters
from services.scheduling.match_counts import PodMatcher
from services.scheduling.pod_classes import PodClass
from services.scheduling.snapshot import Snapshot
from services.scheduling.table import Mask, Numbers
from services.scheduling.template_nodes import TemplateNodeInfo

PodCounts = dict[PodClass, int]
"""How many pods of each kind have no place yet."""


PlacedPods = tuple[PodClass, int, int]
"""A kind, a row, and how many pods went there."""


class Savepoint(NamedTuple):
    moves: int
    size: int
    drains: int
    searches: int


class Simulation:
    def __init__(
        self,
        state: State,
        snapshot: Snapshot,
        guests: Collection[PodClass] = (),
        template_nodes: Sequence[TemplateNodeInfo] = (),
        spare: int = 0,
    ) -> None:
        """`guests` must hold every kind that will be placed and that no node has yet."""
        self.snapshot = snapshot
        self.grid = Grid(snapshot, template_nodes, spare)
        self.moves: list[PlacedPods] = []
        self.received: dict[int, int] = {}
        """How many pods have been placed on each row."""
        daemons = (
            pod_class for template_node in template_nodes for pod_class in template_node.daemons
        )
        matcher = PodMatcher(snapshot, state.namespaces, {*guests, *daemons})
        self.inter_pod = InterPodFilters(self.grid, matcher)
        self._placement_logs = matcher.placement_logs
        self.evictions = EvictionOrder(state)
        self._prefilters = PreFilterStates(self.grid, matcher, self.inter_pod, self.evictions)
        self._drains: list[tuple[int, int, PodCounts]] = []
        self._search = FirstFit(self.grid)

    def add_node(self, template_node: TemplateNodeInfo, zone: str) -> int:
        row = self.grid.add(template_node, zone)
        for pod_class in template_node.daemons:
            self._placement_logs[pod_class].move(row, 1)
        return row

    def close(self, node: str) -> None:
        """Place nothing on a node."""
        if (row := self.snapshot.table.row_of.get(node)) is not None:
            self.grid.preference[row] = 0

    def drain(self, node: str) -> PodCounts:
        """Taint a node and lift its pods. It still stands, so spread still counts it."""
        row, node_info = self.snapshot.table.row_of[node], self.snapshot.node_infos[node]
        if self.grid.tainted[row]:
            return {}
        lifted = {
            pod_class: count for pod_class, count in node_info.pod_counts.items() if pod_class.moves
        }
        self._drains.append((row, int(self.grid.preference[row]), lifted))
        self.grid.preference[row] = 0
        self.grid.set_tainted(row, True)
        for pod_class, count in lifted.items():
            self._placement_logs[pod_class].move(row, -count)
        return dict(lifted)

    def remove(self, node: str) -> PodCounts:
        """Take a node away for good. No rollback undoes this."""
        row, node_info = self.snapshot.table.row_of[node], self.snapshot.node_infos[node]
        if self.grid.standing[row]:
            self.grid.set_standing(row, False)
            for pod_class in node_info.fixtures:
                self._placement_logs[pod_class].move(row, -node_info.pod_counts[pod_class])
        return self.drain(node)

    def make_way(self, nodes: Sequence[str]) -> None:
        """These nodes go in any case, and their pods take what room they can."""
        for lifted in [self.with_guests(node, self.drain(node)) for node in nodes]:
            self.settle_all(lifted)

    def with_guests(self, node: str, pod_counts: PodCounts) -> PodCounts:
        """Lift the pods that an earlier drain sent to this node: they move on with its own."""
        row = self.snapshot.table.row_of.get(node, -1)
        if not self.received.get(row):
            return pod_counts
        placed: PodCounts = {}
        for pod_class, target, pods in self.moves:
            if target == row:
                placed[pod_class] = placed.get(pod_class, 0) + pods
        for pod_class, pods in placed.items():
            self.put(pod_class, row, -pods)
        return pod_counts | {
            pod_class: pod_counts.get(pod_class, 0) + pods for pod_class, pods in placed.items()
        }

    def mark(self) -> Savepoint:
        return Savepoint(len(self.moves), self.grid.size, len(self._drains), self._search.mark())

    def roll_back(self, mark: Savepoint) -> None:
        while len(self.moves) > mark.moves:
            pod_class, row, pods = self.moves.pop()
            self._shift(self._prefilters[pod_class], row, -pods)
        while self.grid.size > mark.size:
            for pod_class in self.grid.imagined[-1][0].daemons:
                self._placement_logs[pod_class].move(self.grid.size - 1, -1)
            self.grid.pop()
        while len(self._drains) > mark.drains:
            row, preference, lifted = self._drains.pop()
            self.grid.preference[row] = preference
            self.grid.set_tainted(row, False)
            for pod_class, count in lifted.items():
                self._placement_logs[pod_class].move(row, count)
        self._search.roll_back(mark.searches)

    def settle_all(self, pod_counts: Mapping[PodClass, int]) -> PodCounts:
        """Place what can be placed, and return the rest."""
        left = {
            pod_class: pod_counts[pod_class]
            for pod_class in sorted(pod_counts, key=self.hardest_first)
        }
        while True:
            placed = len(self.moves)
            left = {
                pod_class: rest
                for pod_class, pods in left.items()
                if (rest := self.settle(pod_class, pods))
            }
            # One pod's arrival can let another in, by affinity or by evening out a spread.
            hopeful = any(pod_class.shape.affinity or pod_class.shape.spread for pod_class in left)
            if not hopeful or placed == len(self.moves):
                return left

    def hardest_first(self, pod_class: PodClass) -> tuple[int, bool, int, int, int]:
        return self._prefilters[pod_class].order

    def settle(self, pod_class: PodClass, pods: int, rows: Numbers | None = None) -> int:
        """Place pods of one kind, on any rows or on the given ones. Returns how many are left."""
        prefilter, search = self._prefilters[pod_class], self._search
        particular = bool(prefilter.rules)
        while pods:
            domain_filters = prefilter.domain_filters() if particular else ()
            row = (
                search.first(prefilter, domain_filters)
                if rows is None
                else search.best_of(pod_class, domain_filters, rows)
            )
            if row is None:
                break
            placed = 1 if particular or pods == 1 else min(pods, _holds(prefilter, row))
            self.moves.append((pod_class, row, placed))
            self._shift(prefilter, row, placed)
            pods -= placed
        return pods

    def put(self, pod_class: PodClass, row: int, pods: int) -> None:
        self.moves.append((pod_class, row, pods))
        self._shift(self._prefilters[pod_class], row, pods)

    def fits(self, pod_class: PodClass, rows: Numbers | None = None) -> Mask:
        """Where one more such pod could go."""
        chosen = slice(self.grid.size) if rows is None else rows
        return self._search.fitting(pod_class, self._prefilters[pod_class].domain_filters(), chosen)

    def takes(self, pod_class: PodClass, row: int) -> bool:
        prefilter = self._prefilters[pod_class]
        return self._search.takes(prefilter.size, prefilter.domain_filters(), row)

    def zones_open_to(self, pod_class: PodClass, template_node: TemplateNodeInfo) -> list[str]:
        """Where a new node would suit the pod, by its labels and by the other pods there."""
        zones = template_node.zones_for(pod_class.placement)
        ties = self.inter_pod.ties_of(pod_class) if len(template_node.variants) > 1 else ()

        def is_open(zone: str) -> bool:
            mark, row = self.mark(), self.add_node(template_node, zone)
            found = all(
                domain_filter.open[domain_filter.codes[row]]
                for rule in ties
                for domain_filter in rule()
            )
            self.roll_back(mark)
            return found

        return list(filter(is_open, zones)) if ties else zones

    def capacity(self, pod_class: PodClass, rows: Numbers, most: int) -> int:
        """How many such pods, up to `most`, the rows have room for if no other kind comes."""
        room = np.full(len(rows), 1 if self.inter_pod.keeps_apart(pod_class) else most)
        for resource, amount in pod_class.requests.items():
            np.minimum(room, self.grid.free(resource)[rows] // amount, out=room)
        usable = self.grid.admits(pod_class.placement, rows) & (self.grid.preference[rows] > 0)
        return min(most, int(room[usable].sum()))

    def _shift(self, prefilter: PreFilterState, row: int, pods: int) -> None:
        for free, amount in prefilter.size.draws:
            free[row] -= amount * pods
        self.received[row] = self.received.get(row, 0) + pods
        prefilter.placements.move(row, pods)


def _holds(prefilter: PreFilterState, row: int) -> int:
    return min(free[row] // amount for free, amount in prefilter.size.draws)
