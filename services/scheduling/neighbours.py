"""The scheduler's tests that depend on other pods: ports, affinity, anti-affinity and spread."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from events.shapes import Shape, Spread
from services.scheduling.crowds import Crowd, Crowds
from services.scheduling.grid import Grid
from services.scheduling.kinds import Kind
from services.scheduling.matching import HOSTNAME, matches
from services.scheduling.table import Mask, Numbers


class Gate(NamedTuple):
    """Lets a pod onto a row if `open[codes[row]]`."""

    codes: Numbers
    open: Mask


class Neighbours:
    def __init__(self, grid: Grid, crowds: Crowds) -> None:
        self._grid, self._crowds = grid, crowds
        self._rows = np.arange(len(grid.preference))
        self._counted: dict[object, tuple[int, Mask, Numbers]] = {}

    def matter_to(self, kind: Kind) -> bool:
        shape = kind.shape
        own = shape.host_ports or shape.affinity or shape.anti_affinity or shape.spread
        return bool(own or self._crowds.repelling(kind) or self._squatted(shape))

    def keeps_apart(self, kind: Kind) -> bool:
        """Whether no two pods of a kind can share a node."""
        shape = kind.shape
        apart = any(self._crowds.selects(term, shape) for term in shape.anti_affinity)
        return apart or bool(shape.host_ports)

    def likely_on_a_node(self, kind: Kind) -> int | None:
        """How many of a kind its own rules will probably let onto one new node, if they care."""
        skews = [each.max_skew for each in kind.shape.spread if each.topology_key == HOSTNAME]
        return 1 if self.keeps_apart(kind) else min(skews, default=None)

    def gates(self, kind: Kind) -> Iterator[Gate]:
        shape, crowds = kind.shape, self._crowds
        if shape.host_ports or self._squatted(shape):
            row_of = self._grid.snapshot.table.row_of
            vacant = np.ones(len(self._rows), np.bool_)
            vacant[list(crowds.clashing(shape.host_ports))] = False
            vacant[[row_of[node] for node in self._squatted(shape)]] = False
            yield Gate(self._rows, vacant)
        for term in shape.anti_affinity:
            yield self._away_from(crowds.selected((term,)), term.topology_key)
        for term, owners in crowds.repelling(kind):
            yield self._away_from(crowds.owning(term, owners), term.topology_key)
        if shape.affinity:
            yield from self._affinity(shape)
        for spread in shape.spread:
            yield self._spread(shape, spread)

    def _squatted(self, shape: Shape) -> Collection[str]:
        """The room of expendable pods counts as free, but not to a pod that preempts none."""
        return () if shape.preempts else self._grid.snapshot.with_expendables

    def _away_from(self, crowd: Crowd, key: str) -> Gate:
        codes, occupied = self._occupied(crowd, key)
        return Gate(codes, ~occupied)

    def _occupied(self, crowd: Crowd, key: str) -> Gate:
        domains = self._grid.domains(key)
        occupied = np.zeros(domains.count, np.bool_)
        occupied[domains.codes[np.fromiter(crowd, np.int64, len(crowd))]] = True
        occupied[0] = False
        return Gate(domains.codes, occupied)

    def _affinity(self, shape: Shape) -> list[Gate]:
        crowd = self._crowds.selected(shape.affinity)
        gates = [self._occupied(crowd, term.topology_key) for term in shape.affinity]
        is_first = not any(gate.open.any() for gate in gates)
        # The first of a set of pods that seek one another may start wherever the keys are.
        if is_first and all(self._crowds.selects(term, shape) for term in shape.affinity):
            for gate in gates:
                gate.open[1:] = True
        return gates

    def _spread(self, shape: Shape, spread: Spread) -> Gate:
        domains = self._grid.domains(spread.topology_key)
        counted, present = self._counted_by(shape, spread)
        # The scheduler counts no pods at all for an empty selector.
        crowd = self._crowds.spread_out(spread, shape.namespace) if spread.selector else {}
        rows = np.fromiter(crowd, np.int64, len(crowd))
        pods = np.fromiter(crowd.values(), np.int64, len(crowd)) * counted[rows]
        counts = np.bincount(domains.codes[rows], pods, domains.count)
        few_domains = len(present) < spread.min_domains
        least = 0 if few_domains or len(present) > len(crowd) else counts[present].min()
        within_skew = counts <= least + spread.max_skew - matches(spread.selector, shape.labels)
        within_skew[0] = False
        return Gate(domains.codes, within_skew)

    def _counted_by(self, shape: Shape, spread: Spread) -> tuple[Mask, Numbers]:
        """The rows that a constraint counts, and the domains that they make."""
        grid, keys = self._grid, tuple(each.topology_key for each in shape.spread)
        placement = grid.snapshot.catalog.spread_placement(
            shape, spread.honors_affinity, spread.honors_taints
        )
        cache_key = placement, keys, spread.topology_key, spread.honors_taints
        version = grid.version + (grid.taintings if spread.honors_taints else 0)
        cached = self._counted.get(cache_key)
        if cached is None or cached[0] != version:
            counted = grid.standing & grid.admits(placement, slice(None))
            if spread.honors_taints:
                counted &= ~grid.tainted
            for key in keys:
                counted &= grid.domains(key).codes > 0
            nodes_in = np.bincount(grid.domains(spread.topology_key).codes[counted])
            cached = self._counted[cache_key] = version, counted, np.flatnonzero(nodes_in)
        return cached[1:]
