"""Lets pods gather. Bought for a few at a time, they get many small, lopsided nodes."""

from datetime import datetime, timedelta

from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.scale_up.options import ExpansionOption
from services.scheduling.simulation import PodCounts

LULL = timedelta(milliseconds=500)
FEWEST_PODS = 10
LONGEST_LANDING = 6
"""In batch times, from the first node's arrival."""


def is_gathering(
    cluster: ClusterState, demand: Demand, options: list[ExpansionOption], unmet: PodCounts
) -> bool:
    """A burst's first pods never wait, and nor do pods with no machine types to choose from."""
    raised_at = max(
        filter(None, (group.record.raised_at for group in cluster.groups)), default=None
    )
    if raised_at is None or _is_ahead(cluster, raised_at) or not _have_a_choice(options, unmet):
        return False
    return _is_bursting(cluster, demand, raised_at) or _is_rescheduled(
        cluster, demand, unmet, raised_at
    )


def _is_bursting(cluster: ClusterState, demand: Demand, raised_at: datetime) -> bool:
    return (
        sum(demand.pod_counts.values()) >= FEWEST_PODS
        and cluster.clock.within(LULL, cluster.state.verdicts.pended_at)
        and cluster.clock.within(cluster.state.settings.scale_up_batch_time, raised_at)
    )


def _is_rescheduled(
    cluster: ClusterState, demand: Demand, unmet: PodCounts, raised_at: datetime
) -> bool:
    """As the scheduler fills new nodes in its own way, the pods left over show one by one."""
    is_filling = sum(demand.pod_counts.values()) > sum(unmet.values())
    is_urgent = any(group.interrupted for group in cluster.groups)
    if is_urgent or not is_filling or not _are_left_over(cluster, demand, unmet):
        return False
    lives, lull = cluster.state.node_lives, cluster.state.settings.scale_up_batch_time
    ready = (lives[node.name].readiness_since for each in cluster.groups for _, node in each.ready)
    arrivals = [at for at in ready if at >= raised_at and not _is_ahead(cluster, at)]
    return (
        bool(arrivals)
        and cluster.clock.within(lull, max(arrivals))
        and cluster.clock.within(LONGEST_LANDING * lull, min(arrivals))
    )


def _are_left_over(cluster: ClusterState, demand: Demand, unmet: PodCounts) -> bool:
    """Whether these pods are all pending, and nodes were bought for them once already."""
    promises = [promise for group in cluster.groups if (promise := group.record.promise)]
    return all(
        len(pods := demand.pods.get(pod_class, ())) == len(demand.with_displaced[pod_class])
        and any(
            pod_class.name in promise.pods and all(pod.created <= promise.newest for pod in pods)
            for promise in promises
        )
        for pod_class in unmet
    )


def _have_a_choice(options: list[ExpansionOption], unmet: PodCounts) -> bool:
    return any(
        len({option.price for option in options if not option.objection(pod_class)}) > 1
        for pod_class in unmet
    )


def _is_ahead(cluster: ClusterState, moment: datetime) -> bool:
    """A moment from the future, after the clock was set back, must not hold growth up."""
    return not cluster.clock.reached(moment - LULL)
