"""What the watcher keeps of Kubernetes' objects. A namespaced name is "namespace/name"."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum

from events.base import Value
from events.shapes import Selector, Shape, Taint
from events.well_known import AUTOSCALER

SCALE_DOWN_DISABLED = f"{AUTOSCALER}scale-down-disabled"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"


def protection_of(annotations: Mapping[str, str]) -> str | None:
    """The annotation, of either peer's, by which a node asks to be left alone."""
    for key in (SCALE_DOWN_DISABLED, DO_NOT_DISRUPT):
        if annotations.get(key) == "true":
            return key
    return None


class PodPhase(StrEnum):
    """Pods that have finished are not logged at all."""

    GATED = "gated"
    """Held back by a scheduling gate, or left to another scheduler."""
    WAITING = "waiting"
    """Not yet judged by the scheduler."""
    UNSCHEDULABLE = "unschedulable"
    NOMINATED = "nominated"
    BOUND = "bound"
    TERMINATING = "terminating"


class Pod(Value, frozen=True, gc=False):
    name: str
    shape: str
    created: datetime
    node: str = ""
    """Where it is bound, or nominated to run."""
    phase: PodPhase = PodPhase.BOUND
    volume_claims: tuple[str, ...] = ()


class Node(Value, frozen=True):
    name: str
    created: datetime
    provider_id: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    """Only those that Tidemark acts on."""
    allocatable: dict[str, int] = {}
    taints: tuple[Taint, ...] = ()
    ready: bool = True
    cordoned: bool = False
    deleting: bool = False
    notice: str = ""
    """The condition that says its machine is about to be taken away, if one holds."""
    matched: bool = False
    """Cluster API has found its machine, which need not be one of Tidemark's."""


class Budget(Value, frozen=True):
    """A PodDisruptionBudget."""

    name: str
    selector: Selector | None = None
    allowed: int = 0


class DaemonSet(Value, frozen=True):
    name: str
    shape: Shape
    unsized: dict[str, int] = {}
    """For each resource, how many of its containers ask for none, and so get a default.

    0 if only an init container does, which ends before the others start.
    """
    runtime_class: str = ""


class Namespace(Value, frozen=True):
    name: str
    labels: dict[str, str] = {}


class AddedRequests(Value, frozen=True):
    """What admission adds to pods: a LimitRange's default requests, or a RuntimeClass' overhead."""

    name: str
    requests: dict[str, int] = {}


class Priorities(Value, frozen=True):
    """The priority expander's ConfigMap: patterns for group names, best tier first."""

    name: str
    tiers: tuple[tuple[str, ...], ...] = ()
