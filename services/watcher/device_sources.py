"""The resources of Dynamic Resource Allocation, and when a cluster has a use for them."""

from functools import partial
from itertools import chain
from typing import Any

from events import observations as seen
from events.devices import DEVICE_SOURCES
from events.state import State
from services.kube.optional import OptionalResource
from services.scheduling.node_info import gpu_of
from services.watcher.optional import OptionalSource, Reader
from services.watcher.shared import Shared


def _has_devices(state: State) -> bool:
    """A DeviceClass keeps the rest followed, so that nodes are learned from between claims."""
    templates = (each.pod for each in state.pod_templates.values())
    shapes = (named.shape for named in chain(state.shapes.values(), templates))
    return bool(state.device_classes) or any(shape.device_claims for shape in shapes)


def _may_have_devices(state: State) -> bool:
    """A DeviceClass may serve an extended resource, and a group's GPUs may come in slices."""
    templates = (group.template for group in state.groups.values())
    learned = (record.learned for record in state.verdicts.groups.values())
    return (
        _has_devices(state)
        or any(each.devices or gpu_of(each.allocatable) for each in templates)
        or any(each and each.devices for each in learned)
        or any("/" in name for named in state.shapes.values() for name in named.shape.requests)
    )


def _reader(source: str) -> Reader:
    from services.kube import devices

    return {
        _CLASSES: Reader(devices.WireDeviceClass, devices.device_class_fact),
        _SLICES: Reader(devices.WireSlice, devices.slice_fact),
        _TEMPLATES: Reader(devices.WireClaimTemplate, devices.claim_template_fact),
        _CLAIMS: Reader(devices.WireClaim, devices.claim_fact),
    }[source]


_CLASSES, _SLICES, _TEMPLATES, _CLAIMS = DEVICE_SOURCES
_SETS, _SPECS = Shared(seen.DeviceSetsChanged, "device_set"), Shared(seen.ClaimSpecsChanged, "spec")


def _source(changes: type[seen.Changes[Any]], plural: str, shared: Shared | None) -> OptionalSource:
    return OptionalSource(
        changes.table,
        changes,
        OptionalResource("resource.k8s.io", plural, ("v1",)),
        partial(_reader, changes.table),
        _has_devices if shared else _may_have_devices,
        shared=shared,
    )


DEVICE_APIS = (
    _source(seen.DeviceClassesChanged, "deviceclasses", None),
    _source(seen.ResourceSlicesChanged, "resourceslices", _SETS),
    _source(seen.ClaimTemplatesChanged, "resourceclaimtemplates", _SPECS),
    _source(seen.ResourceClaimsChanged, "resourceclaims", _SPECS),
)
