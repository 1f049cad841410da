"""Which pods a node that is otherwise unneeded waits for, closed to new pods."""

from datetime import datetime

from events.cluster import Pod, PodPhase
from events.pod_roles import is_expendable, must_move
from events.settings import Settings
from events.shapes import Shape
from services.cluster.state import ClusterState
from services.disruption.short_pods import SHORT_LIFE
from services.disruption.start_first import policy_on


def is_awaited(cluster: ClusterState, pod: Pod, shape: Shape) -> bool:
    """An unmodelled pod keeps its node, since no node would be added for the next one like it."""
    return (
        pod.phase is PodPhase.BOUND
        and not shape.unmodelled
        and _runs_to_completion(shape, cluster.state.settings)
        and cluster.clock.within(policy_on(cluster, pod.node).job_wait, pod.created)
    )


def awaited_on(cluster: ClusterState, node: str) -> list[Pod]:
    state, node_info = cluster.state, cluster.snapshot.node_infos[node]
    classes = (*node_info.pod_counts, *node_info.expendables)
    if not any(_runs_to_completion(each.shape, state.settings) for each in classes):
        return []
    pods = state.pods_on[node].values()
    return [pod for pod in pods if is_awaited(cluster, pod, state.shape_of(pod))]


def may_wait_long(cluster: ClusterState, node: str) -> bool:
    """Short Jobs do not count, or a stream of them would keep changing the answer."""
    pods = awaited_on(cluster, node)
    return any(not cluster.clock.within(SHORT_LIFE, pod.created) for pod in pods)


def awaited_until(cluster: ClusterState, pod: Pod) -> datetime:
    return pod.created + policy_on(cluster, pod.node).job_wait


def _runs_to_completion(shape: Shape, settings: Settings) -> bool:
    if shape.controller == "Job":
        return must_move(shape) and shape.safe_to_evict != "true"
    is_annotated = shape.safe_to_evict == "on-completion"
    return is_annotated and must_move(shape) and not is_expendable(shape, settings)
