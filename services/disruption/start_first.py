"""Whose replacement may be started before the pod itself is evicted, as in a rollout."""

from events.cluster import Pod
from events.shapes import TEMPLATE_HASH, Shape
from services.cluster.ready_pods import is_ready, workload_of
from services.cluster.state import ClusterState
from services.policies.drains import DrainPolicy, drain_policy
from services.scheduling.matching import HOSTNAME, matches


def policy_on(cluster: ClusterState, node: str) -> DrainPolicy:
    return drain_policy(cluster.state, cluster.group_of.get(node, ""))


def may_start_first(cluster: ClusterState, pod: Pod, shape: Shape) -> bool:
    """As far as the log shows. The actuator reads the Deployment itself before it acts."""
    if not (TEMPLATE_HASH in shape.labels and policy_on(cluster, pod.node).start_first):
        return False
    claims = map(cluster.state.volume_claims.get, pod.volume_claims)
    return (
        is_ready(pod)
        and all(claim and (claim.multi_node or claim.ephemeral) for claim in claims)
        # While the old pod holds a named claim, that would tie the new pod to the same node.
        and not any(each.claim for each in shape.device_claims)
        and not _repels_its_replacement(shape)
        and cluster.surging.controller_of(shape) is not None
    )


def may_surge_past_budget(cluster: ClusterState, pod: Pod, shape: Shape) -> bool:
    """One more ready pod frees one eviction only while the workload lacks none."""
    if not may_start_first(cluster, pod, shape):
        return False
    return not cluster.ready_pods.unready(workload_of(shape))


def _repels_its_replacement(shape: Shape) -> bool:
    """A drain is simulated without the old pod, which in fact still stands in its zone."""
    wide = (term for term in shape.anti_affinity if term.topology_key != HOSTNAME)
    return any(matches(term.selector, shape.labels) for term in wide)
