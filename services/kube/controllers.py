"""ReplicaSets and StatefulSets, from the wire to facts: what would replace one of their pods."""

import msgspec
from msgspec.structs import replace

from events.cluster import Controller
from services.kube.objects import Object, Owner, Resource, Wire
from services.kube.pod_specs import PodStatus
from services.kube.pods import WirePod
from services.kube.selectors import LabelSelector, label_selector
from services.kube.shapes import shape_of

REPLICA_SETS = Resource("apps/v1", "replicasets")
STATEFUL_SETS = Resource("apps/v1", "statefulsets")
REVISION = "controller-revision-hash"
DESIRED_REPLICAS = "deployment.kubernetes.io/desired-replicas"
MAX_REPLICAS = "deployment.kubernetes.io/max-replicas"


class _RollingUpdate(Wire):
    """A StatefulSet's `updateStrategy.rollingUpdate`."""

    partition: int | None = None


class _UpdateStrategy(Wire):
    """A StatefulSet's `updateStrategy`."""

    rolling_update: _RollingUpdate | None = None


class _Ordinals(Wire):
    """A StatefulSet's `ordinals`."""

    start: int = 0


class _Spec(Wire):
    """The `spec` of a ReplicaSet or a StatefulSet."""

    replicas: int | None = None
    selector: LabelSelector | None = None
    template: WirePod = msgspec.field(default_factory=WirePod)
    update_strategy: _UpdateStrategy | None = None
    ordinals: _Ordinals | None = None


class _Status(Wire):
    """A StatefulSet's `status`."""

    update_revision: str = ""


class WireController(Object):
    """A ReplicaSet or a StatefulSet."""

    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


def replica_set_fact(wire: WireController) -> Controller | None:
    """A Deployment makes a new ReplicaSet for each template, so one that it owns never changes."""
    is_owned = any(owner.controller for owner in wire.metadata.owner_references)
    fact = _fact(wire, "ReplicaSet", {}, is_versioned=is_owned or wire.metadata.generation == 1)
    notes = wire.metadata.annotations
    # The Deployment controller notes both counts, and they differ by the strategy's maxSurge.
    may_surge = is_owned and notes.get(MAX_REPLICAS) != notes.get(DESIRED_REPLICAS)
    return replace(fact, may_surge=True) if fact and may_surge else fact


def stateful_set_fact(wire: WireController) -> Controller | None:
    spec, revision = wire.spec, wire.status.update_revision
    labels = {REVISION: revision} if revision else {}
    fact = _fact(wire, "StatefulSet", labels, is_versioned=bool(revision))
    rolling = spec.update_strategy.rolling_update if spec.update_strategy else None
    if fact is None or not (rolling and rolling.partition):
        return fact
    return replace(fact, partition=rolling.partition + (spec.ordinals or _Ordinals()).start)


def _fact(
    wire: WireController, kind: str, labels: dict[str, str], *, is_versioned: bool
) -> Controller | None:
    template, selector = wire.spec.template, label_selector(wire.spec.selector)
    if wire.spec.replicas == 0 or not selector:
        return None
    meta = replace(
        template.metadata,
        namespace=wire.metadata.namespace,
        labels=template.metadata.labels | labels,
        owner_references=(Owner(kind, wire.metadata.name, controller=True),),
    )
    shape = shape_of(meta, template.spec, PodStatus())
    return Controller(wire.metadata.key, selector, shape, is_versioned, template.spec.node_name)
