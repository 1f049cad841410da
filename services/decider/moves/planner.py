"""The best move for a given set of nodes, if any is worth making."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from events.moves import MovePlan
from events.reasons import NoRoom
from services.cluster.limits import Leeway
from services.cluster.state import Census
from services.decider.demand import Demand
from services.decider.moves.eligibility import is_calm, policy_of, recent_moves, would_undo
from services.decider.moves.replacements import Basket, Shop, rate_of
from services.decider.moves.rescheduling import Landing, Spreading
from services.decider.scale_down.candidates import Candidate
from services.decider.scale_down.quotas import Quotas
from services.decider.scale_down.reserves import Reserves
from services.decider.scale_down.unneeded import Trial
from services.decider.scale_up.expanders import tier_of
from services.decider.scale_up.options import Offer
from services.disruption.blockers import firm_blocker, soft_blocker
from services.disruption.drains import Drains
from services.policies.values import DEAREST

MOST_BASKETS = 3
"""That are tried for one set of nodes."""
STEPS_A_TRIAL = 30
"""What it costs a search to try one drain as scale-down would, in pods placed."""
_NOTHING = Basket(0, ())


class Planner:
    def __init__(self, census: Census, demand: Demand, offers: list[Offer]) -> None:
        self._census, self._demand = census, demand
        self.offer_of = {offer.fleet.name: offer for offer in offers}
        stocked = (offer for offer in offers if offer.stock and is_calm(census, offer.fleet))
        self.open = sorted(stocked, key=rate_of)
        self._tiers = _tiers(census)
        self._movable: dict[str, bool] = {}
        self._shop = Shop()

    @cached_property
    def spreading(self) -> Spreading:
        return Spreading(self._census, self._demand, self.open)

    def plan(self, old: Sequence[Candidate]) -> MovePlan | None:
        plan = self._cheapest(old) if all(map(self.is_movable, old)) else None
        if plan is None or not (self._is_within_quotas(old) and self._spares_headroom(old)):
            return None
        return None if self._is_obstructed(old, plan) else plan

    def is_movable(self, candidate: Candidate) -> bool:
        if (name := candidate.node.name) not in self._movable:
            self._movable[name] = self._may_evict_all(name)
        return self._movable[name]

    def _cheapest(self, old: Sequence[Candidate]) -> MovePlan | None:
        policies = [policy_of(self._census, each.fleet) for each in old]
        consolidates = all(policy.consolidate for policy in policies)
        landing = self.spreading.drain([each.node.name for each in old])
        if not landing.homeless and (consolidates or self._lands_better(old, landing)):
            return self._plan(old, _NOTHING, landing)
        sellers = [offer for offer in self._sellers(old) if consolidates or self._beats(offer, old)]
        if all(policy.move_back for policy in policies):
            higher = [offer for offer in sellers if self._outranks(offer, old)]
            if plan := self._replace(old, higher, landing, DEAREST):
                return plan
        limit = self._cost(old) * (100 - max(policy.min_saving for policy in policies)) / 100
        return self._replace(old, sellers, landing, limit)

    def _replace(
        self, old: Sequence[Candidate], sellers: list[Offer], bare: Landing, limit: float
    ) -> MovePlan | None:
        """Each failure shows how much more the next basket must hold."""
        nodes, sites = [each.node.name for each in old], self._census.snapshot.sites
        pods = Counter(bare.homeless) or Counter(
            {kind: n for node in nodes for kind, n in sites[node].kinds.items() if kind.moves}
        )
        choices = iter(self._shop.baskets(sellers, list(pods), limit))
        for _ in range(MOST_BASKETS):
            if (basket := self._shop.first_for(pods, choices)) is None:
                break
            landing = self.spreading.drain(nodes, basket.offers)
            if not landing.homeless and self._is_in_limits(basket):
                return self._plan(old, basket, landing)
            pods.update(landing.homeless)
        return None

    def _plan(self, old: Sequence[Candidate], basket: Basket, landing: Landing) -> MovePlan:
        cost = self._cost(old)
        return MovePlan(
            {each.node.name: each.fleet.name for each in old},
            dict(Counter(offer.fleet.name for offer in basket.offers)),
            round(cost, 6),
            round(cost - basket.price, 6),
            landing.evictions,
            preferred=any(self._outranks(offer, old) for offer in basket.offers),
        )

    def _cost(self, old: Sequence[Candidate]) -> float:
        return sum(self.offer_of[each.fleet.name].price for each in old)

    def _sellers(self, old: Sequence[Candidate]) -> list[Offer]:
        """Not the groups that give: keeping one of their nodes evicts less than buying one."""
        census, giving = self._census, {each.fleet.name for each in old}
        recent = recent_moves(census, max(policy_of(census, o.fleet).move_cooldown for o in old))
        tier = min(map(self._tiers.__getitem__, giving))
        return [
            offer
            for offer in self.open
            if (name := offer.fleet.name) not in giving
            and self._tiers[name] <= tier
            and not would_undo(recent, giving, name)
        ]

    def _outranks(self, offer: Offer, old: Sequence[Candidate]) -> bool:
        return all(self._tiers[offer.fleet.name] < self._tiers[each.fleet.name] for each in old)

    def _beats(self, offer: Offer, old: Sequence[Candidate]) -> bool:
        """Whether the group is preferred: by priority or, failing that, by price for its size."""

        def rank(each: Offer) -> tuple[int, float]:
            return self._tiers[each.fleet.name], round(rate_of(each), 3)

        return all(rank(offer) < rank(self.offer_of[each.fleet.name]) for each in old)

    def _lands_better(self, old: Sequence[Candidate], landing: Landing) -> bool:
        row_of = self._census.snapshot.table.row_of
        better = (offer.fleet for offer in self.offer_of.values() if self._beats(offer, old))
        rows = {row_of[member.node.name] for fleet in better for member in fleet.ready}
        return bool(landing.rows) and landing.rows <= rows

    def _may_evict_all(self, node: str) -> bool:
        state, snapshot, clock = self._census.state, self._census.snapshot, self._census.clock
        for pod in state.pods_on[node].values():
            kind = snapshot.kind_of(state, pod)
            budgets = self.spreading.allowances.covering(pod, kind.shape)
            if (
                firm_blocker(kind, len(budgets), state.settings)
                or soft_blocker(pod, kind, len(budgets), state.settings, clock)
                or (kind.moves and kind.storage.unavailable)
                or (kind.moves and any(budget.allowed < 1 for budget in budgets))
            ):
                return False
        return True

    def _is_within_quotas(self, old: Sequence[Candidate]) -> bool:
        quotas = Quotas(self._census)
        for candidate in old:
            if quotas.objection(candidate):
                return False
            quotas.take(candidate)
        return True

    def _spares_headroom(self, old: Sequence[Candidate]) -> bool:
        reserves = Reserves(self._census, self.spreading.simulation.grid)
        for candidate in old:
            # A group that is short would grow back at once, so nothing would be saved.
            if reserves.is_short(candidate.fleet.name) or reserves.objection(candidate.node.name):
                return False
            reserves.take(candidate.node.name)
        return True

    def _is_obstructed(self, old: Sequence[Candidate], plan: MovePlan) -> bool:
        """By anything that new nodes would not mend."""
        census = self._census
        self.spreading.steps += STEPS_A_TRIAL * len(old)
        # A drain is allowed by packing the pods, which can fail where spreading them would not.
        if not plan.buys and Trial(census, self._demand, (), ()).remove(old[0]):
            return True
        obstacles = (
            Drains(census.state, census.snapshot, census.clock).add(node, replacing=False)
            for node in plan.nodes
        )
        return not all(isinstance(each, NoRoom | None) for each in obstacles)

    def _is_in_limits(self, basket: Basket) -> bool:
        """Old and new stand side by side for a while, and the cluster's limits hold even then."""
        leeway = Leeway.upward(self._census.state.settings, self._census.totals())
        return all(leeway.take_up_to(offer.fleet.footprint, 1) for offer in basket.offers)


def _tiers(census: Census) -> dict[str, int]:
    """By group, and lowest for the best. All are equal unless growth goes by priority too."""
    state = census.state
    is_ranked = "priority" in state.settings.expander
    return {fleet.name: tier_of(state, fleet.name) if is_ranked else 0 for fleet in census.fleets}
