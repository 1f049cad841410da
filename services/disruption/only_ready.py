"""Would a drain leave a workload with no ready pod?

A drain evicts a workload's ready pods in turns, and the last only once another is ready elsewhere.
So several ready pods on one node do not keep it, unless they cannot run apart.
"""

from events.cluster import Pod
from events.pod_roles import is_expendable, is_replica
from events.settings import Settings
from events.shapes import Shape
from services.cluster.ready_pods import is_ready, workload_of
from services.cluster.state import ClusterState
from services.scheduling.matching import matches


def needs_cover(pod: Pod, shape: Shape, settings: Settings) -> bool:
    """Whether the pod's eviction is a gap in service unless another replica is ready."""
    may_go = shape.safe_to_evict == "true" or is_expendable(shape, settings)
    return is_replica(shape) and is_ready(pod) and not may_go


def is_only_ready(cluster: ClusterState, pod: Pod, shape: Shape) -> bool:
    if not needs_cover(pod, shape, cluster.state.settings):
        return False
    workload = workload_of(shape)
    here, total = cluster.ready_pods.on(pod.node, workload), cluster.ready_pods.total(workload)
    return here == total > 0 and (here == 1 or _is_tied_to_its_replicas(cluster, pod, shape))


def _is_tied_to_its_replicas(cluster: ClusterState, pod: Pod, shape: Shape) -> bool:
    """By an affinity or a shared volume, so that a replacement may not start on another node."""
    if any(matches(term.selector, shape.labels) for term in shape.affinity):
        return True
    others = cluster.state.pods_on[pod.node].values() if pod.volume_claims else ()
    claims = {claim for each in others if each.name != pod.name for claim in each.volume_claims}
    return not claims.isdisjoint(pod.volume_claims)
