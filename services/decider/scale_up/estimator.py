"""Chooses new nodes for pods that fit nowhere.

Pods with affinity, spread or host port rules are placed one at a time, under all of the filters.
So are pods that share device claims. Other pods fill the gaps, and the rest is packed in bulk.
Last come the pods that need one zone of a group that spans several.
"""

from collections import Counter
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from events.reasons import Closed, Closure, Filter, Mismatch, Rejection
from services.cluster.state import ClusterState
from services.decider.scale_up.balance import SimilarGroups
from services.decider.scale_up.batches import Packer
from services.decider.scale_up.expanders import Expanders
from services.decider.scale_up.options import ExpansionOption, grouped
from services.decider.scale_up.stages import PurchaseStages
from services.decider.scale_up.suitability import Suitability
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import PodCounts, Savepoint, Simulation

MOST_DOMAINS_TRIED = 4


class WholeEstimate(NamedTuple):
    """What came of placing pods that are of use only together."""

    left: PodCounts
    """The pods that found no room, with every group grown as far as it may."""
    missing: int = 0
    """How many more would have had to. Unless this is zero, nothing was placed or added."""
    rejections: tuple[Rejection, ...] = ()
    dead_ends: frozenset[str] = frozenset()
    """The groups whose new nodes took some pods with affinity, and could not take the rest."""


class NodeEstimator:
    """Adds nodes to a simulation until the pods fit, or no group can grow to help them."""

    def __init__(
        self,
        cluster: ClusterState,
        simulation: Simulation,
        suitability: Suitability,
        *,
        is_hinted: bool,
        groups: Collection[str] | None = None,
    ) -> None:
        """`is_hinted` says that the scheduler will be told which pods each node is for.

        Only `groups` may grow, if given.
        """
        self.is_hinted, self._groups = is_hinted, groups
        self._dead_ends: set[str] = set()
        self._simulation, self.suitability = simulation, suitability
        self._options = options = suitability.options
        self._settings = cluster.state.settings
        self._limits = cluster.room_to_grow()
        if at_once := self._settings.max_nodes_per_scaleup:
            self._limits.left["nodes"] = min(self._limits.left["nodes"], at_once)
        self._expanders = Expanders(cluster.state, options)
        self._similar = SimilarGroups(self._settings, options)
        self.stages = PurchaseStages(cluster)
        self.rows: dict[int, ExpansionOption] = {}
        """The nodes that were added, by their row in the simulation."""
        self.unplaced: PodCounts = {}

    def estimate(self, pod_counts: PodCounts) -> None:
        """If a limit leaves pods out, start again and serve the higher priorities first."""
        savepoint, zones = self._simulation.savepoint(), [o.zones.copy() for o in self._options]
        self.unplaced = self._in_stages(pod_counts)
        priorities = sorted({pod_class.shape.priority for pod_class in pod_counts}, reverse=True)
        if self.rows and len(priorities) > 1 and self._met_a_limit():
            self._start_again(savepoint, zones)
            self.unplaced = {}
            for priority in priorities:
                tier = {c: n for c, n in pod_counts.items() if c.shape.priority == priority}
                self.unplaced |= self._in_stages(self._simulation.schedule_all(tier))

    def estimate_whole(
        self, pod_counts: PodCounts, missing_without: Callable[[PodCounts], int] | None = None
    ) -> WholeEstimate:
        """Place all of these pods or none. `missing_without` may let some of them be left out.

        Affinity ties pods to the zone or node of the first, so other groups get a try at that one.
        """
        first = latest = self._try_whole(pod_counts, missing_without)
        for _ in range(MOST_DOMAINS_TRIED - 1):
            if not latest.dead_ends:
                break
            self._dead_ends |= latest.dead_ends
            latest = self._try_whole(pod_counts, missing_without)
        self._dead_ends = set()
        return first if latest.missing else latest

    def _try_whole(
        self, pod_counts: PodCounts, missing_without: Callable[[PodCounts], int] | None
    ) -> WholeEstimate:
        savepoint, zones = self._simulation.savepoint(), [o.zones.copy() for o in self._options]
        left = self._simulation.schedule_all(pod_counts)
        left = self._in_stages(left) if left else left
        missing = missing_without(left) if missing_without else sum(left.values())
        if not left or missing <= 0:
            return WholeEstimate(left)
        first = next(iter(left))
        reasons = grouped((o, self.rejection(o, first)) for o in self._options if self._may_grow(o))
        dead_ends = frozenset(
            self.rows[row].group.name
            for pod_class, row, _ in self._simulation.placed[savepoint.placed :]
            if row >= savepoint.size and pod_class in left and pod_class.shape.affinity
        )
        self._start_again(savepoint, zones)
        return WholeEstimate(left, missing, reasons, dead_ends)

    def can_grow(self, option: ExpansionOption) -> bool:
        return (
            option.max_increase > 0
            and self._may_grow(option)
            and self.stages.allows(option.group.name)
            and not self._limits.exceeded_by(option.group.footprint)
        )

    def suiting(
        self, pod_classes: Collection[PodClass], *, in_any_zone: bool = False
    ) -> list[ExpansionOption]:
        """The options whose node suits any of these pods."""
        suits = self.suitability.suits(pod_classes, in_any_zone=in_any_zone)
        return [self._options[row] for row in np.flatnonzero(suits.any(axis=1)).tolist()]

    def rejection(self, option: ExpansionOption, pod_class: PodClass) -> Mismatch | Closed:
        """Why an unplaced pod got no node from this group."""
        if objection := option.objection(pod_class, in_any_zone=True):
            return objection
        zones = option.template_node.zones_for(pod_class.placement)
        if not (nodes := len(option.launches_until(zones))):
            return Closed(Closure.OTHER_ZONES_FIRST)
        if option.max_increase < nodes:
            return Closed(Closure.AT_MAXIMUM)
        footprint = {name: nodes * amount for name, amount in option.group.footprint.items()}
        if limit := self._limits.exceeded_by(footprint):
            return Closed(Closure.CLUSTER_LIMIT, limit)
        of_devices = self._simulation.device_misfit(pod_class, option.template_node)
        return of_devices or Mismatch(Filter.NEIGHBOURS)

    def _may_grow(self, option: ExpansionOption) -> bool:
        name = option.group.name
        return name not in self._dead_ends and (self._groups is None or name in self._groups)

    def _met_a_limit(self) -> bool:
        return not all(map(self.can_grow, self.suiting(self.unplaced, in_any_zone=True)))

    def _in_stages(self, pod_counts: PodCounts) -> PodCounts:
        savepoint, zones = self._simulation.savepoint(), [o.zones.copy() for o in self._options]
        left = pod_counts
        for is_retry in self.stages.tries():
            if is_retry:
                self._start_again(savepoint, zones)
            left = pod_counts
            for _ in self.stages.stages():
                left = self._estimate(left) if left else left
        return left

    def _start_again(self, savepoint: Savepoint, zones: list[Counter[str]]) -> None:
        self._roll_back(savepoint)
        for option, before in zip(self._options, zones, strict=True):
            option.zones = before.copy()

    def _estimate(self, pod_counts: PodCounts) -> PodCounts:
        has_rules = self._simulation.inter_pod.apply_to
        tied = self._simulation.tied_by_devices(pod_counts)
        constrained = {c: pods for c, pods in pod_counts.items() if c in tied or has_rules(c)}
        plain = {each: pods for each, pods in pod_counts.items() if each not in constrained}
        constrained = self._one_by_one(constrained)
        plain = self._in_bulk(self._simulation.schedule_all(plain) if self.rows else plain)
        if any(len(option.template_node.zones) > 1 for option in self._options):
            plain = self._one_by_one(plain)
        # A pod may have waited for the pods of its affinity, or for a zone to get its first node.
        return plain | (self._one_by_one(constrained) if self.rows else constrained)

    def _one_by_one(self, pod_counts: PodCounts) -> PodCounts:
        left, suits = {}, self.suitability.suits(pod_counts, in_any_zone=True).T
        for (pod_class, pods), by_option in zip(pod_counts.items(), suits, strict=True):
            suitable = [self._options[row] for row in by_option.nonzero()[0].tolist()]
            most = self._simulation.inter_pod.likely_per_node(pod_class)
            while pods := self._simulation.schedule(pod_class, pods):
                ranked = self._ranked(suitable, pod_class, min(pods, most or pods))
                if not self._add_node_for(pod_class, ranked):
                    break
                pods -= 1
            if pods:
                left[pod_class] = pods
        return left

    def _ranked(
        self, suitable: list[ExpansionOption], pod_class: PodClass, pods: int
    ) -> list[ExpansionOption]:
        options = list(filter(self.can_grow, suitable))
        return self._similar.balanced(self._expanders.ranked(options, pod_class, pods), pod_class)

    def _add_node_for(self, pod_class: PodClass, ranked: list[ExpansionOption]) -> bool:
        """Add a node and put one pod on it. A group that spans zones may need a node in each."""
        zones_open_to = self._simulation.zones_open_to
        zones = {option: zones_open_to(pod_class, option.template_node) for option in ranked}
        anywhere = [each for each in ranked if len(zones[each]) == len(each.template_node.zones)]
        for nodes in range(1, max((len(zones[option]) for option in anywhere), default=0) + 1):
            for option in anywhere:
                if nodes <= len(zones[option]) and self._try(pod_class, option, [""] * nodes):
                    return True
        zonal = (each for each in ranked if each not in anywhere)
        launches = {each: each.launches_until(zones[each]) for each in zonal}
        fewest_first = sorted(launches, key=lambda option: len(launches[option]))
        return any(self._try(pod_class, option, launches[option]) for option in fewest_first)

    def _try(self, pod_class: PodClass, option: ExpansionOption, launches: list[str]) -> bool:
        """Add a node for each launch, in that zone on a tie. The last node must take the pod."""
        simulation = self._simulation
        savepoint, zones = simulation.savepoint(), option.zones.copy()
        rows = [self._add_node(option, (zone,)) for zone in launches if self.can_grow(option)]
        if rows and simulation.takes(pod_class, rows[-1]):
            simulation.put(pod_class, rows[-1], 1)
            return True
        self._roll_back(savepoint)
        option.zones = zones
        return False

    def _in_bulk(self, pod_counts: PodCounts) -> PodCounts:
        while pod_counts:
            packer = Packer(
                pod_counts, self.suitability, self._limits, self._settings, self.is_hinted
            )
            if not (options := list(filter(self.can_grow, packer.useful(self._options)))):
                break
            before = len(self.rows)
            for batch in packer.batches(self._expanders.narrowed(options, packer)):
                similar = self._similar.sharing(batch.options, batch.pods)
                for _ in range(batch.times):
                    self._fill_one(similar, batch.pods, pod_counts)
            pod_counts = {pod_class: pods for pod_class, pods in pod_counts.items() if pods}
            if len(self.rows) == before:
                break
            pod_counts = self._simulation.schedule_all(pod_counts)
        return pod_counts

    def _fill_one(
        self, options: list[ExpansionOption], pods: PodCounts, pod_counts: PodCounts
    ) -> None:
        if option := self._similar.next_of(filter(self.can_grow, options)):
            simulation = self._simulation
            savepoint, zones = simulation.savepoint(), option.zones.copy()
            row = self._add_node(option)
            for pod_class, count in pods.items():
                # The packer only adds devices up, so the allocator may find room for fewer pods.
                if pod_class.claims:
                    count = simulation.capacity(pod_class, np.array([row]), count)
                if count:
                    simulation.put(pod_class, row, count)
                    pod_counts[pod_class] -= count
            if not simulation.received.get(row):
                self._roll_back(savepoint)
                option.zones = zones

    def _add_node(self, option: ExpansionOption, preferred_zones: Collection[str] = ()) -> int:
        row = option.add_node(self._simulation, preferred_zones=preferred_zones)
        self.rows[row] = option
        option.added += 1
        self.stages.add(option.group.name)
        self._limits.take(option.group.footprint)
        return row

    def _roll_back(self, savepoint: Savepoint) -> None:
        self._simulation.roll_back(savepoint)
        while self.rows and next(reversed(self.rows)) >= savepoint.size:
            _, option = self.rows.popitem()
            option.added -= 1
            self.stages.take_back(option.group.name)
            self._limits.take(option.group.footprint, -1)
