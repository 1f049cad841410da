"""Decides whether pending pods should get a group that does not exist yet.

A decision creates at most one group, which has to be worth it beside all that exist or are coming.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from events.entries import Event
from events.provisioning import UNDER_WAY, GroupCreationRequested, NothingFits
from services.cluster.groups import GroupState
from services.cluster.health import is_backing_off
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.provisioning.catalogue import (
    bases,
    groups_left_under_cap,
    obstacle,
    policy_of,
    uncreated_groups,
)
from services.decider.provisioning.estimates import ScaleUpEstimate
from services.decider.provisioning.upkeep import deletion_at_cap, is_recent, restored_templates
from services.decider.scale_up.option_cache import ExpansionOptionCache
from services.decider.scale_up.plan import ScaleUpPlan

WAIT_FOR_CREATION = timedelta(seconds=10)
"""How long pods wait for a group to be created before existing groups are grown instead."""
MOST_GROUPS_TRIED = 3


class ProvisioningPlan(NamedTuple):
    """A scale-up that takes the groups which could be created into account."""

    events: Sequence[Event]
    """Raised floors or, in their place, a request to create or delete a group."""
    plan: ScaleUpPlan


class Provisioner:
    """Compares a scale-up with what further groups would make of it. It holds only a cache."""

    def __init__(self) -> None:
        self._option_cache = ExpansionOptionCache()

    def plan(
        self, cluster: ClusterState, demand: Demand, scale_up: ScaleUpPlan
    ) -> ProvisioningPlan | None:
        """`scale_up` is the plan for the existing groups. None if no group has a catalogue."""
        if restored := restored_templates(cluster):
            return ProvisioningPlan(restored, scale_up)
        if not bases(cluster.state):
            return None
        state, estimate = cluster.state, ScaleUpEstimate(cluster, demand, scale_up)
        if not (estimate.raises or scale_up.unplaced):
            return ProvisioningPlan((), scale_up)
        open_bases = (base for base in bases(state) if not obstacle(state, base))
        groups = [group for base in open_bases for group in uncreated_groups(state, base)]
        under_way = state.provisioning.at(*UNDER_WAY)
        awaited = {
            name
            for name, lifecycle in under_way.items()
            if is_recent(cluster.clock, WAIT_FOR_CREATION, lifecycle.requested_at)
        }
        if coming := [group for group in groups if group.name in awaited]:
            estimate = estimate.with_groups(coming, ExpansionOptionCache())
        # While one creation hangs, another would most likely hang too.
        others = [group for group in groups if group.name not in under_way]
        if len(awaited) == len(under_way) and (plan := self._improve(estimate, others)):
            return plan
        raises = [each for name, each in estimate.raises.items() if name in state.intents]
        return ProvisioningPlan(raises, estimate.plan)

    def _improve(
        self, estimate: ScaleUpEstimate, groups: list[GroupState]
    ) -> ProvisioningPlan | None:
        cluster = estimate.cluster
        is_full = groups_left_under_cap(cluster.state) <= 0
        if is_full and not (deletion := deletion_at_cap(cluster, excluding=estimate.raises)):
            return None
        # At the cap, or after a failure, no pod that an existing group would take is kept waiting.
        only_for_need = is_full or _has_failed_lately(cluster)
        if not groups or not self._may_help(estimate, groups, only_for_need):
            return None
        with_all = estimate.with_groups(groups, self._option_cache)
        if with_all.plan.is_gathering:
            return ProvisioningPlan((), with_all.plan)
        if (request := _best(estimate, with_all, groups, only_for_need)) is None:
            return None
        return ProvisioningPlan(deletion if is_full else [request], estimate.plan)

    def _may_help(
        self, estimate: ScaleUpEstimate, groups: list[GroupState], only_for_need: bool
    ) -> bool:
        """Pods that no group suits can pend for days, and must not cost a search each time."""
        if estimate.raises and not only_for_need:
            return True
        options = self._option_cache.options(estimate.cluster_with(groups))[-len(groups) :]
        return any(not each.objection(pods) for pods in estimate.plan.unplaced for each in options)


def _best(
    current: ScaleUpEstimate,
    with_all: ScaleUpEstimate,
    groups: list[GroupState],
    only_for_need: bool,
) -> GroupCreationRequested | None:
    """Tries, one at a time, the new groups that a scale-up would use if all of them existed."""
    unplaced = {pod_class.name for pod_class in current.plan.unplaced}

    def rank(group: GroupState) -> tuple[bool, float]:
        return unplaced.isdisjoint(with_all.pods_for(group.name)), -with_all.spent_on(group)

    used = sorted((group for group in groups if group.name in with_all.raises), key=rank)
    for group in used[:MOST_GROUPS_TRIED]:
        alone, spec = current.with_groups([group], ExpansionOptionCache()), group.spec
        policy = policy_of(current.cluster.state, spec)
        gain = alone.gain_over(current, group, policy.autoprovision_min_saving)
        if gain and spec.origin and (isinstance(gain, NothingFits) or not only_for_need):
            pods = dict(alone.pods_for(spec.name))
            return GroupCreationRequested(spec.name, spec.origin, spec.max_size, pods, gain)
    return None


def _has_failed_lately(cluster: ClusterState) -> bool:
    """Whether a creation failed, or a created group could get no machines."""
    back_offs = (
        *(lifecycle.back_off for lifecycle in cluster.state.provisioning.lifecycles.values()),
        *(group.record.back_off for group in cluster.groups if group.spec.origin),
    )
    return any(is_backing_off(each, cluster.clock) for each in back_offs)
