"""Volumes and their claims, StorageClasses and the CSI objects, from the wire to facts."""

import msgspec

from events.cluster import (
    DISCARD_LOCAL_DATA,
    AttachLimits,
    CapacityDriver,
    StorageCapacity,
    StorageClass,
    Volume,
    VolumeClaim,
    is_discard_malformed,
)
from events.shapes import Requirement, Selector
from services.kube.objects import Meta, Object, Present, Resource, Wire
from services.kube.pod_specs import Resources
from services.kube.quantities import Quantity, parse_quantity
from services.kube.selectors import (
    Expression,
    LabelSelector,
    NodeSelector,
    label_selector,
    node_terms,
)

VOLUME_CLAIMS = Resource("v1", "persistentvolumeclaims")
VOLUMES = Resource("v1", "persistentvolumes")
STORAGE_CLASSES = Resource("storage.k8s.io/v1", "storageclasses")
CSI_NODES = Resource("storage.k8s.io/v1", "csinodes")
CSI_DRIVERS = Resource("storage.k8s.io/v1", "csidrivers")
STORAGE_CAPACITIES = Resource("storage.k8s.io/v1", "csistoragecapacities")

_DRIVERS = {
    "kubernetes.io/no-provisioner": "",
    "kubernetes.io/aws-ebs": "ebs.csi.aws.com",
    "kubernetes.io/gce-pd": "pd.csi.storage.gke.io",
    "kubernetes.io/azure-disk": "disk.csi.azure.com",
    "kubernetes.io/cinder": "cinder.csi.openstack.org",
}
"""The CSI drivers that stand in for the old built-in provisioners."""


class _ClaimSpec(Wire):
    """A PersistentVolumeClaim's `spec`."""

    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()
    resources: Resources = msgspec.field(default_factory=Resources)


class WireVolumeClaim(Object):
    """A PersistentVolumeClaim."""

    spec: _ClaimSpec = msgspec.field(default_factory=_ClaimSpec)


class _Csi(Wire):
    """A PersistentVolume's `spec.csi`."""

    driver: str = ""


class _VolumeAffinity(Wire):
    """A PersistentVolume's `spec.nodeAffinity`."""

    required: NodeSelector | None = None


class _ClaimReference(Wire):
    """A PersistentVolume's `spec.claimRef`."""

    namespace: str = ""
    name: str = ""


class _VolumeSpec(Wire):
    """A PersistentVolume's `spec`."""

    claim_ref: _ClaimReference | None = None
    local: Present | None = None
    host_path: Present | None = None
    csi: _Csi | None = None
    aws_elastic_block_store: Present | None = None
    gce_persistent_disk: Present | None = None
    azure_disk: Present | None = None
    cinder: Present | None = None
    node_affinity: _VolumeAffinity = msgspec.field(default_factory=_VolumeAffinity)


class _VolumeStatus(Wire):
    """A PersistentVolume's `status`."""

    phase: str = ""


class WireVolume(Object):
    """A PersistentVolume."""

    spec: _VolumeSpec = msgspec.field(default_factory=_VolumeSpec)
    status: _VolumeStatus = msgspec.field(default_factory=_VolumeStatus)


class _Topology(Wire):
    """An item of a StorageClass' `allowedTopologies`."""

    match_label_expressions: tuple[Expression, ...] = ()


class WireStorageClass(Object):
    """A StorageClass."""

    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_Topology, ...] = ()


class _Allocatable(Wire):
    """A CSI driver's `allocatable`."""

    count: int | None = None


class _NodeDriver(Wire):
    """An item of a CSINode's `spec.drivers`."""

    name: str = ""
    allocatable: _Allocatable = msgspec.field(default_factory=_Allocatable)


class _CsiNodeSpec(Wire):
    """A CSINode's `spec`."""

    drivers: tuple[_NodeDriver, ...] | None = None


class WireCsiNode(Object):
    """A CSINode."""

    spec: _CsiNodeSpec = msgspec.field(default_factory=_CsiNodeSpec)


class _CsiDriverSpec(Wire):
    """A CSIDriver's `spec`."""

    storage_capacity: bool | None = None


class WireCsiDriver(Object):
    """A CSIDriver."""

    spec: _CsiDriverSpec = msgspec.field(default_factory=_CsiDriverSpec)


class WireStorageCapacity(Object):
    """A CSIStorageCapacity."""

    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None


def volume_claim_fact(wire: WireVolumeClaim) -> VolumeClaim:
    meta, spec = wire.metadata, wire.spec
    is_bound = "pv.kubernetes.io/bind-completed" in meta.annotations
    storage_class = meta.annotations.get("volume.beta.kubernetes.io/storage-class")
    # A claim that names its volume waits for that volume, whatever its StorageClass could make.
    awaits_volume = spec.volume_name and not is_bound
    is_ephemeral = (pod := meta.owner("Pod")) is not None and meta.name.startswith(f"{pod}-")
    return VolumeClaim(
        meta.key,
        volume=spec.volume_name if is_bound else "",
        storage_class="" if awaits_volume else storage_class or spec.storage_class_name or "",
        selected_node=meta.annotations.get("volume.kubernetes.io/selected-node", ""),
        exclusive="ReadWriteOncePod" in spec.access_modes,
        deleting=meta.deletion_timestamp is not None,
        discardable=_is_discardable(meta) or is_ephemeral,
        ephemeral=is_ephemeral,
        size=parse_quantity(spec.resources.requests.get("storage", 0)),
        multi_node=not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(spec.access_modes),
        discard_malformed=is_discard_malformed(meta.annotations),
    )


def volume_fact(wire: WireVolume) -> Volume:
    spec, terms = wire.spec, node_terms(wire.spec.node_affinity.required)
    if by_labels := _zone_labels(wire.metadata.labels):
        terms = tuple(term + by_labels for term in (((),) if terms is None else terms))
    # A volume goes on naming its claim after that is deleted.
    claim = None if wire.status.phase in ("Available", "Released", "Failed") else spec.claim_ref
    return Volume(
        wire.metadata.name,
        _driver_of(spec),
        terms,
        claim=f"{claim.namespace}/{claim.name}" if claim else "",
        is_local=bool(spec.local or spec.host_path),
    )


def storage_class_fact(wire: WireStorageClass) -> StorageClass:
    terms = tuple(
        tuple(expression.fact() for expression in topology.match_label_expressions)
        for topology in wire.allowed_topologies
    )
    return StorageClass(
        wire.metadata.name,
        _DRIVERS.get(wire.provisioner, wire.provisioner),
        wire.volume_binding_mode == "WaitForFirstConsumer",
        tuple(filter(None, terms)) if terms else None,
        _is_discardable(wire.metadata),
        is_discard_malformed(wire.metadata.annotations),
    )


def attach_limits_fact(wire: WireCsiNode) -> AttachLimits | None:
    counts = {driver.name: driver.allocatable.count for driver in wire.spec.drivers or ()}
    limits = {name: count for name, count in counts.items() if count is not None}
    return AttachLimits(wire.metadata.name, limits) if limits else None


def capacity_driver_fact(wire: WireCsiDriver) -> CapacityDriver | None:
    return CapacityDriver(wire.metadata.name) if wire.spec.storage_capacity else None


def storage_capacity_fact(wire: WireStorageCapacity) -> StorageCapacity | None:
    """None for a pool that no node can reach."""
    if (nodes := label_selector(wire.node_topology)) is None:
        return None
    largest = wire.capacity if wire.maximum_volume_size is None else wire.maximum_volume_size
    size = parse_quantity(largest or 0)
    return StorageCapacity(wire.metadata.key, wire.storage_class_name, nodes, size)


def _is_discardable(meta: Meta) -> bool:
    return meta.annotations.get(DISCARD_LOCAL_DATA) == "true"


def _driver_of(spec: _VolumeSpec) -> str:
    built_in = {
        "aws-ebs": spec.aws_elastic_block_store,
        "gce-pd": spec.gce_persistent_disk,
        "azure-disk": spec.azure_disk,
        "cinder": spec.cinder,
    }
    migrated = (_DRIVERS[f"kubernetes.io/{name}"] for name, source in built_in.items() if source)
    return spec.csi.driver if spec.csi else next(migrated, "")


def _zone_labels(labels: dict[str, str]) -> Selector:
    """Volumes older than node affinity give their zones in labels, joined by two underscores."""
    return tuple(
        Requirement(f"topology.kubernetes.io/{place}", "In", tuple(value.split("__")))
        for place in ("zone", "region")
        for domain in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
        if (value := labels.get(f"{domain}/{place}"))
    )
