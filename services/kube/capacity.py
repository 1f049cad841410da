"""CapacityQuotas and CapacityBuffers as the API server sends them, and nodes' capacity."""

import msgspec

from events.capacity import CapacityQuota, NodeCapacity
from events.shapes import MOST_EXPRESSIONS
from services.kube.objects import Condition, Object, Wire
from services.kube.quantities import Quantity, parse_resources
from services.kube.selectors import LabelSelector, format_selector, label_selector

ACTIVE_CAPACITY = "buffer.x-k8s.io/active-capacity"
READY = "ReadyForProvisioning"


class _Limits(Wire):
    """A CapacityQuota's `limits`."""

    resources: dict[str, Quantity] = {}


class _QuotaSpec(Wire):
    """A CapacityQuota's `spec`."""

    selector: LabelSelector | None = None
    limits: _Limits = msgspec.field(default_factory=_Limits)


class WireQuota(Object):
    """A CapacityQuota."""

    spec: _QuotaSpec = msgspec.field(default_factory=_QuotaSpec)


class _NodeStatus(Wire):
    """A Node's `status`."""

    capacity: dict[str, Quantity] = {}


class WireNodeCapacity(Object):
    """A Node, of which only the capacity is read."""

    status: _NodeStatus = msgspec.field(default_factory=_NodeStatus)


class ObjectRef(Wire):
    """A `podTemplateRef` or a `scalableRef`."""

    name: str = ""
    kind: str = ""
    api_group: str = ""


class BufferSpec(Wire):
    """A CapacityBuffer's `spec`."""

    provisioning_strategy: str = ""
    pod_template_ref: ObjectRef | None = None
    scalable_ref: ObjectRef | None = None
    replicas: int | None = None
    percentage: int | None = None
    limits: dict[str, Quantity] | None = None


class _BufferStatus(Wire):
    """A CapacityBuffer's `status`."""

    provisioning_strategy: str = ""
    pod_template_ref: ObjectRef | None = None
    replicas: int | None = None
    conditions: tuple[Condition, ...] = ()


class WireBuffer(Object):
    """A CapacityBuffer."""

    spec: BufferSpec = msgspec.field(default_factory=BufferSpec)
    status: _BufferStatus = msgspec.field(default_factory=_BufferStatus)

    def as_reported(self) -> BufferSpec | None:
        """What another controller has made of the spec. None until that calls the buffer ready."""
        status = self.status
        if not any((each.type, each.status) == (READY, "True") for each in status.conditions):
            return None
        return BufferSpec(pod_template_ref=status.pod_template_ref, replicas=status.replicas)


def quota_fact(wire: WireQuota) -> CapacityQuota:
    meta, selector = wire.metadata, label_selector(wire.spec.selector) or ()
    try:
        if len(selector) > MOST_EXPRESSIONS:
            raise ValueError(f"its selector has more than {MOST_EXPRESSIONS} expressions")
        format_selector(selector)  # The CRD's schema lets any operator through, and this does not.
        limits = parse_resources(wire.spec.limits.resources)
    except ValueError as error:
        return CapacityQuota(meta.name, error=str(error), uid=meta.uid, generation=meta.generation)
    return CapacityQuota(meta.name, selector, limits, uid=meta.uid, generation=meta.generation)


def node_capacity_fact(wire: WireNodeCapacity) -> NodeCapacity:
    amounts = parse_resources(wire.status.capacity)
    return NodeCapacity(wire.metadata.name, {name: n for name, n in amounts.items() if n})
