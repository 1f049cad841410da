"""Chooses new nodes for pods that fit nowhere.

Pods that mind their neighbours are placed one at a time, under all of the scheduler's tests.
The rest fill the gaps, and what remains of them is packed in bulk, by resources alone.
Last come those that need one zone of a group that has several.
"""

from collections.abc import Collection

from events.reasons import Closed, Closure, Filter, Mismatch
from services.cluster.limits import RemainingLimits
from services.cluster.state import ClusterState
from services.decider.scale_up.balance import SimilarGroups
from services.decider.scale_up.batches import batches_for
from services.decider.scale_up.expanders import Expanders
from services.decider.scale_up.options import ExpansionOption
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import PodCounts, Simulation


class NodeEstimator:
    def __init__(
        self, cluster: ClusterState, simulation: Simulation, options: list[ExpansionOption]
    ) -> None:
        self._simulation, self._options = simulation, options
        self._settings = cluster.state.settings
        self._limits = RemainingLimits.upward(self._settings, cluster.totals())
        if at_once := self._settings.max_nodes_per_scaleup:
            self._limits.left["nodes"] = min(self._limits.left["nodes"], at_once)
        self._expanders = Expanders(cluster.state, options)
        self._similar = SimilarGroups(self._settings, options)
        self.rows: dict[int, ExpansionOption] = {}
        """The nodes to buy."""
        self.left: PodCounts = {}

    def provide(self, pod_counts: PodCounts) -> None:
        mark, zones = self._simulation.mark(), [option.zones.copy() for option in self._options]
        self.left = self._provide(pod_counts)
        priorities = sorted({pod_class.shape.priority for pod_class in pod_counts}, reverse=True)
        if self.rows and len(priorities) > 1 and any(map(self._met_a_limit, self.left)):
            self._simulation.roll_back(mark)
            self._return_from(mark.size)
            for option, before in zip(self._options, zones, strict=True):
                option.zones = before
            self.left = {}
            for priority in priorities:
                tier = {
                    pod_class: n
                    for pod_class, n in pod_counts.items()
                    if pod_class.shape.priority == priority
                }
                self.left |= self._provide(self._simulation.settle_all(tier))

    def can_buy(self, option: ExpansionOption) -> bool:
        return option.stock > 0 and not self._limits.exceeded_by(option.group.footprint)

    def refusal(self, option: ExpansionOption, pod_class: PodClass) -> Mismatch | Closed:
        """Why a pod that is left got no node from this group."""
        if objection := option.objection(pod_class, in_any_zone=True):
            return objection
        zones = option.template_node.zones_for(pod_class.placement)
        if not (nodes := len(option.launches_to(zones))):
            return Closed(Closure.OTHER_ZONES_FIRST)
        if option.stock < nodes:
            return Closed(Closure.AT_MAXIMUM)
        footprint = {name: nodes * amount for name, amount in option.group.footprint.items()}
        if limit := self._limits.exceeded_by(footprint):
            return Closed(Closure.CLUSTER_LIMIT, limit)
        return Mismatch(Filter.NEIGHBOURS)

    def _met_a_limit(self, pod_class: PodClass) -> bool:
        return any(not self.can_buy(option) for option in self._suitable(pod_class))

    def _suitable(self, pod_class: PodClass) -> list[ExpansionOption]:
        return [
            option for option in self._options if not option.objection(pod_class, in_any_zone=True)
        ]

    def _provide(self, pod_counts: PodCounts) -> PodCounts:
        matter_to = self._simulation.inter_pod.matter_to
        particular = self._one_by_one(
            {pod_class: n for pod_class, n in pod_counts.items() if matter_to(pod_class)}
        )
        plain = {
            pod_class: pods for pod_class, pods in pod_counts.items() if not matter_to(pod_class)
        }
        plain = self._in_bulk(self._simulation.settle_all(plain) if self.rows else plain)
        if any(len(option.template_node.variants) > 1 for option in self._options):
            plain = self._one_by_one(plain)
        # Some may have waited for the pods that they seek, or for a zone to get its first node.
        return plain | (self._one_by_one(particular) if self.rows else particular)

    def _one_by_one(self, pod_counts: PodCounts) -> PodCounts:
        left = {}
        for pod_class, pods in pod_counts.items():
            suitable = self._suitable(pod_class)
            most = self._simulation.inter_pod.likely_on_a_node(pod_class)
            while (pods := self._simulation.settle(pod_class, pods)) and self._buy_for(
                pod_class, self._ranked(suitable, pod_class, min(pods, most or pods))
            ):
                pods -= 1
            if pods:
                left[pod_class] = pods
        return left

    def _ranked(
        self, suitable: list[ExpansionOption], pod_class: PodClass, pods: int
    ) -> list[ExpansionOption]:
        options = list(filter(self.can_buy, suitable))
        return self._similar.evened(self._expanders.ranked(options, pod_class, pods), pod_class)

    def _buy_for(self, pod_class: PodClass, ranked: list[ExpansionOption]) -> bool:
        """Buy a node and put one pod on it. A group that spans zones may take a round of them."""
        zones = {
            option: self._simulation.zones_open_to(pod_class, option.template_node)
            for option in ranked
        }
        anywhere = [each for each in ranked if len(zones[each]) == len(each.template_node.variants)]
        for nodes in range(1, max((len(zones[option]) for option in anywhere), default=0) + 1):
            for option in anywhere:
                if nodes <= len(zones[option]) and self._try(pod_class, option, [""] * nodes):
                    return True
        rounds = {each: each.launches_to(zones[each]) for each in ranked if each not in anywhere}
        fewest_first = sorted(rounds, key=lambda option: len(rounds[option]))
        return any(self._try(pod_class, option, rounds[option]) for option in fewest_first)

    def _try(self, pod_class: PodClass, option: ExpansionOption, launches: list[str]) -> bool:
        """Each launch is the zone that it goes to on a tie. The last node must take the pod."""
        simulation = self._simulation
        mark, zones = simulation.mark(), option.zones.copy()
        rows = [self._buy(option, (zone,)) for zone in launches if self.can_buy(option)]
        if rows and simulation.takes(pod_class, rows[-1]):
            simulation.put(pod_class, rows[-1], 1)
            return True
        simulation.roll_back(mark)
        self._return_from(mark.size)
        option.zones = zones
        return False

    def _in_bulk(self, pod_counts: PodCounts) -> PodCounts:
        while options := self._bidders(pod_counts):
            bought = len(self.rows)
            chosen = self._expanders.narrowed(options, pod_counts, self._limits)
            for candidates, pods, times in batches_for(
                pod_counts, chosen, self._limits, self._settings
            ):
                candidates = self._similar.sharing(candidates, pods)
                for _ in range(times):
                    self._fill_one(candidates, pods, pod_counts)
            pod_counts = {pod_class: pods for pod_class, pods in pod_counts.items() if pods}
            if len(self.rows) == bought:
                break
            pod_counts = self._simulation.settle_all(pod_counts)
        return pod_counts

    def _bidders(self, pod_counts: PodCounts) -> list[ExpansionOption]:
        buyable = filter(self.can_buy, self._options) if pod_counts else ()
        return [option for option in buyable if not all(map(option.objection, pod_counts))]

    def _fill_one(
        self, options: list[ExpansionOption], pods: PodCounts, pod_counts: PodCounts
    ) -> None:
        if option := self._similar.next_of(filter(self.can_buy, options)):
            row = self._buy(option)
            for pod_class, count in pods.items():
                self._simulation.put(pod_class, row, count)
                pod_counts[pod_class] -= count

    def _buy(self, option: ExpansionOption, hoped_for: Collection[str] = ()) -> int:
        row = option.imagine(self._simulation, hoped_for=hoped_for)
        self.rows[row] = option
        option.bought += 1
        self._limits.take(option.group.footprint)
        return row

    def _return_from(self, first_row: int) -> None:
        while self.rows and next(reversed(self.rows)) >= first_row:
            _, option = self.rows.popitem()
            option.bought -= 1
            self._limits.take(option.group.footprint, -1)
