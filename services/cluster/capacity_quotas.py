"""CapacityQuotas as limits: what their nodes add up to, and what a group's next node would add."""

from collections import Counter
from collections.abc import Iterable, Mapping

from events.capacity import CapacityQuota
from events.cluster import Node
from events.observations import FRESH_FOR
from events.reasons import IN_QUOTA
from events.state import State
from services.cluster.groups import GroupState
from services.common.clock import Clock
from services.scheduling.matching import ZONE, matches


def used_of(state: State, quota: CapacityQuota, nodes: Iterable[Node]) -> Counter[str]:
    used = Counter(dict.fromkeys(quota.limits, 0))
    for node in nodes:
        if not node.virtual and matches(quota.selector, node.labels):
            known = state.node_capacities.get(node.name)
            used.update(_limited(quota, known.amounts if known else node.allocatable))
    return used


def quota_footprint(state: State, group: GroupState) -> dict[str, int]:
    """What the group's next node adds to each limit. It counts if it may, in any of its zones."""
    if not (quotas := _enforced(state)):
        return {}
    template, newest = group.template, state.node_capacities.get(group.newest)
    capacity = Counter(group.capacity) | Counter(newest.amounts if newest else {})
    labels = [template.labels | {ZONE: zone} for zone in template.zones] or [template.labels]
    return {
        _limit_name(quota, resource): amount
        for quota in quotas
        if any(matches(quota.selector, each) for each in labels)
        for resource, amount in _limited(quota, capacity).items()
    }


def left_of_quotas(
    state: State, groups: Iterable[GroupState], unmanaged: Iterable[str]
) -> dict[str, int]:
    """What each limit leaves, once every group is at its desired size."""
    if not (quotas := _enforced(state)):
        return {}
    nodes, to_come = [state.nodes[name] for name in unmanaged], Counter[str]()
    for group in groups:
        # A node that is starting may not have all its labels yet.
        nodes += (arrived := [node for _, node in (*group.ready, *group.unready)])
        others = max(0, group.intent.desired - len(arrived))
        to_come.update({name: amount * others for name, amount in group.quota_footprint.items()})
    return {
        (name := _limit_name(quota, resource)): quota.limits[resource] - used - to_come[name]
        for quota in quotas
        for resource, used in used_of(state, quota, nodes).items()
    }


def awaits_quotas(state: State, clock: Clock) -> bool:
    """At a first start, growth waits for the first look at the quotas, but not for long."""
    if not state.settings.capacity_quotas_enabled or "capacity_quotas" in state.apis:
        return False
    since = state.view.unbroken_since
    return since is None or clock.within(FRESH_FOR, since)


def _enforced(state: State) -> list[CapacityQuota]:
    return list(state.capacity_quotas.values()) if state.settings.capacity_quotas_enabled else []


def _limited(quota: CapacityQuota, capacity: Mapping[str, int]) -> dict[str, int]:
    return {name: 1 if name == "nodes" else capacity.get(name, 0) for name in quota.limits}


def _limit_name(quota: CapacityQuota, resource: str) -> str:
    return f"{resource}{IN_QUOTA}{quota.name}"
