"""Holds back the eviction of a workload's last ready pod, judged on a fresh read of its pods."""

from collections import defaultdict

from events.reasons import Moved
from services.actuator.removal.checks import RemovalChecks
from services.actuator.removal.pods import NodePod, read_pods
from services.cluster.ready_pods import WorkloadKey, is_ready, workload_of
from services.disruption.only_ready import needs_cover
from services.disruption.rules import Method
from services.kube.selectors import equalities
from services.policies.drains import drain_policy


async def uncovered(checks: RemovalChecks, pods: list[NodePod]) -> list[NodePod]:
    """Those of the pods that must wait until another replica is ready on a node that stays."""
    state = checks.session.state
    policy = drain_policy(state, checks.request.group)
    spares_all = checks.method is Method.CONSOLIDATION and not policy.move_only_ready_pods
    by_workload = defaultdict[WorkloadKey, list[NodePod]](list)
    for pod in pods:
        is_spared = spares_all or checks.starts_first(pod)
        if is_spared and needs_cover(pod.fact, pod.shape, state.settings):
            by_workload[workload_of(pod.shape)].append(pod)
    lasts = [await _last_ready(checks, *each) for each in by_workload.items()]
    return [pod for pod in pods if pod.meta.key in lasts]


async def _last_ready(checks: RemovalChecks, workload: WorkloadKey, own: list[NodePod]) -> str:
    """The pod that has to stay, if no ready one is on a node that stays.

    Moves that run side by side all pick the same pod, so they need no lock.
    """
    selector = equalities(dict(workload.labels))
    replicas = await read_pods(checks.kube, workload.namespace, selector)
    ready = [p.fact for p in replicas if is_ready(p.fact) and workload_of(p.shape) == workload]
    state, going = checks.session.state, checks.going_nodes()
    if any(pod.node not in going for pod in ready):
        return ""
    moved = {
        request.node
        for request in (removal.request for removal in state.removals())
        if isinstance(request.reason, Moved)
        and not drain_policy(state, request.group).move_only_ready_pods
    }
    return min((pod.name for pod in ready if pod.node in moved), default=own[0].meta.key)
