"""Pods that may not be evicted, but will probably end by themselves in a moment.

The scheduler sends each new pod to the emptiest node. Under a stream of such pods no node would
ever be free of them, so a removal taints the node and waits for its short pods to end. Jobs that
are there before the removal are waited for without one: see `jobs.py`.
"""

from datetime import timedelta

from events.cluster import Pod
from events.pod_roles import must_move
from events.reasons import PodBlocks
from events.shapes import Shape
from events.state import State
from services.common.clock import Clock

SHORT_LIFE = timedelta(minutes=2)
"""An older pod is not expected to end soon."""
_OF_SERVERS = ("ReplicaSet", "ReplicationController", "StatefulSet")


def may_end_by_itself(shape: Shape) -> bool:
    return must_move(shape) and shape.controller not in _OF_SERVERS


def is_short(pod: Pod, shape: Shape, clock: Clock) -> bool:
    return may_end_by_itself(shape) and clock.within(SHORT_LIFE, pod.created)


def may_outwait(state: State, node: str) -> bool:
    """Whether short pods leave a node unneeded: it is already, or the pod that kept it has ended.

    So the first such pod that is seen on a node keeps it, since nothing yet shows that pods end.
    """
    kept = state.verdicts.kept.get(node)
    has_ended = isinstance(kept, PodBlocks) and kept.pod not in state.pods
    return has_ended or node in state.verdicts.unneeded_since
