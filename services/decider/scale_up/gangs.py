"""Buys for pending pods when there are gangs among them: for each gang whole, or not at all."""

from datetime import datetime

from services.decider.gangs import Gang
from services.decider.scale_up.estimator import NodeEstimator, WholeEstimate
from services.decider.scale_up.simulation import ScaleUpSimulation
from services.scheduling.simulation import PodCounts


def estimate_with_gangs(
    estimator: NodeEstimator, upcoming: ScaleUpSimulation
) -> dict[Gang, WholeEstimate]:
    """Serves higher priorities first, and a gang before its equals. Returns the gangs left out."""
    plain, unplaced, short = dict(upcoming.pod_counts), PodCounts(), {}

    def estimate_plain(pod_counts: PodCounts) -> None:
        if left := upcoming.simulation.schedule_all(pod_counts):
            estimator.estimate(left)
            unplaced.update(estimator.unplaced)

    for gang in sorted(upcoming.of_gangs, key=_queue_order):
        above = [each for each in plain if each.shape.priority > _priority(gang)]
        estimate_plain({each: plain.pop(each) for each in above})
        pod_counts = upcoming.of_gangs[gang]
        estimate = estimator.estimate_whole(pod_counts, gang.missing_without)
        unplaced.update(pod_counts if estimate.missing else estimate.left)
        if estimate.missing:
            short[gang] = estimate
    estimate_plain(plain)
    estimator.unplaced = unplaced
    return short


def _queue_order(gang: Gang) -> tuple[int, datetime]:
    return -_priority(gang), min(pod.created for pods in gang.pending.values() for pod in pods)


def _priority(gang: Gang) -> int:
    return max(pod_class.shape.priority for pod_class in gang.pending)
