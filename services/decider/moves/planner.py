"""The best move for a given set of nodes, if any is worth making."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from events.moves import MovePlan
from events.reasons import NoRoom
from services.cluster.baseline import baseline
from services.cluster.limits import RemainingLimits
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.moves.eligibility import is_calm, policy_of, recent_moves, would_undo
from services.decider.moves.replacements import ReplacementFinder, ReplacementOption, rate_of
from services.decider.moves.rescheduling import Rescheduling, ReschedulingSimulation
from services.decider.scale_down.candidates import Candidate
from services.decider.scale_down.quotas import Quotas
from services.decider.scale_down.reserves import HeadroomTracker
from services.decider.scale_down.unneeded import RemovalSimulation
from services.decider.scale_up.expanders import tier_of
from services.decider.scale_up.options import ExpansionOption
from services.disruption.drains import DrainSimulation
from services.disruption.objections import (
    pod_objection,
    residents_of,
)
from services.disruption.rules import Method
from services.policies.values import DEAREST

MOST_BASKETS = 3
"""That are tried for one set of nodes."""
STEPS_A_TRIAL = 30
"""What it costs a search to try one drain as scale-down would, in pods placed."""
_NOTHING = ReplacementOption(0, ())


class MovePlanner:
    def __init__(
        self, cluster: ClusterState, demand: Demand, options: list[ExpansionOption]
    ) -> None:
        self._cluster, self._demand = cluster, demand
        self.option_of = {option.group.name: option for option in options}
        stocked = (option for option in options if option.stock and is_calm(cluster, option.group))
        self.open = sorted(stocked, key=rate_of)
        self._tiers = _tiers(cluster)
        self._movable: dict[str, bool] = {}
        self._shop = ReplacementFinder()

    @cached_property
    def rescheduling(self) -> ReschedulingSimulation:
        return ReschedulingSimulation(self._cluster, self._demand, self.open)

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
        policies = [policy_of(self._cluster, each.group) for each in old]
        consolidates = all(policy.consolidate for policy in policies)
        rescheduled = self.rescheduling.drain([each.node.name for each in old])
        if not rescheduled.homeless and (consolidates or self._lands_better(old, rescheduled)):
            return self._plan(old, _NOTHING, rescheduled)
        options = [
            option for option in self._options(old) if consolidates or self._beats(option, old)
        ]
        if all(policy.move_back for policy in policies):
            higher = [option for option in options if self._outranks(option, old)]
            if plan := self._replace(old, higher, rescheduled, DEAREST):
                return plan
        limit = self._cost(old) * (100 - max(policy.min_saving for policy in policies)) / 100
        return self._replace(old, options, rescheduled, limit)

    def _replace(
        self,
        old: Sequence[Candidate],
        options: list[ExpansionOption],
        bare: Rescheduling,
        limit: float,
    ) -> MovePlan | None:
        """Each failure shows how much more the next basket must hold."""
        nodes, node_infos = [each.node.name for each in old], self._cluster.snapshot.node_infos
        pods = Counter(bare.homeless) or Counter(
            {
                pod_class: n
                for node in nodes
                for pod_class, n in node_infos[node].pod_counts.items()
                if pod_class.moves
            }
        )
        choices = iter(self._shop.replacements(options, list(pods), limit))
        for _ in range(MOST_BASKETS):
            if (replacement := self._shop.first_for(pods, choices)) is None:
                break
            rescheduled = self.rescheduling.drain(nodes, replacement.options)
            if not rescheduled.homeless and self._is_in_limits(replacement):
                return self._plan(old, replacement, rescheduled)
            pods.update(rescheduled.homeless)
        return None

    def _plan(
        self, old: Sequence[Candidate], replacement: ReplacementOption, rescheduled: Rescheduling
    ) -> MovePlan:
        cost = self._cost(old)
        return MovePlan(
            {each.node.name: each.group.name for each in old},
            dict(Counter(option.group.name for option in replacement.options)),
            round(cost, 6),
            round(cost - replacement.price, 6),
            rescheduled.evictions,
            preferred=any(self._outranks(option, old) for option in replacement.options),
        )

    def _cost(self, old: Sequence[Candidate]) -> float:
        return sum(self.option_of[each.group.name].price for each in old)

    def _options(self, old: Sequence[Candidate]) -> list[ExpansionOption]:
        """Not the groups that give: keeping one of their nodes evicts less than buying one."""
        cluster, giving = self._cluster, {each.group.name for each in old}
        recent = recent_moves(cluster, max(policy_of(cluster, o.group).move_cooldown for o in old))
        tier = min(map(self._tiers.__getitem__, giving))
        return [
            option
            for option in self.open
            if (name := option.group.name) not in giving
            and self._tiers[name] <= tier
            and not would_undo(recent, giving, name)
        ]

    def _outranks(self, option: ExpansionOption, old: Sequence[Candidate]) -> bool:
        return all(self._tiers[option.group.name] < self._tiers[each.group.name] for each in old)

    def _beats(self, option: ExpansionOption, old: Sequence[Candidate]) -> bool:
        """Whether the group is preferred: by priority or, failing that, by price for its size."""

        def rank(each: ExpansionOption) -> tuple[int, float]:
            return self._tiers[each.group.name], round(rate_of(each), 3)

        return all(rank(option) < rank(self.option_of[each.group.name]) for each in old)

    def _lands_better(self, old: Sequence[Candidate], rescheduled: Rescheduling) -> bool:
        row_of = self._cluster.snapshot.table.row_of
        better = (option.group for option in self.option_of.values() if self._beats(option, old))
        rows = {row_of[member.node.name] for group in better for member in group.ready}
        return bool(rescheduled.rows) and rescheduled.rows <= rows

    def _may_evict_all(self, node: str) -> bool:
        cluster, residents = self._cluster, residents_of(self._cluster, node)
        return not pod_objection(cluster, residents, Method.CONSOLIDATION) and not any(
            pod_class.storage.unavailable
            or any(budget.allowed < 1 for budget in cluster.budgets.covering(pod, pod_class.shape))
            for pod, pod_class in residents
            if pod_class.moves
        )

    def _is_within_quotas(self, old: Sequence[Candidate]) -> bool:
        quotas = Quotas(self._cluster)
        for candidate in old:
            if quotas.objection(candidate):
                return False
            quotas.take(candidate)
        return True

    def _spares_headroom(self, old: Sequence[Candidate]) -> bool:
        reserves = HeadroomTracker(self._cluster, self.rescheduling.simulation.grid)
        for candidate in old:
            # A group that is short would grow back at once, so nothing would be saved.
            if reserves.is_short(candidate.group.name) or reserves.objection(candidate.node.name):
                return False
            reserves.take(candidate.node.name)
        return True

    def _is_obstructed(self, old: Sequence[Candidate], plan: MovePlan) -> bool:
        """By anything that new nodes would not mend."""
        cluster = self._cluster
        self.rescheduling.steps += STEPS_A_TRIAL * len(old)
        # A drain is allowed by packing the pods, which can fail where spreading them would not.
        if not plan.buys and RemovalSimulation(
            cluster, self._demand, (), (), is_for_move=True
        ).remove(old[0]):
            return True
        obstacles = (
            DrainSimulation(cluster, baseline(cluster)).add(each.machine, Method.CONSOLIDATION)
            for each in old
        )
        return not all(isinstance(each, NoRoom | None) for each in obstacles)

    def _is_in_limits(self, replacement: ReplacementOption) -> bool:
        """Old and new stand side by side for a while, and the cluster's limits hold even then."""
        limits = RemainingLimits.upward(self._cluster.state.settings, self._cluster.totals())
        return all(limits.take_up_to(option.group.footprint, 1) for option in replacement.options)


def _tiers(cluster: ClusterState) -> dict[str, int]:
    """By group, and lowest for the best. All are equal unless growth goes by priority too."""
    state = cluster.state
    is_ranked = "priority" in state.settings.expander
    return {group.name: tier_of(state, group.name) if is_ranked else 0 for group in cluster.groups}
