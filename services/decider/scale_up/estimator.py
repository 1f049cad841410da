"""Chooses new nodes for pods that fit nowhere.

Pods that mind their neighbours are placed one at a time, under all of the scheduler's tests.
The rest fill the gaps, and what remains of them is packed in bulk, by resources alone.
Last come those that need one zone of a group that has several.
"""

from collections.abc import Collection

from events.reasons import Closed, Closure, Filter, Mismatch
from services.cluster.limits import Leeway
from services.cluster.state import Census
from services.decider.scale_up.balance import SimilarGroups
from services.decider.scale_up.batches import lots_for
from services.decider.scale_up.expanders import Expanders
from services.decider.scale_up.options import Offer
from services.scheduling.pod_classes import Kind
from services.scheduling.simulation import Simulation, Wants


class Purchase:
    def __init__(self, census: Census, simulation: Simulation, offers: list[Offer]) -> None:
        self._simulation, self._offers = simulation, offers
        self._settings = census.state.settings
        self._leeway = Leeway.upward(self._settings, census.totals())
        if at_once := self._settings.max_nodes_per_scaleup:
            self._leeway.left["nodes"] = min(self._leeway.left["nodes"], at_once)
        self._expanders = Expanders(census.state, offers)
        self._similar = SimilarGroups(self._settings, offers)
        self.rows: dict[int, Offer] = {}
        """The nodes to buy."""
        self.left: Wants = {}

    def provide(self, wants: Wants) -> None:
        mark, zones = self._simulation.mark(), [offer.zones.copy() for offer in self._offers]
        self.left = self._provide(wants)
        priorities = sorted({kind.shape.priority for kind in wants}, reverse=True)
        if self.rows and len(priorities) > 1 and any(map(self._met_a_limit, self.left)):
            self._simulation.roll_back(mark)
            self._return_from(mark.size)
            for offer, before in zip(self._offers, zones, strict=True):
                offer.zones = before
            self.left = {}
            for priority in priorities:
                tier = {kind: n for kind, n in wants.items() if kind.shape.priority == priority}
                self.left |= self._provide(self._simulation.settle_all(tier))

    def can_buy(self, offer: Offer) -> bool:
        return offer.stock > 0 and not self._leeway.exceeded_by(offer.fleet.footprint)

    def refusal(self, offer: Offer, kind: Kind) -> Mismatch | Closed:
        """Why a pod that is left got no node from this group."""
        if objection := offer.objection(kind, in_any_zone=True):
            return objection
        zones = offer.blueprint.zones_for(kind.placement)
        if not (nodes := len(offer.launches_to(zones))):
            return Closed(Closure.OTHER_ZONES_FIRST)
        if offer.stock < nodes:
            return Closed(Closure.AT_MAXIMUM)
        footprint = {name: nodes * amount for name, amount in offer.fleet.footprint.items()}
        if limit := self._leeway.exceeded_by(footprint):
            return Closed(Closure.CLUSTER_LIMIT, limit)
        return Mismatch(Filter.NEIGHBOURS)

    def _met_a_limit(self, kind: Kind) -> bool:
        return any(not self.can_buy(offer) for offer in self._suitable(kind))

    def _suitable(self, kind: Kind) -> list[Offer]:
        return [offer for offer in self._offers if not offer.objection(kind, in_any_zone=True)]

    def _provide(self, wants: Wants) -> Wants:
        matter_to = self._simulation.neighbours.matter_to
        particular = self._one_by_one({kind: n for kind, n in wants.items() if matter_to(kind)})
        plain = {kind: pods for kind, pods in wants.items() if not matter_to(kind)}
        plain = self._in_bulk(self._simulation.settle_all(plain) if self.rows else plain)
        if any(len(offer.blueprint.variants) > 1 for offer in self._offers):
            plain = self._one_by_one(plain)
        # Some may have waited for the pods that they seek, or for a zone to get its first node.
        return plain | (self._one_by_one(particular) if self.rows else particular)

    def _one_by_one(self, wants: Wants) -> Wants:
        left = {}
        for kind, pods in wants.items():
            suitable = self._suitable(kind)
            most = self._simulation.neighbours.likely_on_a_node(kind)
            while (pods := self._simulation.settle(kind, pods)) and self._buy_for(
                kind, self._ranked(suitable, kind, min(pods, most or pods))
            ):
                pods -= 1
            if pods:
                left[kind] = pods
        return left

    def _ranked(self, suitable: list[Offer], kind: Kind, pods: int) -> list[Offer]:
        offers = list(filter(self.can_buy, suitable))
        return self._similar.evened(self._expanders.ranked(offers, kind, pods), kind)

    def _buy_for(self, kind: Kind, ranked: list[Offer]) -> bool:
        """Buy a node and put one pod on it. A group that spans zones may take a round of them."""
        zones = {offer: self._simulation.zones_open_to(kind, offer.blueprint) for offer in ranked}
        anywhere = [each for each in ranked if len(zones[each]) == len(each.blueprint.variants)]
        for nodes in range(1, max((len(zones[offer]) for offer in anywhere), default=0) + 1):
            for offer in anywhere:
                if nodes <= len(zones[offer]) and self._try(kind, offer, [""] * nodes):
                    return True
        rounds = {each: each.launches_to(zones[each]) for each in ranked if each not in anywhere}
        fewest_first = sorted(rounds, key=lambda offer: len(rounds[offer]))
        return any(self._try(kind, offer, rounds[offer]) for offer in fewest_first)

    def _try(self, kind: Kind, offer: Offer, launches: list[str]) -> bool:
        """Each launch is the zone that it goes to on a tie. The last node must take the pod."""
        simulation = self._simulation
        mark, zones = simulation.mark(), offer.zones.copy()
        rows = [self._buy(offer, (zone,)) for zone in launches if self.can_buy(offer)]
        if rows and simulation.takes(kind, rows[-1]):
            simulation.put(kind, rows[-1], 1)
            return True
        simulation.roll_back(mark)
        self._return_from(mark.size)
        offer.zones = zones
        return False

    def _in_bulk(self, wants: Wants) -> Wants:
        while offers := self._bidders(wants):
            bought = len(self.rows)
            chosen = self._expanders.narrowed(offers, wants, self._leeway)
            for sellers, pods, times in lots_for(wants, chosen, self._leeway, self._settings):
                sellers = self._similar.sharing(sellers, pods)
                for _ in range(times):
                    self._fill_one(sellers, pods, wants)
            wants = {kind: pods for kind, pods in wants.items() if pods}
            if len(self.rows) == bought:
                break
            wants = self._simulation.settle_all(wants)
        return wants

    def _bidders(self, wants: Wants) -> list[Offer]:
        buyable = filter(self.can_buy, self._offers) if wants else ()
        return [offer for offer in buyable if not all(map(offer.objection, wants))]

    def _fill_one(self, sellers: list[Offer], pods: Wants, wants: Wants) -> None:
        if offer := self._similar.next_of(filter(self.can_buy, sellers)):
            row = self._buy(offer)
            for kind, count in pods.items():
                self._simulation.put(kind, row, count)
                wants[kind] -= count

    def _buy(self, offer: Offer, hoped_for: Collection[str] = ()) -> int:
        row = offer.imagine(self._simulation, hoped_for=hoped_for)
        self.rows[row] = offer
        offer.bought += 1
        self._leeway.take(offer.fleet.footprint)
        return row

    def _return_from(self, first_row: int) -> None:
        while self.rows and next(reversed(self.rows)) >= first_row:
            _, offer = self.rows.popitem()
            offer.bought -= 1
            self._leeway.take(offer.fleet.footprint, -1)
