"""Weighs a saving against its evictions.

Nobody knows how long a saving will last. So a move waits until the money that it would have saved
equals what its evictions cost, and brief savings then evict nobody.
"""

from collections.abc import Sequence
from datetime import timedelta

from services.cluster.prices import CHEAPEST, worth_of
from services.cluster.state import ClusterState
from services.decider.moves.eligibility import policy_of
from services.decider.scale_down.candidates import Candidate
from services.disruption.objections import pods_of
from services.disruption.short_pods import may_end_by_itself

RESTART = 2.0
"""An eviction costs what the pod's requests cost in this many times `move-after`."""
LEAST_POD = 2.0
"""The same for one core, whatever the pod's size: a small pod's restart disturbs someone too."""
LONGEST = 48
"""A move that would have to wait more times `move-after` than this is not planned."""


def break_even(
    cluster: ClusterState, priced: Sequence[tuple[Candidate, float]], saving: float
) -> timedelta | None:
    """How long the hourly saving must last, or None if too long. Each node comes with its price."""
    move_after = max(policy_of(cluster, each.group).move_after for each, _ in priced)
    cost = sum(_eviction_cost(cluster, *each, move_after) for each in priced)
    wait_s = cost / max(CHEAPEST, saving)
    if wait_s > LONGEST * move_after.total_seconds():
        return None
    wait = timedelta(seconds=round(wait_s))
    return wait if wait > move_after else timedelta(0)


def _eviction_cost(
    cluster: ClusterState, old: Candidate, price: float, move_after: timedelta
) -> float:
    """An hourly price times seconds. Pods are valued by their share of the node's own price."""
    settings = cluster.state.settings
    cost, after_s = 0.0, move_after.total_seconds()
    for pod, pod_class in pods_of(cluster, old.node.name):
        if pod_class.reschedulable:
            # A server loses no work. A pod that runs to completion has to begin again.
            age = cluster.clock.now - pod.created
            lost_s = max(0, age.total_seconds()) if may_end_by_itself(pod_class.shape) else 0
            cost += worth_of(pod_class.requests, settings) * (RESTART * after_s + lost_s)
            cost += settings.price_per_core * LEAST_POD * after_s
    weight = policy_of(cluster, old.group).eviction_weight
    return weight * cost * price / max(CHEAPEST, worth_of(old.group.capacity, settings))
