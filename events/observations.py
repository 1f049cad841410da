"""The watcher's events: batches of small facts, and its word that they are current."""

from datetime import datetime
from typing import ClassVar, Generic, TypeVar

from events.base import Fact, Value
from events.cluster import AddedRequests, Budget, DaemonSet, Namespace, Node, Pod, Priorities
from events.groups import Group, Machine
from events.shapes import Shape
from events.storage import AttachLimits, StorageClass, Volume, VolumeClaim

T = TypeVar("T")


class Changes(Fact, Generic[T], frozen=True):
    table: ClassVar[str]
    """The attribute of the state that this changes."""

    seen: tuple[T, ...] = ()
    gone: tuple[str, ...] = ()


class NamedShape(Value, frozen=True):
    name: str
    shape: Shape


class Problem(Value, frozen=True):
    """An object that is set aside until it is mended. Its name begins with its source's."""

    name: str
    message: str


class ShapesChanged(Changes[NamedShape], frozen=True, tag="shapes_changed"):
    table = "shapes"


class PodsChanged(Changes[Pod], frozen=True, tag="pods_changed"):
    table = "pods"


class NodesChanged(Changes[Node], frozen=True, tag="nodes_changed"):
    table = "nodes"


class BudgetsChanged(Changes[Budget], frozen=True, tag="budgets_changed"):
    table = "budgets"


class DaemonSetsChanged(Changes[DaemonSet], frozen=True, tag="daemon_sets_changed"):
    table = "daemon_sets"


class NamespacesChanged(Changes[Namespace], frozen=True, tag="namespaces_changed"):
    table = "namespaces"


class VolumeClaimsChanged(Changes[VolumeClaim], frozen=True, tag="volume_claims_changed"):
    table = "volume_claims"


class VolumesChanged(Changes[Volume], frozen=True, tag="volumes_changed"):
    table = "volumes"


class StorageClassesChanged(Changes[StorageClass], frozen=True, tag="storage_classes_changed"):
    table = "storage_classes"


class AttachLimitsChanged(Changes[AttachLimits], frozen=True, tag="attach_limits_changed"):
    table = "attach_limits"


class LimitRangesChanged(Changes[AddedRequests], frozen=True, tag="limit_ranges_changed"):
    table = "limit_ranges"


class RuntimeClassesChanged(Changes[AddedRequests], frozen=True, tag="runtime_classes_changed"):
    table = "runtime_classes"


class PrioritiesChanged(Changes[Priorities], frozen=True, tag="priorities_changed"):
    table = "priorities"


class GroupsChanged(Changes[Group], frozen=True, tag="groups_changed"):
    table = "groups"


class MachinesChanged(Changes[Machine], frozen=True, tag="machines_changed"):
    table = "machines"


class ProblemsChanged(Changes[Problem], frozen=True, tag="problems_changed"):
    table = "problems"


class WatcherStarted(Fact, frozen=True, tag="watcher_started"):
    """Earlier watchers' confirmations no longer count."""

    sources: tuple[str, ...]


class ViewConfirmed(Fact, frozen=True, tag="view_confirmed"):
    """The log holds all that each of these sources had to tell, up to these moments."""

    current_at: dict[str, datetime]


Observation = (
    ShapesChanged
    | PodsChanged
    | NodesChanged
    | BudgetsChanged
    | DaemonSetsChanged
    | NamespacesChanged
    | VolumeClaimsChanged
    | VolumesChanged
    | StorageClassesChanged
    | AttachLimitsChanged
    | LimitRangesChanged
    | RuntimeClassesChanged
    | PrioritiesChanged
    | GroupsChanged
    | MachinesChanged
    | ProblemsChanged
    | WatcherStarted
    | ViewConfirmed
)
