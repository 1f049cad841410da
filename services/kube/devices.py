"""DeviceClasses, ResourceSlices, ResourceClaims and their templates, from the wire to facts."""

import re
from collections.abc import Mapping

import msgspec

from events.base import digest_of
from events.devices import (
    AllocatedDevice,
    Allocation,
    Attribute,
    ClaimSpec,
    ClaimTemplate,
    Counters,
    Device,
    DeviceClass,
    DeviceConstraint,
    DeviceRequest,
    DeviceSet,
    ExactRequest,
    NamedClaimSpec,
    NamedDeviceSet,
    RequestPolicy,
    ResourceClaim,
    ResourceSlice,
    Version,
)
from events.shapes import NODE_NAME, Requirement, Selector, Taint, Toleration
from services.kube.objects import Object, Resource, Wire
from services.kube.pod_specs import WireToleration
from services.kube.quantities import Quantity, parse_quantity
from services.kube.selectors import NodeSelector, node_terms

DEVICE_API = "resource.k8s.io/v1"
DEVICE_CLASSES = Resource(DEVICE_API, "deviceclasses")
RESOURCE_SLICES = Resource(DEVICE_API, "resourceslices")
RESOURCE_CLAIMS = Resource(DEVICE_API, "resourceclaims")
CLAIM_TEMPLATES = Resource(DEVICE_API, "resourceclaimtemplates")

POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
_IDENTITY = re.compile(r"(.*/)?(\w*([ug]uid|serial(_?number)?)|mac(_?address)?|ipv[46])", re.I)
"""The names of attributes that differ between machines of one type."""


class _Value(Wire):
    """A device's attribute."""

    number: int | None = msgspec.field(default=None, name="int")
    flag: bool | None = msgspec.field(default=None, name="bool")
    string: str | None = None
    version: str | None = None
    ints: tuple[int, ...] = ()
    bools: tuple[bool, ...] = ()
    strings: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()

    def fact(self) -> Attribute:
        if self.version is not None:
            return Version(self.version)
        for scalar in (self.number, self.flag, self.string):
            if scalar is not None:
                return scalar
        return self.ints or self.bools or self.strings or tuple(map(Version, self.versions))


class _Range(Wire):
    """A request policy's `validRange`."""

    min: Quantity | None = None
    max: Quantity | None = None
    step: Quantity | None = None


class _Policy(Wire):
    """A capacity's `requestPolicy`."""

    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: _Range = msgspec.field(default_factory=_Range)

    def fact(self) -> RequestPolicy:
        given = self.default, self.valid_range.min, self.valid_range.max, self.valid_range.step
        default, least, most, step = (None if each is None else _milli(each) for each in given)
        return RequestPolicy(default, tuple(map(_milli, self.valid_values)), least, most, step)


class _Amount(Wire):
    """A device's capacity, or a counter."""

    value: Quantity = 0
    request_policy: _Policy | None = None


class _CounterSet(Wire):
    """An item of `sharedCounters`, which has a `name`, or of `consumesCounters`."""

    name: str = ""
    counter_set: str = ""
    counters: dict[str, _Amount] = {}


class WireDevice(Wire):
    """An item of a ResourceSlice's `devices`."""

    name: str = ""
    attributes: dict[str, _Value] = {}
    capacity: dict[str, _Amount] = {}
    consumes_counters: tuple[_CounterSet, ...] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    taints: tuple[WireToleration, ...] = ()
    """A device's taint has a toleration's fields, less the operator."""
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    allow_multiple_allocations: bool = False


class _Pool(Wire):
    """A ResourceSlice's `pool`."""

    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Wire):
    """A ResourceSlice's `spec`."""

    driver: str = ""
    pool: _Pool = msgspec.field(default_factory=_Pool)
    node_name: str = ""
    node_selector: NodeSelector | None = None
    devices: tuple[WireDevice, ...] | None = None
    shared_counters: tuple[_CounterSet, ...] = ()


class WireSlice(Object):
    """A ResourceSlice."""

    spec: SliceSpec = msgspec.field(default_factory=SliceSpec)


class _Cel(Wire):
    """A selector's `cel`."""

    expression: str = ""


class _Selector(Wire):
    """An item of `selectors`."""

    cel: _Cel | None = None


class _ClassSpec(Wire):
    """A DeviceClass' `spec`."""

    selectors: tuple[_Selector, ...] = ()
    extended_resource_name: str = ""


class WireDeviceClass(Object):
    """A DeviceClass."""

    spec: _ClassSpec = msgspec.field(default_factory=_ClassSpec)


class _CapacityRequests(Wire):
    """A request's `capacity`."""

    requests: dict[str, Quantity] = {}


class _Exact(Wire):
    """A request's `exactly`, or an item of its `firstAvailable`."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[_Selector, ...] = ()
    allocation_mode: str = ""
    count: int = 0
    admin_access: bool = False
    tolerations: tuple[WireToleration, ...] = ()
    capacity: _CapacityRequests = msgspec.field(default_factory=_CapacityRequests)

    def fact(self) -> ExactRequest:
        if self.allocation_mode not in ("", "ExactCount", "All"):
            raise ValueError(f"its allocationMode {self.allocation_mode[:40]!r} is unknown")
        if self.count < 0:
            raise ValueError(f"it asks for {self.count} devices")
        return ExactRequest(
            self.device_class_name,
            self.name,
            _expressions(self.selectors),
            None if self.allocation_mode == "All" else self.count or 1,
            self.admin_access,
            tuple(
                Toleration(each.key, each.operator or "Equal", each.value, each.effect)
                for each in self.tolerations
            ),
            _amounts(self.capacity.requests),
        )


class _Request(Wire):
    """An item of a claim's `requests`."""

    name: str = ""
    exactly: _Exact | None = None
    first_available: tuple[_Exact, ...] = ()

    def fact(self) -> DeviceRequest:
        if not (alternatives := (self.exactly,) if self.exactly else self.first_available):
            raise ValueError(f"its request {self.name[:63]!r} needs exactly or firstAvailable")
        return DeviceRequest(self.name, tuple(each.fact() for each in alternatives))


class _Constraint(Wire):
    """An item of a claim's `constraints`."""

    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""

    def fact(self) -> DeviceConstraint:
        if not (attribute := self.match_attribute or self.distinct_attribute):
            raise ValueError("a constraint needs matchAttribute or distinctAttribute")
        return DeviceConstraint(attribute, self.requests, distinct=not self.match_attribute)


class _Devices(Wire):
    """A claim's `spec.devices`."""

    requests: tuple[_Request, ...] | None = None
    constraints: tuple[_Constraint, ...] = ()


class _ClaimSpec(Wire):
    """A ResourceClaim's `spec`."""

    devices: _Devices = msgspec.field(default_factory=_Devices)

    def fact(self) -> NamedClaimSpec:
        spec = ClaimSpec(
            tuple(each.fact() for each in self.devices.requests or ()),
            tuple(each.fact() for each in self.devices.constraints),
        )
        return NamedClaimSpec(digest_of(spec), spec)


class _Result(Wire):
    """An item of an allocation's `results`."""

    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool | None = None
    share_id: str = msgspec.field(default="", name="shareID")
    consumed_capacity: dict[str, Quantity] = {}

    def fact(self) -> AllocatedDevice:
        consumed = _amounts(self.consumed_capacity) if self.share_id else None
        return AllocatedDevice(
            self.driver, self.pool, self.device, bool(self.admin_access), consumed
        )


class _Results(Wire):
    """An allocation's `devices`."""

    results: tuple[_Result, ...] = ()


class _Allocation(Wire):
    """A ResourceClaim's `status.allocation`."""

    devices: _Results = msgspec.field(default_factory=_Results)
    node_selector: NodeSelector | None = None

    def fact(self) -> Allocation:
        devices = tuple(each.fact() for each in self.devices.results)
        terms = node_terms(self.node_selector)
        node = _only_node(terms)
        return Allocation(devices, node, None if node else terms)


class _Consumer(Wire):
    """An item of `reservedFor`."""

    resource: str = ""
    name: str = ""


class _ClaimStatus(Wire):
    """A ResourceClaim's `status`."""

    allocation: _Allocation | None = None
    reserved_for: tuple[_Consumer, ...] = ()


class WireClaim(Object):
    """A ResourceClaim."""

    spec: _ClaimSpec = msgspec.field(default_factory=_ClaimSpec)
    status: _ClaimStatus = msgspec.field(default_factory=_ClaimStatus)


class _TemplateSpec(Wire):
    """A ResourceClaimTemplate's `spec`."""

    spec: _ClaimSpec = msgspec.field(default_factory=_ClaimSpec)


class WireClaimTemplate(Object):
    """A ResourceClaimTemplate."""

    spec: _TemplateSpec = msgspec.field(default_factory=_TemplateSpec)


def device_class_fact(wire: WireDeviceClass) -> DeviceClass:
    meta, resource = wire.metadata, wire.spec.extended_resource_name
    created = meta.creation_timestamp if resource else None
    return DeviceClass(meta.name, _expressions(wire.spec.selectors), resource, created)


def slice_fact(wire: WireSlice) -> tuple[ResourceSlice, NamedDeviceSet]:
    spec, devices = wire.spec, wire.spec.devices or ()
    own = sorted(
        name
        for name in {name for each in devices for name in each.attributes}
        if _IDENTITY.fullmatch(name)
        and all(each.attributes[name].string for each in devices if name in each.attributes)
    )
    content = device_set(spec, without=own)
    named = NamedDeviceSet(digest_of(content), content)
    fact = ResourceSlice(
        wire.metadata.name,
        named.name,
        spec.pool.name,
        spec.pool.generation,
        spec.pool.resource_slice_count,
        spec.node_name,
        node_terms(spec.node_selector),
        {name: tuple(_text(each, name) for each in devices) for name in own},
    )
    return fact, named


def device_set(spec: SliceSpec, without: list[str]) -> DeviceSet:
    """`without` are the attributes to leave out."""
    devices = tuple(_device(each, without) for each in spec.devices or ())
    return DeviceSet(spec.driver, devices, _counters(spec.shared_counters))


def claim_fact(wire: WireClaim) -> tuple[ResourceClaim, NamedClaimSpec]:
    meta, status, spec = wire.metadata, wire.status, wire.spec.fact()
    pod = next((o.name for o in meta.owner_references if o.controller and o.kind == "Pod"), "")
    claim = ResourceClaim(
        meta.key,
        spec.name,
        pod and f"{meta.namespace}/{pod}",
        pod and meta.annotations.get(POD_CLAIM_NAME, ""),
        status.allocation.fact() if status.allocation else None,
        tuple(
            f"{meta.namespace}/{each.name}"
            if each.resource == "pods"
            else f"{each.resource}:{each.name}"
            for each in status.reserved_for
        ),
        deleting=meta.deletion_timestamp is not None,
    )
    return claim, spec


def claim_template_fact(wire: WireClaimTemplate) -> tuple[ClaimTemplate, NamedClaimSpec]:
    spec = wire.spec.spec.fact()
    return ClaimTemplate(wire.metadata.key, spec.name), spec


def _device(wire: WireDevice, without: list[str]) -> Device:
    capacity = sorted(wire.capacity.items())
    by_name = ((Requirement(NODE_NAME, "In", (wire.node_name,)),),)
    return Device(
        wire.name,
        {key: each.fact() for key, each in sorted(wire.attributes.items()) if key not in without},
        {key: _milli(each.value) for key, each in capacity},
        {key: each.request_policy.fact() for key, each in capacity if each.request_policy},
        wire.allow_multiple_allocations,
        _counters(wire.consumes_counters),
        tuple(Taint(each.key, each.value, each.effect) for each in wire.taints),
        by_name if wire.node_name else node_terms(wire.node_selector),
        wire.binds_to_node,
        bool(wire.binding_conditions),
    )


def _text(device: WireDevice, attribute: str) -> str:
    return device.attributes.get(attribute, _Value()).string or ""


def _only_node(terms: tuple[Selector, ...] | None) -> str:
    match terms:
        case [[Requirement(key, "In", [name])]] if key == NODE_NAME:
            return name
    return ""


def _expressions(selectors: tuple[_Selector, ...]) -> tuple[str, ...]:
    if not all(each.cel for each in selectors):
        raise ValueError("one of its selectors has no cel")
    return tuple(each.cel.expression for each in selectors if each.cel)


def _counters(sets: tuple[_CounterSet, ...]) -> Counters:
    return {
        each.name or each.counter_set: _amounts({k: v.value for k, v in each.counters.items()})
        for each in sets
    }


def _amounts(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    return {name: _milli(quantity) for name, quantity in sorted(quantities.items())}


def _milli(quantity: Quantity) -> int:
    return parse_quantity(quantity, 1000)
