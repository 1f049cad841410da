"""What a simulation needs to know of a kind for each pod that it places, worked out once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from services.scheduling.evictions import EvictionOrder
from services.scheduling.grid import Grid
from services.scheduling.inter_pod import InterPodFilter, InterPodFilters, OpenDomains
from services.scheduling.match_counts import PlacementLog, PodMatcher
from services.scheduling.pod_classes import PodClass
from services.scheduling.table import Mask, Numbers


@dataclass(slots=True)
class FitState:
    """What all kinds of one size and placement share. For one row, a view beats numpy."""

    draws: list[tuple[memoryview, int]]
    """Each resource's free room, and what a pod takes."""
    admitted: memoryview
    """By a row's origin."""
    bookmark: int = 0
    """How far the search has come."""


@dataclass(slots=True)
class PreFilterState:
    pod_class: PodClass
    size: FitState
    placements: PlacementLog
    rules: tuple[InterPodFilter, ...]
    """None, unless its neighbours matter."""
    order: tuple[int, bool, int, int, int]

    def domain_filters(self) -> list[OpenDomains]:
        return [domain_filter for rule in self.rules for domain_filter in rule()]


class PreFilterStates(dict[PodClass, PreFilterState]):
    def __init__(
        self, grid: Grid, matcher: PodMatcher, inter_pod: InterPodFilters, evictions: EvictionOrder
    ) -> None:
        self._grid, self._matcher, self._inter_pod = grid, matcher, inter_pod
        self._evictions = evictions
        self._sizes: dict[object, FitState] = {}

    def __missing__(self, pod_class: PodClass) -> PreFilterState:
        rules = tuple(self._inter_pod.rules_of(pod_class))
        order = (
            -pod_class.shape.priority,
            not rules,
            *self._evictions.turn(pod_class.shape, pod_class.name),
        )
        self[pod_class] = PreFilterState(
            pod_class, self._size(pod_class), self._matcher.placement_logs[pod_class], rules, order
        )
        return self[pod_class]

    def _size(self, pod_class: PodClass) -> FitState:
        grid, requests = self._grid, pod_class.requests.items()
        if (size := self._sizes.get(key := (pod_class.placement, *requests))) is None:
            draws = [(grid.free(name).data, amount) for name, amount in requests]
            size = self._sizes[key] = FitState(draws, grid.admitted(pod_class.placement).data)
        return size


STROLL = 24
"""So many rows are quicker to try one by one than as an array."""


class FirstFit:
    """Room only shrinks, but for a rollback. So a row that is too full for a size stays so."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._preference, self._origins = grid.preference.data, grid.origins.data
        self._bookmarks: list[tuple[FitState, int]] = []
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

    def first(self, prefilter: PreFilterState, domain_filters: Sequence[OpenDomains]) -> int | None:
        size = prefilter.size
        place = self._next(prefilter, size.bookmark, ())
        if place != size.bookmark:
            self._bookmarks.append((size, size.bookmark))
            size.bookmark = place
        if domain_filters:
            place = self._next(prefilter, place, domain_filters)
        return self._rows[place] if place < self._grid.size else None

    def best_of(
        self, pod_class: PodClass, domain_filters: Sequence[OpenDomains], rows: Numbers
    ) -> int | None:
        scores = self._grid.preference[rows] * self.fitting(pod_class, domain_filters, rows)
        return int(rows[scores.argmax()]) if scores.any() else None

    def takes(self, size: FitState, domain_filters: Sequence[OpenDomains], row: int) -> bool:
        has_room = all(free[row] >= amount for free, amount in size.draws)
        return has_room and self._is_open(size, domain_filters, row)

    def fitting(
        self, pod_class: PodClass, domain_filters: Sequence[OpenDomains], rows: slice | Numbers
    ) -> Mask:
        grid = self._grid
        mask = grid.admits(pod_class.placement, rows) & (grid.preference[rows] > 0)
        for resource, amount in pod_class.requests.items():
            mask &= grid.free(resource)[rows] >= amount
        for domain_filter in domain_filters:
            mask &= domain_filter.open[domain_filter.codes[rows]]
        return mask

    def _next(
        self, prefilter: PreFilterState, start: int, domain_filters: Sequence[OpenDomains]
    ) -> int:
        """The first place in the order, from `start` on, that takes the pod; or the end."""
        rows, size, end = self._rows, prefilter.size, self._grid.size
        stop = min(end, start + STROLL)
        for place in range(start, stop):
            row = rows[place]
            for free, amount in size.draws:
                if free[row] < amount:
                    break
            else:
                if self._is_open(size, domain_filters, row):
                    return place
        while stop < end:
            start, stop = stop, min(end, stop + 16 * (stop - start))
            fits = self.fitting(prefilter.pod_class, domain_filters, self._order[start:stop])
            if fits[first := int(fits.argmax())]:
                return start + first
        return end

    def _is_open(self, size: FitState, domain_filters: Sequence[OpenDomains], row: int) -> bool:
        for codes, is_open in domain_filters:
            if not is_open[codes[row]]:
                return False
        return bool(self._preference[row] and size.admitted[self._origins[row]])
