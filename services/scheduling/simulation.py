"""A scratch copy of the cluster, in which pods are placed and nodes come and go."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from events.reasons import Filter, Mismatch
from events.state import State
from services.scheduling.first_fit import FirstFit, PreFilterState, PreFilterStates
from services.scheduling.grid import Grid
from services.scheduling.inter_pod import InterPodFilters
from services.scheduling.match_counts import PodMatcher
from services.scheduling.pod_classes import PodClass
from services.scheduling.snapshot import Snapshot
from services.scheduling.table import Mask, Numbers
from services.scheduling.template_nodes import TemplateNodeInfo

if TYPE_CHECKING:
    from services.scheduling.devices.filter import DeviceFilter

PodCounts = dict[PodClass, int]
"""A number of pods for each pod class."""

PlacedPods = tuple[PodClass, int, int]
"""A pod class, a row, and how many pods of the class were placed on that row."""

STEPS_A_SEARCH = 10
"""Work is counted in steps, each of very roughly a microsecond."""
STEPS_A_MATCH = 3
ROWS_A_STEP = 500


class Savepoint(NamedTuple):
    """How long each of a simulation's histories was, so that it can be rolled back to there."""

    placed: int
    size: int
    drains: int
    cursors: int
    devices: int


class _LazyDevices:
    """Makes the filter for device claims once a pod has any."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self.made: DeviceFilter | None = None

    def __call__(self) -> DeviceFilter:
        if self.made is None:
            from services.scheduling.devices.filter import DeviceFilter

            self.made = DeviceFilter(self._grid, self._grid.snapshot.device_fits())
        return self.made


class Simulation:
    """Places pods first-fit on a snapshot's nodes, and on new ones. The snapshot is unchanged."""

    def __init__(
        self,
        state: State,
        snapshot: Snapshot,
        new_classes: Collection[PodClass] = (),
        template_nodes: Sequence[TemplateNodeInfo] = (),
        spare_rows: int = 0,
    ) -> None:
        """`new_classes` must hold every pod class that will be placed and is on no node yet."""
        self.snapshot, self._state = snapshot, state
        self.grid = Grid(snapshot, template_nodes, spare_rows)
        self.placed: list[PlacedPods] = []
        self.received: dict[int, int] = {}
        """How many pods have been placed on each row."""
        daemons = (daemon for template in template_nodes for daemon in template.daemons)
        matcher = self._matcher = PodMatcher(self.grid, state, {*new_classes, *daemons})
        self.inter_pod = InterPodFilters(self.grid, matcher)
        self._placement_logs = matcher.placement_logs
        devices = self._devices = _LazyDevices(self.grid)
        self._prefilters = PreFilterStates(self.grid, matcher, self.inter_pod, devices)
        self._search_steps = 0
        self._drains: list[tuple[int, int, PodCounts]] = []
        self._first_fit = FirstFit(self.grid)

    @property
    def steps(self) -> int:
        """The work so far. It depends on no cache, so a decision that it bounds can be replayed."""
        for_devices = self._devices.made.ledger.steps if self._devices.made else 0
        return self._search_steps + STEPS_A_MATCH * self._matcher.tried + for_devices

    def steps_a_search(self, pod_class: PodClass, rows: int) -> int:
        """What one search for a node costs among that many, with the class's filters."""
        is_plain = not (pod_class.claims or self.inter_pod.apply_to(pod_class))
        filters = 0 if is_plain else len(self._prefilters[pod_class].filters)
        return (1 + filters) * (STEPS_A_SEARCH + rows // ROWS_A_STEP)

    def charge_for_devices(self, pod_class: PodClass) -> None:
        """Spend the steps that it takes to try the class's claims on the nodes that exist."""
        if pod_class.claims:
            self._devices().pay_for(pod_class.claims)

    def add_node(self, template_node: TemplateNodeInfo, zone: str) -> int:
        row = self.grid.add(template_node, zone)
        if self._devices.made:
            self._devices.made.changed(row)
        for pod_class in template_node.daemons:
            self._placement_logs[pod_class].record(row, 1)
        return row

    def close(self, node: str) -> None:
        """Place nothing on a node."""
        if (row := self.snapshot.table.row_of.get(node)) is not None:
            self.grid.preference[row] = 0

    def drain(self, node: str) -> PodCounts:
        """Taint a node and return its pods' replacements. Topology spread still counts the node."""
        row, node_info = self.snapshot.table.row_of[node], self.snapshot.node_infos[node]
        if self.grid.tainted[row]:
            return {}
        evicted = node_info.reschedulable_pods()
        self._drains.append((row, int(self.grid.preference[row]), evicted))
        self.grid.preference[row] = 0
        self.grid.set_tainted(row, True)
        for pod_class, count in evicted.items():
            self._placement_logs[pod_class].record(row, -count)
        if node in self.snapshot.with_claims and self.snapshot.inventory().network.slices:
            self._free_network_devices(node, evicted)
        return self.snapshot.replacements_on(self._state, node)

    def _free_network_devices(self, node: str, evicted: PodCounts) -> None:
        state, snapshot = self._state, self.snapshot
        pods = (p for p in state.pods_on[node].values() if snapshot.class_of(state, p) in evicted)
        self._devices().ledger.free_network(snapshot.inventory().freed_by(pods))

    def remove(self, node: str) -> PodCounts:
        """Delete a node and return its pods' replacements. No rollback undoes this."""
        row, node_info = self.snapshot.table.row_of[node], self.snapshot.node_infos[node]
        if self.grid.present[row]:
            self.grid.set_present(row, False)
            for pod_class in node_info.pinned:
                self._placement_logs[pod_class].record(row, -node_info.pod_counts[pod_class])
        return self.drain(node)

    def with_received(self, node: str, pod_counts: PodCounts) -> PodCounts:
        """Take the pods that were placed on this node off it, and add them to `pod_counts`."""
        row = self.snapshot.table.row_of.get(node, -1)
        if not self.received.get(row):
            return pod_counts
        received: PodCounts = {}
        for pod_class, target, pods in self.placed:
            if target == row:
                received[pod_class] = received.get(pod_class, 0) + pods
        for pod_class, pods in received.items():
            self.put(pod_class, row, -pods)
        return pod_counts | {each: pod_counts.get(each, 0) + n for each, n in received.items()}

    def savepoint(self) -> Savepoint:
        cursors = self._first_fit.savepoint()
        devices = self._devices.made.ledger.savepoint() if self._devices.made else 0
        return Savepoint(len(self.placed), self.grid.size, len(self._drains), cursors, devices)

    def roll_back(self, savepoint: Savepoint) -> None:
        if self._devices.made:
            self._devices.made.ledger.roll_back(savepoint.devices)
        while len(self.placed) > savepoint.placed:
            pod_class, row, pods = self.placed.pop()
            self._shift(self._prefilters[pod_class], row, -pods)
        while self.grid.size > savepoint.size:
            for pod_class in self.grid.new_nodes[-1][0].daemons:
                self._placement_logs[pod_class].record(self.grid.size - 1, -1)
            self.grid.pop()
        while len(self._drains) > savepoint.drains:
            row, preference, evicted = self._drains.pop()
            self.grid.preference[row] = preference
            self.grid.set_tainted(row, False)
            for pod_class, count in evicted.items():
                self._placement_logs[pod_class].record(row, count)
        self._first_fit.roll_back(savepoint.cursors)

    def schedule_all(self, pod_counts: Mapping[PodClass, int]) -> PodCounts:
        """Place every pod that fits, and return the rest."""
        left = {each: pod_counts[each] for each in self.in_queue_order(pod_counts)}
        while True:
            before = len(self.placed)
            left = {each: rest for each, n in left.items() if (rest := self.schedule(each, n))}
            # One pod's arrival can let another in, by affinity or by evening out a spread.
            may_fit_now = any(each.shape.affinity or each.shape.spread for each in left)
            if not may_fit_now or before == len(self.placed):
                return left

    def in_queue_order(self, pod_classes: Collection[PodClass]) -> list[PodClass]:
        """By priority, then pods with inter-pod filters, then in the order of eviction."""
        has_filters, sort_key = self.inter_pod.apply_to, self.snapshot.evictions.sort_key

        def order(each: PodClass) -> tuple[int, bool, tuple[int, int, int]]:
            return -each.shape.priority, not has_filters(each), sort_key(each.shape, each.name)

        return sorted(pod_classes, key=order) if len(pod_classes) > 1 else list(pod_classes)

    def schedule(self, pod_class: PodClass, pods: int, rows: Numbers | None = None) -> int:
        """Place pods of one class, on any rows or on the given ones. Returns how many are left."""
        prefilter, first_fit = self._prefilters[pod_class], self._first_fit
        has_filters = bool(prefilter.filters)
        steps = (1 + len(prefilter.filters)) * (STEPS_A_SEARCH + self.grid.size // ROWS_A_STEP)
        while pods:
            self._search_steps += steps
            domain_filters = prefilter.domain_filters() if has_filters else ()
            row = (
                first_fit.first(prefilter, domain_filters)
                if rows is None
                else first_fit.best_of(pod_class, domain_filters, rows)
            )
            if row is None:
                break
            count = 1 if has_filters or pods == 1 else min(pods, _max_pods(prefilter, row))
            self.placed.append((pod_class, row, count))
            self._shift(prefilter, row, count)
            if pod_class.claims:
                self._devices().ledger.put(pod_class.claims, row, count)
            pods -= count
        return pods

    def put(self, pod_class: PodClass, row: int, pods: int) -> None:
        """Place pods on a row without checking that they fit."""
        self.placed.append((pod_class, row, pods))
        self._shift(self._prefilters[pod_class], row, pods)
        if pod_class.claims:
            self._devices().ledger.put(pod_class.claims, row, pods)

    def fits(self, pod_class: PodClass) -> Mask:
        """The rows that one more pod of the class fits on."""
        domain_filters = self._prefilters[pod_class].domain_filters()
        return self._first_fit.fitting(pod_class, domain_filters, slice(self.grid.size))

    def takes(self, pod_class: PodClass, row: int) -> bool:
        prefilter = self._prefilters[pod_class]
        return self._first_fit.takes(prefilter.fit, prefilter.domain_filters(), row)

    def zones_open_to(self, pod_class: PodClass, template_node: TemplateNodeInfo) -> list[str]:
        """The zones in which a new node would suit the pod, by its labels and by other pods."""
        zones = template_node.zones_for(pod_class.placement)
        filters = self.inter_pod.zone_filters_of(pod_class) if len(template_node.zones) > 1 else ()

        def is_open(zone: str) -> bool:
            savepoint, row = self.savepoint(), self.add_node(template_node, zone)
            found = all(domains.open[domains.codes[row]] for each in filters for domains in each())
            self.roll_back(savepoint)
            return found

        return list(filter(is_open, zones)) if filters else zones

    def capacity(self, pod_class: PodClass, rows: Numbers, most: int) -> int:
        """How many pods of the class, up to `most`, the rows have room for if no others come."""
        room = np.full(len(rows), 1 if self.inter_pod.is_one_per_node(pod_class) else most)
        for resource, amount in pod_class.requests.items():
            np.minimum(room, self.grid.free(resource)[rows] // amount, out=room)
        usable = self.grid.admits(pod_class.placement, rows) & (self.grid.preference[rows] > 0)
        if (claims := pod_class.claims) is None:
            return min(most, int(room[usable].sum()))
        if self.snapshot.device_fault(pod_class):
            return 0
        ledger, left = self._devices().ledger, most
        savepoint = ledger.savepoint()
        for row, pods in zip(rows[usable].tolist(), room[usable].tolist(), strict=True):
            if not (left := left - ledger.reserve(claims, row, min(left, pods))):
                break
        ledger.roll_back(savepoint)
        return most - left

    def tied_by_devices(self, pod_counts: PodCounts) -> set[PodClass]:
        """The classes that an empty node may not take, since it depends on the other nodes.

        They share a claim or the network's devices, or have a selector that fails somewhere.
        """
        with_claims = [(each, each.claims) for each in pod_counts if each.claims]
        users = Counter[str]()
        for pod_class, claims in with_claims:
            users.update(dict.fromkeys(claims.shared, pod_counts[pod_class]))
        return {
            pod_class
            for pod_class, claims in with_claims
            if any(users[name] > 1 for name in claims.shared)
            or self._devices().ledger.allocated(claims)
            or self.snapshot.device_fault(pod_class)
            or self._devices().uses_network(claims)
        }

    def device_misfit(
        self, pod_class: PodClass, template_node: TemplateNodeInfo
    ) -> Mismatch | None:
        """Why one more new node would not give the pod its devices, after all that was placed."""
        if pod_class.claims is None or self.grid.size == len(self.grid.preference):
            return None
        savepoint = self.savepoint()
        row = self.add_node(template_node, next(iter(template_node.zones)))
        why = self._devices().ledger.misfit(pod_class.claims, row)
        self.roll_back(savepoint)
        return Mismatch(Filter.DEVICE, devices=why) if why else None

    def _shift(self, prefilter: PreFilterState, row: int, pods: int) -> None:
        for free, amount in prefilter.fit.requests:
            free[row] -= amount * pods
        self.received[row] = self.received.get(row, 0) + pods
        prefilter.placements.record(row, pods)


def _max_pods(prefilter: PreFilterState, row: int) -> int:
    return min(free[row] // amount for free, amount in prefilter.fit.requests)
