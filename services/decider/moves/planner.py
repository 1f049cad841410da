"""The best move for a given set of nodes, if any is worth making beside those already planned."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

from events.moves import MovePlan
from events.reasons import NoRoom
from services.cluster.baseline import baseline
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.moves.break_even import break_even
from services.decider.moves.costs import MoveCosts, discounted, within_share
from services.decider.moves.eligibility import (
    added_by,
    is_undisturbed,
    policy_of,
    recent_plans,
    remaining,
    would_undo,
)
from services.decider.moves.replacements import ReplacementFinder, ReplacementOption, relative_price
from services.decider.moves.rescheduling import Rescheduling, ReschedulingSimulation
from services.decider.scale_down.buffers import BufferTracker
from services.decider.scale_down.candidates import Candidate
from services.decider.scale_down.headroom import HeadroomTracker
from services.decider.scale_down.quotas import Quotas
from services.decider.scale_down.unneeded import move_objection
from services.decider.scale_up.expanders import tier_of
from services.decider.scale_up.options import ExpansionOption
from services.disruption.drains import DrainSimulation, may_evict_all_now
from services.disruption.rules import Method
from services.policies.values import HIGHEST_PRICE

MOST_REPLACEMENTS_TRIED = 3
"""For one set of nodes."""
STEPS_A_DRAIN = 30
"""What a search is charged for simulating one drain as scale-down would, in pods placed."""
_NOTHING = ReplacementOption(0, ())


class PlannedMove(NamedTuple):
    """A move, and where it would send the pods."""

    plan: MovePlan
    old: Sequence[Candidate]
    rescheduled: Rescheduling


class MovePlanner:
    """Builds an end state, move by move. No move sends pods to a node that another will remove."""

    def __init__(
        self,
        cluster: ClusterState,
        demand: Demand,
        options: list[ExpansionOption],
        closed: Collection[str] = (),
    ) -> None:
        """No pod is sent to a `closed` node, an unneeded one, or one that a running move takes."""
        self._cluster, self._demand, self._closed = cluster, demand, closed
        self._undiscounted = {option.group.name: option for option in options}
        options = discounted(cluster, options)
        self.option_of = {option.group.name: option for option in options}
        growable = (o for o in options if o.max_increase and is_undisturbed(cluster, o.group))
        self.open_options = sorted(growable, key=relative_price)
        self._tiers = _tiers(cluster)
        self._movable: dict[str, bool] = {}
        self._finder = ReplacementFinder()
        self._plans: list[MovePlan] = []
        self.going: dict[str, Candidate] = {}
        """The nodes that the end state lacks so far, and that are not yet being removed."""

    @cached_property
    def rescheduling(self) -> ReschedulingSimulation:
        """The cluster once the running moves have ended."""
        cluster, verdicts = self._cluster, self._cluster.state.verdicts
        running = verdicts.moves.running.values()
        closed = [*self._closed, *verdicts.unneeded_since, *verdicts.moves.moving()]
        closed += [n for move in running if not move.readied_at for n in added_by(cluster, move)]
        options = list(self.option_of.values())
        simulation = ReschedulingSimulation(cluster, self._demand, closed, options)
        simulation.land_evicted()
        for move in running:
            self._reserve(simulation, move.plan.nodes, {} if move.readied_at else move.plan.buys)
        return simulation

    def reserve(self, nodes: Mapping[str, str], plan: MovePlan | None = None) -> None:
        """Keep room for the pods of nodes that are to go, by the plan or else by scale-down."""
        self._plans += [plan] if plan else []
        self._reserve(self.rescheduling, nodes, plan.buys if plan else {})

    def _reserve(
        self, simulation: ReschedulingSimulation, nodes: Mapping[str, str], buys: Mapping[str, int]
    ) -> None:
        old = {each.node.name: each for each in remaining(self._cluster, nodes)}
        new = [self.option_of[name] for name in Counter(buys).elements() if name in self.option_of]
        simulation.reserve([node for node in old if node not in self.going], new)
        self.going |= old

    def adopt(self, move: PlannedMove) -> None:
        """Add the move that was last planned to the end state."""
        self.rescheduling.keep(move.rescheduled)
        self._plans.append(move.plan)
        self.going |= {each.node.name: each for each in move.old}

    def plan(self, old: Sequence[Candidate], *, can_wait: bool = False) -> PlannedMove | None:
        """With `can_wait`, what may pass as other drains end, such as a spent budget, is no bar."""
        move = self._cheapest(old) if can_wait or all(map(self.is_movable, old)) else None
        if move is None or not (
            self._is_within_quotas(old, move.plan) and self._spares_headroom(old)
        ):
            return None
        return move if can_wait or not self._is_obstructed(old, move.plan) else None

    def is_movable(self, candidate: Candidate) -> bool:
        if (name := candidate.node.name) not in self._movable:
            self._movable[name] = may_evict_all_now(self._cluster, name, Method.CONSOLIDATION)
        return self._movable[name]

    def _cheapest(self, old: Sequence[Candidate]) -> PlannedMove | None:
        policies = [policy_of(self._cluster, each.group) for each in old]
        consolidates = all(policy.consolidate for policy in policies)
        rescheduled = self.rescheduling.drain([each.node.name for each in old])
        fits_elsewhere = not rescheduled.unplaced
        if fits_elsewhere and (consolidates or self._lands_on_preferred(old, rescheduled)):
            return self._plan(old, _NOTHING, rescheduled)
        options = [o for o in self._options(old) if consolidates or self._is_preferred(o, old)]
        if all(policy.move_back for policy in policies):
            higher = [option for option in options if self._has_priority(option, old)]
            if move := self._replace(old, higher, rescheduled, HIGHEST_PRICE):
                return move
        limit = self._cost(old) * (100 - max(policy.min_saving for policy in policies)) / 100
        return self._replace(old, options, rescheduled, limit)

    def _replace(
        self,
        old: Sequence[Candidate],
        options: list[ExpansionOption],
        without_new_nodes: Rescheduling,
        limit: float,
    ) -> PlannedMove | None:
        """Each replacement that fails shows how much more the next one must hold."""
        nodes, node_infos = [each.node.name for each in old], self._cluster.snapshot.node_infos
        pods = Counter(without_new_nodes.unplaced) or Counter(
            {each: n for node in nodes for each, n in node_infos[node].reschedulable_pods().items()}
        )
        choices = iter(self._finder.replacements(options, list(pods), limit))
        for _ in range(MOST_REPLACEMENTS_TRIED):
            if (replacement := self._finder.first_for(pods, choices)) is None:
                break
            rescheduled = self.rescheduling.drain(nodes, replacement.options)
            if not rescheduled.unplaced and self._is_in_limits(replacement):
                return self._plan(old, replacement, rescheduled)
            pods.update(rescheduled.unplaced)
        return None

    def _plan(
        self, old: Sequence[Candidate], replacement: ReplacementOption, rescheduled: Rescheduling
    ) -> PlannedMove | None:
        new = [option.group.name for option in replacement.options]
        groups = [each.group.name for each in old]
        costs = MoveCosts(self._cluster, self._undiscounted, self._changes(), groups, new)
        cost, saving = costs.weighed
        preferred = any(self._has_priority(option, old) for option in replacement.options)
        # A replacement was chosen as if a commitment covered all of it, or none.
        least = max(policy_of(self._cluster, each.group).min_saving for each in old) if new else 0
        saves_enough = saving > 0 and round(100 * saving - least * cost, 9) >= 0
        if not (costs.keeps_share and (preferred or saves_enough)):
            return None
        priced = [(each, self.option_of[each.group.name].price) for each in old]
        wait = timedelta(0) if preferred else break_even(self._cluster, priced, saving)
        if wait is None:
            return None
        plan = MovePlan(
            {each.node.name: each.group.name for each in old},
            dict(Counter(new)),
            round(costs.billed.cost, 6),
            round(costs.billed.saving, 6),
            rescheduled.evictions,
            preferred or costs.billed.saving < 0,
            wait,
            price_is_estimated=costs.is_estimated,
        )
        return PlannedMove(plan, old, rescheduled)

    def _planned_buys(self) -> Counter[str]:
        return sum((Counter(plan.buys) for plan in self._plans), Counter[str]())

    def _changes(self, old: Sequence[Candidate] = ()) -> Counter[str]:
        """By group, how the end state so far, and without these nodes, differs in size."""
        changes = self._planned_buys()
        changes.subtract(each.group.name for each in (*self.going.values(), *old))
        return changes

    def _cost(self, old: Sequence[Candidate]) -> float:
        return sum(self.option_of[each.group.name].price for each in old)

    def _options(self, old: Sequence[Candidate]) -> list[ExpansionOption]:
        """The groups that may grow. Not the old nodes' own: keeping a node evicts fewer pods."""
        cluster, shrinking = self._cluster, {each.group.name for each in old}
        cooldown = max(policy_of(cluster, each.group).move_cooldown for each in old)
        recent = [*self._plans, *recent_plans(cluster, cooldown)]
        tier = min(map(self._tiers.__getitem__, shrinking))
        return [
            option
            for option in within_share(cluster, self._changes(old), self.open_options)
            if (name := option.group.name) not in shrinking
            and self._tiers[name] <= tier
            and not would_undo(recent, shrinking, name)
        ]

    def _has_priority(self, option: ExpansionOption, old: Sequence[Candidate]) -> bool:
        return all(self._tiers[option.group.name] < self._tiers[each.group.name] for each in old)

    def _is_preferred(self, option: ExpansionOption, old: Sequence[Candidate]) -> bool:
        """Whether the group is preferred: by priority or, failing that, by price for its size."""

        def rank(each: ExpansionOption) -> tuple[int, float]:
            return self._tiers[each.group.name], round(relative_price(each), 3)

        return all(rank(option) < rank(self.option_of[each.group.name]) for each in old)

    def _lands_on_preferred(self, old: Sequence[Candidate], rescheduled: Rescheduling) -> bool:
        row_of = self._cluster.snapshot.table.row_of
        better = (each.group for each in self.option_of.values() if self._is_preferred(each, old))
        rows = {row_of[member.node.name] for group in better for member in group.ready}
        return bool(rescheduled.rows) and rescheduled.rows <= rows

    def _is_within_quotas(self, old: Sequence[Candidate], plan: MovePlan) -> bool:
        quotas = Quotas(self._cluster, self._planned_buys() + Counter(plan.buys))
        for candidate in self.going.values():
            quotas.take(candidate)
        for candidate in old:
            if quotas.objection(candidate):
                return False
            quotas.take(candidate)
        return True

    def _spares_headroom(self, old: Sequence[Candidate]) -> bool:
        headroom = HeadroomTracker(self._cluster, self.rescheduling.simulation.grid)
        buffers = self._buffers.copy()
        for candidate in old:
            if buffers.objection(candidate.node.name):
                return False
            buffers.take(candidate.node.name)
            # A group that is short of headroom would grow back at once, so nothing would be saved.
            if headroom.is_short(candidate.group.name) or headroom.objection(candidate.node.name):
                return False
            headroom.take(candidate.node.name)
        return True

    @cached_property
    def _buffers(self) -> BufferTracker:
        return BufferTracker(self._cluster, self._demand.pod_counts, self._cluster.departing)

    def _is_obstructed(self, old: Sequence[Candidate], plan: MovePlan) -> bool:
        """Whether something that new nodes would not mend keeps one of the old nodes."""
        cluster = self._cluster
        self.rescheduling.steps += STEPS_A_DRAIN * len(old)
        # A drain is allowed by packing the pods, which can fail where spreading them would not.
        unhelped = (each for each in old if not self._gains_room(each, plan))
        if any(move_objection(cluster, self._demand, each) for each in unhelped):
            return True
        obstacles = (
            DrainSimulation(cluster, baseline(cluster)).add(each.machine, Method.CONSOLIDATION)
            for each in old
        )
        return not all(isinstance(each, NoRoom | None) for each in obstacles)

    def _gains_room(self, old: Candidate, plan: MovePlan) -> bool:
        pods = self._cluster.snapshot.node_infos[old.node.name].reschedulable_pods()
        return any(not self.option_of[name].objection(each) for name in plan.buys for each in pods)

    def _is_in_limits(self, replacement: ReplacementOption) -> bool:
        """Old and new nodes run side by side for a while, within the cluster's limits."""
        limits = self._cluster.room_to_grow()
        return all(limits.take_up_to(option.group.footprint, 1) for option in replacement.options)


def _tiers(cluster: ClusterState) -> dict[str, int]:
    """Each group's priority tier, the best lowest. All are equal without the priority expander."""
    state = cluster.state
    is_ranked = "priority" in state.settings.expander
    return {group.name: tier_of(state, group.name) if is_ranked else 0 for group in cluster.groups}
