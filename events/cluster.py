"""What the watcher keeps of Kubernetes' objects. A namespaced name is "namespace/name"."""

from datetime import datetime
from enum import StrEnum

from events.base import Value
from events.shapes import Selector, Shape, Taint

SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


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


class Budget(Value, frozen=True):
    """A PodDisruptionBudget."""

    name: str
    selector: Selector | None = None
    allowed: int = 0


class DaemonSet(Value, frozen=True):
    name: str
    shape: Shape
    unsized: dict[str, int] = {}
    """For each resource, how many of its containers ask for none, and so get a default."""
    runtime_class: str = ""


class Namespace(Value, frozen=True):
    name: str
    labels: dict[str, str] = {}


class Surcharge(Value, frozen=True):
    """What admission adds to pods: a LimitRange's default requests, or a RuntimeClass' overhead."""

    name: str
    requests: dict[str, int] = {}


class Priorities(Value, frozen=True):
    """The priority expander's ConfigMap: patterns for group names, best tier first."""

    name: str
    tiers: tuple[tuple[str, ...], ...] = ()
