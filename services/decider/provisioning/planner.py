"""Decides whether pending pods should get a group that does not exist yet.

A decision creates at most one, which has to be worth it beside all that exist or are coming.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from events.entries import Event
from events.provisioning import UNDER_WAY, GroupCreationRequested, NothingFits
from services.cluster.closures import is_backing_off
from services.cluster.groups import GroupState
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.provisioning.catalogue import bases, obstacle, places_left, policy_of, unborn
from services.decider.provisioning.quotes import Quote
from services.decider.provisioning.upkeep import is_recent, make_way, recollections
from services.decider.scale_up.options import ExpansionOptionCache
from services.decider.scale_up.plan import ScaleUpPlan

PATIENCE = timedelta(seconds=10)
"""How long pods wait for a group to be created before those that exist are asked instead."""
MOST_TRIALS = 3


class ProvisioningPlan(NamedTuple):
    events: Sequence[Event]
    """Raises of floors or, in their place, a step in some created group's life."""
    plan: ScaleUpPlan


class Provisioner:
    """Holds only a cache."""

    def __init__(self) -> None:
        self._option_cache = ExpansionOptionCache()

    def plan(
        self, cluster: ClusterState, demand: Demand, scale_up: ScaleUpPlan
    ) -> ProvisioningPlan | None:
        """`growth` is what the groups that exist would do. None if no other can be made."""
        if recalled := recollections(cluster):
            return ProvisioningPlan(recalled, scale_up)
        if not bases(cluster.state):
            return None
        state, quote = cluster.state, Quote(cluster, demand, scale_up)
        if not (quote.raises or scale_up.left):
            return ProvisioningPlan((), scale_up)
        open_bases = (base for base in bases(state) if not obstacle(state, base))
        groups = [group for base in open_bases for group in unborn(state, base)]
        under_way = state.provisioning.at(*UNDER_WAY)
        awaited = {
            name for name, each in under_way.items() if _is_awaited(cluster, each.requested_at)
        }
        if coming := [group for group in groups if group.name in awaited]:
            quote = quote.with_also(coming, ExpansionOptionCache())
        # While one creation hangs, another would most likely hang too.
        others = [group for group in groups if group.name not in under_way]
        if len(awaited) == len(under_way) and (plan := self._improve(quote, others)):
            return plan
        raises = [each for name, each in quote.raises.items() if name in state.intents]
        return ProvisioningPlan(raises, quote.plan)

    def _improve(self, quote: Quote, groups: list[GroupState]) -> ProvisioningPlan | None:
        cluster = quote.cluster
        is_full = places_left(cluster.state) <= 0
        if is_full and not (way := make_way(cluster, sparing=quote.raises)):
            return None
        # At the cap, or after a failure, no pod that an existing group would take is kept waiting.
        only_for_need = is_full or _has_failed_lately(cluster)
        if not groups or not self._may_help(quote, groups, only_for_need):
            return None
        widest = quote.with_also(groups, self._option_cache)
        if widest.plan.is_gathering:
            return ProvisioningPlan((), widest.plan)
        if (request := _best(quote, widest, groups, only_for_need)) is None:
            return None
        return ProvisioningPlan(way if is_full else [request], quote.plan)

    def _may_help(self, quote: Quote, groups: list[GroupState], only_for_need: bool) -> bool:
        """Pods that nothing suits can pend for days, and must not cost a search each time."""
        if quote.raises and not only_for_need:
            return True
        options = self._option_cache.options(quote.cluster_with(groups))[-len(groups) :]
        return any(
            not option.objection(pod_class) for pod_class in quote.plan.left for option in options
        )


def _best(
    quote: Quote, widest: Quote, groups: list[GroupState], only_for_need: bool
) -> GroupCreationRequested | None:
    """The groups that the widest choice would use are each tried alone."""
    left = {pod_class.name for pod_class in quote.plan.left}
    used = [group_state for group_state in groups if group_state.name in widest.raises]
    used.sort(
        key=lambda each: (left.isdisjoint(widest.pods_for(each.name)), -widest.spent_on(each))
    )
    for group_state in used[:MOST_TRIALS]:
        trial, group = quote.with_also([group_state], ExpansionOptionCache()), group_state.spec
        policy = policy_of(quote.cluster.state, group)
        gain = trial.gain_over(quote, group_state, policy.autoprovision_min_saving)
        if gain and group.origin and (isinstance(gain, NothingFits) or not only_for_need):
            pods = dict(trial.pods_for(group.name))
            return GroupCreationRequested(group.name, group.origin, group.max_size, pods, gain)
    return None


def _is_awaited(cluster: ClusterState, requested_at: datetime | None) -> bool:
    return is_recent(cluster.clock, PATIENCE, requested_at)


def _has_failed_lately(cluster: ClusterState) -> bool:
    """Whether a creation failed, or a created group could get no machines."""
    back_offs = (
        *(lifecycle.back_off for lifecycle in cluster.state.provisioning.lifecycles.values()),
        *(group.record.back_off for group in cluster.groups if group.spec.origin),
    )
    return any(is_backing_off(each, cluster.clock) for each in back_offs)
