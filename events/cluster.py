"""What the watcher keeps of Kubernetes' objects, and the annotations and taints it knows.

A namespaced name is "namespace/name".
"""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum

from events.base import Value
from events.shapes import Selector, Shape, Taint

AUTOSCALER = "cluster-autoscaler.kubernetes.io/"
"""The prefix of Cluster Autoscaler's annotations."""
DELAY_DELETION = f"delay-deletion.{AUTOSCALER}"
TO_BE_DELETED = "ToBeDeletedByClusterAutoscaler"
"""Load balancers and kube-proxy know this taint, and take the node out of service for it."""
DELETION_CANDIDATE = "DeletionCandidateOfClusterAutoscaler"
AWAITS_JOBS = "tidemark.dev/awaits-jobs"
"""A taint, whose value is the wait's id."""


SCALE_DOWN_DISABLED = f"{AUTOSCALER}scale-down-disabled"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"


def protection_of(annotations: Mapping[str, str]) -> str | None:
    """The Cluster Autoscaler or Karpenter annotation that asks for a node to be left alone."""
    for key in (SCALE_DOWN_DISABLED, DO_NOT_DISRUPT):
        if annotations.get(key) == "true":
            return key
    return None


class PodPhase(StrEnum):
    """Where a pod stands with the scheduler. Pods that have finished are not logged."""

    GATED = "gated"
    """Held back by a scheduling gate, or left to another scheduler."""
    WAITING = "waiting"
    """Not yet judged by the scheduler."""
    UNSCHEDULABLE = "unschedulable"
    NOMINATED = "nominated"
    BOUND = "bound"
    TERMINATING = "terminating"
    """Told to stop, or detached from its ReplicaSet. Either way it needs no other node."""


class PodHealth(StrEnum):
    """What the Eviction API makes of a bound pod, under a PodDisruptionBudget."""

    READY = "ready"
    UNREADY = "unready"
    PENDING = "pending"
    """Its containers have yet to start, so no budget is asked."""


class Pod(Value, frozen=True, gc=False):
    """A pod. All that it has in common with its replicas is in the shape that it names."""

    name: str
    shape: str
    created: datetime
    node: str = ""
    """The node that the pod is bound to, or nominated for."""
    phase: PodPhase = PodPhase.BOUND
    volume_claims: tuple[str, ...] = ()
    health: PodHealth = PodHealth.READY
    """Logged only under a PodDisruptionBudget, or once a replica has stayed unhealthy."""
    meant_for: str = ""
    """The one node that an unschedulable DaemonSet pod could run on."""

    @property
    def subject(self) -> str:
        """The name under which a verdict on the pod is logged."""
        return self.name if self.volume_claims else self.shape


class Maintenance(StrEnum):
    """The node conditions by which an administrator announces maintenance."""

    PLANNED = "MaintenancePlanned"
    DRAINING = "DrainInProgress"
    DRAINED = "Drained"
    IN_PROGRESS = "MaintenanceInProgress"


class Node(Value, frozen=True):
    """A Kubernetes Node, without anything that a heartbeat changes."""

    name: str
    created: datetime
    provider_id: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    """Only the annotations that Tidemark acts on."""
    allocatable: dict[str, int] = {}
    taints: tuple[Taint, ...] = ()
    ready: bool = True
    cordoned: bool = False
    deleting: bool = False
    notice: str = ""
    """The node condition that says its machine is about to be taken away, if one is true."""
    matched: bool = False
    """Cluster API has found the node's machine, which need not be in one of Tidemark's groups."""
    identity_labels: tuple[str, ...] = ()
    """The labels besides the hostname whose values are this node's own, such as a CSI node id."""
    virtual: bool = False
    """The node is no machine: a service such as Fargate or a virtual kubelet runs its pods."""
    awaits_jobs: bool = False
    """It has that taint. `taints` leaves it out, since it comes off when a pod needs the room."""
    maintenance: tuple[Maintenance, ...] = ()
    """Those of the conditions that are true."""
    maintenance_reason: str = ""
    """The reason of the condition MaintenancePlanned, while that is true."""


class Budget(Value, frozen=True):
    """A PodDisruptionBudget, with the number of evictions that it allows now."""

    name: str
    selector: Selector | None = None
    allowed: int = 0
    frees_unready: bool = False
    """Whether a pod that is not ready may now be evicted without counting against `allowed`."""


class DaemonSet(Value, frozen=True):
    """A DaemonSet, with the shape of the pod that it would put on a new node."""

    name: str
    shape: Shape
    unsized: dict[str, int] = {}
    """By resource, how many containers request none and so get a LimitRange's default.

    The number is 0 if only an init container does, since that ends before the others start.
    """
    runtime_class: str = ""


class Controller(Value, frozen=True):
    """A ReplicaSet or a StatefulSet that wants pods, with the shape of its template."""

    name: str
    selector: Selector
    template: Shape
    is_versioned: bool = False
    """Whether a pod that has the template's labels was made from this very template."""
    node: str = ""
    """The template's `nodeName`, if it binds every pod to one node."""
    partition: int = 0
    """Replicas with a lower ordinal are not made from this template."""
    may_surge: bool = False
    """A Deployment owns it, whose strategy lets a new pod run beside an old one."""


class Namespace(Value, frozen=True):
    """A Namespace, with the labels that a pod's affinity may select it by."""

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


DISCARD_LOCAL_DATA = "tidemark.dev/discard-local-data"
"""On a PersistentVolumeClaim, StorageClass or Node: such volumes may be lost with their node."""


def is_discard_malformed(annotations: dict[str, str]) -> bool:
    return annotations.get(DISCARD_LOCAL_DATA, "false") not in ("true", "false")


class VolumeClaim(Value, frozen=True):
    """A PersistentVolumeClaim."""

    name: str
    volume: str = ""
    """Empty until the PersistentVolumeClaim is bound."""
    storage_class: str = ""
    selected_node: str = ""
    """The node for which its volume is being made."""
    exclusive: bool = False
    """ReadWriteOncePod: only one pod may use it at a time."""
    deleting: bool = False
    discardable: bool = False
    """Its data may be lost with a node: it is annotated so, or it ends with its pod anyway."""
    ephemeral: bool = False
    """It ends with its pod, whose replacement gets a new volume."""
    size: int = 0
    """The bytes that it requests."""
    multi_node: bool = False
    """ReadWriteMany or ReadOnlyMany: pods on several nodes may use it at once."""
    discard_malformed: bool = False
    """Its annotation for discarding local data is neither true nor false."""


class Volume(Value, frozen=True):
    """A PersistentVolume."""

    name: str
    driver: str = ""
    node_terms: tuple[Selector, ...] | None = None
    """A node must match one of these to reach the volume. None if every node can."""
    claim: str = ""
    """The PersistentVolumeClaim that the volume is bound to. Empty once it is released."""
    is_local: bool = False
    """The volume is a folder or a disk of the node itself."""


class StorageClass(Value, frozen=True):
    """A StorageClass: where and when its volumes are made."""

    name: str
    driver: str = ""
    """Empty if its volumes are made by hand."""
    waits_for_pod: bool = False
    node_terms: tuple[Selector, ...] | None = None
    discardable: bool = False
    """The data of its volumes may be lost with a node."""
    discard_malformed: bool = False
    """Its annotation for that is neither true nor false."""


class CapacityDriver(Value, frozen=True):
    """A CSIDriver whose volumes are made only where it has published capacity for them."""

    name: str


class StorageCapacity(Value, frozen=True):
    """A CSIStorageCapacity: the largest volume that one pool of storage could still make."""

    name: str
    storage_class: str
    nodes: Selector = ()
    largest: int = 0


class AttachLimits(Value, frozen=True):
    """How many volumes a node can attach, by driver. It is read from the node's CSINode."""

    name: str
    by_driver: dict[str, int] = {}
