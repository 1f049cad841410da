"""Finds the first node that fits a pod, quickly enough to place many thousands of pods."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from services.common.caching import cached_property
from services.scheduling.grid import Grid
from services.scheduling.inter_pod import InterPodFilter, InterPodFilters, OpenDomains
from services.scheduling.match_counts import PlacementLog, PodMatcher
from services.scheduling.matching import Placement
from services.scheduling.pod_classes import PodClass
from services.scheduling.table import Mask, Numbers

if TYPE_CHECKING:
    from services.scheduling.devices.filter import DeviceFilter


@dataclass(slots=True)
class FitState:
    """The search for a node, shared by all pod classes with the same requests and placement."""

    requests: list[tuple[memoryview, int]]
    """For each resource, its free amount by row and a pod's request. A view beats numpy here."""
    admitted: memoryview
    """Whether the pods' selectors and tolerations allow a node, indexed by `Grid.origins`."""
    cursor: int = 0
    """The position in the search order before which no node fits these pods."""


@dataclass(slots=True)
class PreFilterState:
    """What placing a pod of one class needs, worked out once for all of its pods."""

    pod_class: PodClass
    fit: FitState
    placements: PlacementLog
    filters: tuple[InterPodFilter, ...]
    """Empty unless the pod has device claims, or other pods restrict where it may go."""

    def domain_filters(self) -> list[OpenDomains]:
        return [domains for each in self.filters for domains in each()]


class PreFilterStates(dict[PodClass, PreFilterState]):
    """Each pod class's `PreFilterState`, made on first use."""

    def __init__(
        self,
        grid: Grid,
        matcher: PodMatcher,
        inter_pod: InterPodFilters,
        devices: Callable[[], "DeviceFilter"],
    ) -> None:
        self._devices = devices
        self._views, self._matcher, self._inter_pod = _Views(grid), matcher, inter_pod
        self._fit_states: dict[object, FitState] = {}

    def __missing__(self, pod_class: PodClass) -> PreFilterState:
        inter_pod = self._inter_pod
        placements = self._matcher.placement_logs[pod_class.seen_as or pod_class]
        filters = tuple(inter_pod.filters_of(pod_class)) if inter_pod.apply_to(pod_class) else ()
        if pod_class.claims:
            filters += (partial(self._devices().open_to, pod_class, pod_class.claims),)
        state = PreFilterState(pod_class, self._fit_state(pod_class), placements, filters)
        self[pod_class] = state
        return state

    def _fit_state(self, pod_class: PodClass) -> FitState:
        requests, view = pod_class.requests.items(), self._views
        if (fit := self._fit_states.get(key := (pod_class.placement, *requests))) is None:
            views = [(view[name], amount) for name, amount in requests]
            fit = self._fit_states[key] = FitState(views, view[pod_class.placement])
        return fit


class _Views(dict[str | Placement, memoryview]):
    """A grid's free amounts by resource, and its admitted nodes by placement."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def __missing__(self, key: str | Placement) -> memoryview:
        array = self._grid.free(key) if isinstance(key, str) else self._grid.admitted(key)
        return self.setdefault(key, array.data)


SCALAR_SCAN = 24
"""Up to this many rows are quicker to test one by one than as a numpy array."""


class FirstFit:
    """Searches a grid for a node. Free room only shrinks, so a search resumes at its cursor."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._preference, self._origins = grid.preference.data, grid.origins.data
        self._cursor_history: list[tuple[FitState, int]] = []
        """Each cursor's earlier positions, for rollbacks."""

    @cached_property
    def _order(self) -> Numbers:
        """Existing nodes by rank, then new nodes in the order of their addition."""
        existing, rows = self._grid.existing, len(self._grid.preference)
        best_first = np.argsort(-self._grid.ranks[:existing], kind="stable")
        return np.concatenate((best_first, np.arange(existing, rows)))

    @cached_property
    def _rows(self) -> list[int]:
        return list(self._order.tolist())

    def savepoint(self) -> int:
        return len(self._cursor_history)

    def roll_back(self, savepoint: int) -> None:
        while len(self._cursor_history) > savepoint:
            fit, position = self._cursor_history.pop()
            fit.cursor = position

    def first(self, prefilter: PreFilterState, domain_filters: Sequence[OpenDomains]) -> int | None:
        fit = prefilter.fit
        position = self._next(prefilter, fit.cursor, ())
        if position != fit.cursor:
            self._cursor_history.append((fit, fit.cursor))
            fit.cursor = position
        if domain_filters:
            position = self._next(prefilter, position, domain_filters)
        return self._rows[position] if position < self._grid.size else None

    def best_of(
        self, pod_class: PodClass, domain_filters: Sequence[OpenDomains], rows: Numbers
    ) -> int | None:
        scores = self._grid.preference[rows] * self.fitting(pod_class, domain_filters, rows)
        return int(rows[scores.argmax()]) if scores.any() else None

    def takes(self, fit: FitState, domain_filters: Sequence[OpenDomains], row: int) -> bool:
        has_room = all(free[row] >= amount for free, amount in fit.requests)
        return has_room and self._is_open(fit, domain_filters, row)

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
        """The first position from `start` on whose node fits the pod, or the number of nodes."""
        rows, fit, end = self._rows, prefilter.fit, self._grid.size
        stop = min(end, start + SCALAR_SCAN)
        for position in range(start, stop):
            row = rows[position]
            for free, amount in fit.requests:
                if free[row] < amount:
                    break
            else:
                if self._is_open(fit, domain_filters, row):
                    return position
        if stop == end:
            return end
        fits = self.fitting(prefilter.pod_class, domain_filters, slice(end))[self._order[stop:end]]
        return stop + first if fits[first := int(fits.argmax())] else end

    def _is_open(self, fit: FitState, domain_filters: Sequence[OpenDomains], row: int) -> bool:
        for codes, is_open in domain_filters:
            if not is_open[codes[row]]:
                return False
        return bool(self._preference[row] and fit.admitted[self._origins[row]])
