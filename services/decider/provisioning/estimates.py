"""What a scale-up for the same demand would cost, if some more groups existed."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from events.intents import FloorRaised
from events.provisioning import ClearlyCheaper, NothingFits
from events.reasons import PodsPending
from services.cluster.groups import GroupState
from services.cluster.prices import machine_price, marginal_price
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.scale_up.option_cache import ExpansionOptionCache
from services.decider.scale_up.plan import ScaleUpPlan, plan_scale_up


class ScaleUpEstimate:
    """A scale-up plan with its cost, to compare with the plan for another set of groups."""

    def __init__(self, cluster: ClusterState, demand: Demand, plan: ScaleUpPlan) -> None:
        self.cluster, self._demand, self.plan = cluster, demand, plan

    def cluster_with(self, groups: Sequence[GroupState]) -> ClusterState:
        return self.cluster.with_groups([*self.cluster.groups, *groups])

    def with_groups(
        self, groups: Sequence[GroupState], option_cache: ExpansionOptionCache
    ) -> "ScaleUpEstimate":
        cluster = self.cluster_with(groups)
        plan = plan_scale_up(cluster, self._demand, option_cache)
        return ScaleUpEstimate(cluster, self._demand, plan)

    @cached_property
    def raises(self) -> dict[str, FloorRaised]:
        return {each.group: each for each in self.plan.raises()}

    @property
    def pods_left(self) -> int:
        return sum(self.plan.unplaced.values())

    @property
    def cost(self) -> float:
        return sum(map(self.spent_on, self.cluster.groups))

    def spent_on(self, group: GroupState) -> float:
        raised = self.raises.get(group.name)
        return (raised.after - raised.before) * marginal_price(group) if raised else 0

    def pods_for(self, group: str) -> Counter[str]:
        reasons = self.raises[group].reasons if group in self.raises else ()
        return Counter(next((each.pods for each in reasons if isinstance(each, PodsPending)), {}))

    def gain_over(
        self, other: "ScaleUpEstimate", new: GroupState, min_saving: int
    ) -> NothingFits | ClearlyCheaper | None:
        """Why the group `new`, which only this estimate has, is worth creating."""
        if not (spent := self.spent_on(new)) or self.pods_left > other.pods_left:
            return None
        if self.pods_left < other.pods_left:
            return NothingFits()
        # The saving is a share of what the group replaces, so other pods' nodes do not dilute it.
        saving = other.cost - self.cost
        is_clear = min_saving < 100 and round(saving * 100 - min_saving * (spent + saving), 9) >= 0
        if not is_clear:
            return None
        grown = (g for g in self.cluster.groups if g.name in self.raises or g.name in other.raises)
        is_estimated = any(machine_price(group).is_estimated for group in grown)
        return ClearlyCheaper(round(spent, 6), round(spent + saving, 6), is_estimated)
