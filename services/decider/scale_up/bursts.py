"""Lets a burst of pods gather. Planned a few at a time, they would get small, lopsided nodes."""

from datetime import datetime, timedelta

import numpy as np

from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.scale_up.suitability import Suitability
from services.scheduling.simulation import PodCounts

QUIET_TIME = timedelta(milliseconds=500)
FEWEST_PODS = 10
LONGEST_FILLING = 6
"""The longest wait for the scheduler to fill new nodes, in multiples of the batch time."""


def is_gathering(
    cluster: ClusterState, demand: Demand, suitability: Suitability, unplaced: PodCounts
) -> bool:
    """The first pods of a burst never wait, and nor do pods with only one price of node."""
    raises = (group.record.raised_at for group in cluster.groups)
    raised_at = max(filter(None, raises), default=None)
    if not unplaced or raised_at is None or _is_in_future(cluster, raised_at):
        return False
    return (
        _is_bursting(cluster, demand, raised_at)
        or _is_filling_new_nodes(cluster, demand, unplaced, raised_at)
    ) and _have_a_choice(suitability, unplaced)


def _is_bursting(cluster: ClusterState, demand: Demand, raised_at: datetime) -> bool:
    return (
        sum(demand.pod_counts.values()) >= FEWEST_PODS
        and cluster.clock.within(QUIET_TIME, cluster.state.verdicts.pended_at)
        and cluster.clock.within(cluster.state.settings.scale_up_batch_time, raised_at)
    )


def _is_filling_new_nodes(
    cluster: ClusterState, demand: Demand, unplaced: PodCounts, raised_at: datetime
) -> bool:
    """The scheduler fills new nodes unlike the plan, so left-over pods show one by one."""
    is_filling = sum(demand.pod_counts.values()) > sum(unplaced.values())
    if cluster.interrupted or not is_filling or not _are_left_over(cluster, demand, unplaced):
        return False
    lives, batch_time = cluster.state.node_lives, cluster.state.settings.scale_up_batch_time
    ready = (lives[node.name].readiness_since for each in cluster.groups for _, node in each.ready)
    arrivals = [at for at in ready if at >= raised_at and not _is_in_future(cluster, at)]
    return (
        bool(arrivals)
        and cluster.clock.within(batch_time, max(arrivals))
        and cluster.clock.within(LONGEST_FILLING * batch_time, min(arrivals))
    )


def _are_left_over(cluster: ClusterState, demand: Demand, unplaced: PodCounts) -> bool:
    """Whether these pods are all pending, and nodes were already added for them once."""
    promises = [promise for group in cluster.groups if (promise := group.record.promise)]
    newest = {shape: p.newest for p in sorted(promises, key=lambda p: p.newest) for shape in p.pods}
    return all(
        len(pods := demand.pods.get(pod_class, ())) == len(demand.with_displaced[pod_class])
        and all(pod.shape in newest and pod.created <= newest[pod.shape] for pod in pods)
        for pod_class in unplaced
    )


def _have_a_choice(suitability: Suitability, unplaced: PodCounts) -> bool:
    suits = suitability.suits(unplaced)
    prices = np.array([option.price for option in suitability.options])[:, None]
    cheapest = np.where(suits, prices, np.inf).min(axis=0, initial=np.inf)
    return bool((suits & (prices > cheapest)).any())


def _is_in_future(cluster: ClusterState, moment: datetime) -> bool:
    """A moment in the future, after the clock was set back, must not hold a scale-up back."""
    return not cluster.clock.reached(moment - QUIET_TIME)
