"""What the watcher keeps of Dynamic Resource Allocation, the API resource.k8s.io/v1.

Every amount is in thousandths. A driver's opaque configuration is never kept.
"""

from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from events.base import Value
from events.shapes import Selector, Taint, Toleration

DEVICE_SOURCES = ("device_classes", "resource_slices", "claim_templates", "resource_claims")
"""The optional APIs that claims are judged by. Each has the name of its table."""
CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"
"""Before a DeviceClass's name, this makes an extended resource that the class serves."""


class Version(Value, frozen=True):
    """An attribute that is a semantic version."""

    version: str


Scalar = bool | int | str | Version
Attribute = Scalar | tuple[Scalar, ...]


class RequestPolicy(Value, frozen=True):
    """How a request for a share of a device's capacity is rounded up."""

    default: int | None = None
    valid_values: tuple[int, ...] = ()
    min: int | None = None
    max: int | None = None
    step: int | None = None


Counters = dict[str, dict[str, int]]
"""Amounts by counter set, and then by counter."""


class Device(Value, frozen=True):
    """One device. An attribute or a capacity whose name has no domain is in its driver's."""

    name: str
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, int] = {}
    request_policies: dict[str, RequestPolicy] = {}
    """By capacity."""
    allows_multiple: bool = False
    """Several claims may each consume a share of its capacity."""
    consumes: Counters = {}
    """What it draws from its pool's shared counters, as a partition of a larger device does."""
    taints: tuple[Taint, ...] = ()
    node_terms: tuple[Selector, ...] | None = None
    """The nodes that reach it, if its slice leaves that to each device. None for every node."""
    binds_to_node: bool = False
    """Once allocated, it serves only the node that it was allocated for."""
    awaits_binding: bool = False
    """It has binding conditions, so the scheduler tries other pools first."""


class DeviceSet(Value, frozen=True):
    """The content of a ResourceSlice, or of a whole pool of a group's next node."""

    driver: str
    devices: tuple[Device, ...] = ()
    shared_counters: Counters = {}


class NamedDeviceSet(Value, frozen=True):
    """The content of like ResourceSlices, with the hash by which they refer to it."""

    name: str
    content: DeviceSet


Identities = Mapping[str, tuple[str, ...]]


class ResourceSlice(Value, frozen=True):
    """A ResourceSlice. All that it has in common with other nodes' is in the set that it names."""

    name: str
    device_set: str
    pool: str
    """A pool is known by its driver and this name."""
    generation: int = 0
    slice_count: int = 1
    """How many slices this generation of the pool has once it is complete."""
    node: str = ""
    node_terms: tuple[Selector, ...] | None = None
    """Without a `node`, the nodes that reach its devices. None for every node."""
    identities: dict[str, tuple[str, ...]] = {}
    """The attributes that no two machines share, such as a UUID, which the set leaves out.

    Each has a value for every device, in order. It is empty for a device that lacks the attribute.
    """


def with_identities(content: DeviceSet, identities: Identities) -> DeviceSet:
    """The devices with all their attributes, as the driver published them."""
    if not identities:
        return content
    devices = []
    for index, device in enumerate(content.devices):
        own = {name: values[index] for name, values in identities.items() if values[index]}
        devices.append(replace(device, attributes=device.attributes | own))
    return replace(content, devices=tuple(devices))


class DeviceClass(Value, frozen=True):
    """A DeviceClass."""

    name: str
    selectors: tuple[str, ...] = ()
    """CEL expressions, which a device must all meet."""
    extended_resource: str = ""
    """A resource that containers may request in place of a claim for this class."""
    created: datetime | None = None
    """Kept only with an `extended_resource`, which the newest class serves."""


class ExactRequest(Value, frozen=True):
    """A request's `exactly`, or one item of its `firstAvailable`."""

    device_class: str
    name: str = ""
    """Empty for `exactly`."""
    selectors: tuple[str, ...] = ()
    count: int | None = 1
    """None for the allocation mode `All`."""
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: dict[str, int] = {}


class DeviceRequest(Value, frozen=True):
    """One request of a claim. The first of its alternatives that can be met is used."""

    name: str
    alternatives: tuple[ExactRequest, ...]


class DeviceConstraint(Value, frozen=True):
    """The devices of some requests must all have one value of an attribute, or each its own."""

    attribute: str
    requests: tuple[str, ...] = ()
    """Each is "request" or "request/alternative". Empty for all of the claim's requests."""
    distinct: bool = False


class ClaimSpec(Value, frozen=True):
    """What a ResourceClaim asks for."""

    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()


class NamedClaimSpec(Value, frozen=True):
    """What like claims and their template ask for, with the hash by which they refer to it."""

    name: str
    spec: ClaimSpec


class AllocatedDevice(Value, frozen=True):
    """A device that a claim holds."""

    driver: str
    pool: str
    device: str
    admin_access: bool = False
    """The claim only looks on, so the device is still free for others."""
    consumed: dict[str, int] | None = None
    """The claim's share of each capacity. None if it has the whole device."""


class Allocation(Value, frozen=True):
    """The devices that a claim holds, and where its pods may therefore run."""

    devices: tuple[AllocatedDevice, ...] = ()
    node: str = ""
    node_terms: tuple[Selector, ...] | None = None
    """Without a `node`, the nodes that reach the devices. None for every node."""


class ResourceClaim(Value, frozen=True):
    """A ResourceClaim."""

    name: str
    spec: str
    owner: str = ""
    """The pod that it was made for, and ends with."""
    entry: str = ""
    """The entry of its owner's `resourceClaims` that it serves. Empty for extended resources."""
    allocation: Allocation | None = None
    reserved_for: tuple[str, ...] = ()
    """The pods that use it. Any other kind of user is named "resource:name"."""
    deleting: bool = False


class ClaimTemplate(Value, frozen=True):
    """A ResourceClaimTemplate."""

    name: str
    spec: str
