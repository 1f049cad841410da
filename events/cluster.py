"""What the watcher keeps of Kubernetes' objects. A namespaced name is "namespace/name"."""

from datetime import datetime
from enum import StrEnum

from events.base import Value
from events.shapes import Selector, Shape, Taint


class PodPhase(StrEnum):
    """Pods that have finished are not logged at all."""

    WAITING = "waiting"
    """Gated, or not yet judged by the scheduler."""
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
