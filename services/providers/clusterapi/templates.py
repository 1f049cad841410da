"""What a group declares of its next node, so that it can grow from zero."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from events.groups import Template
from events.shapes import Taint
from events.well_known import AUTOSCALER
from services.kube.quantities import parse_resources
from services.providers.clusterapi.wire import InfrastructureStatus, Scalable
from services.providers.options import parse_size
from services.scheduling.volumes import ATTACHMENTS

T = TypeVar("T")

CAPACITY = f"capacity.{AUTOSCALER}"
RESERVED = "tidemark.dev/reserved"
DEFAULT_MAX_PODS = 110

_RESOURCES = {
    "cpu": "cpu",
    "memory": "memory",
    "ephemeral-disk": "ephemeral-storage",
    "maxPods": "pods",
}
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_SYNCED_DOMAINS = ("node-restriction.kubernetes.io", "node.cluster.x-k8s.io")
_PASSING_TAINTS = ("node.cluster.x-k8s.io/uninitialized", "node.cluster.x-k8s.io/outdated-revision")


def declared(owner: Scalable, infrastructure: InfrastructureStatus) -> Template:
    """Raises `ValueError`, naming the annotation, if one is malformed."""
    notes = owner.metadata.annotations
    return Template(
        _allocatable(notes, infrastructure),
        _labels(owner, infrastructure) | dict(_read(notes, f"{CAPACITY}labels", _pairs) or {}),
        _taints(owner),
        owner.spec.template.spec.recipe,
    )


def _read(notes: Mapping[str, str], key: str, parse: Callable[[str], T]) -> T | None:
    try:
        return parse(notes[key]) if notes.get(key, "").strip() else None
    except ValueError as error:
        raise ValueError(f"in its annotation {key}, {error}") from None


def _amounts(quantities: Mapping[str, str]) -> dict[str, int]:
    amounts = parse_resources(quantities)
    if any(amount < 0 for amount in amounts.values()):
        raise ValueError("an amount is negative")
    return amounts


def _allocatable(notes: Mapping[str, str], infrastructure: InfrastructureStatus) -> dict[str, int]:
    capacity = parse_resources(infrastructure.capacity) | {"pods": DEFAULT_MAX_PODS}
    resources = dict(_RESOURCES)
    if gpu := notes.get(f"{CAPACITY}gpu-type", "").strip():
        resources["gpu-count"] = gpu
    for suffix, name in resources.items():
        capacity |= _read(notes, CAPACITY + suffix, lambda text: _amounts({name: text})) or {}  # noqa: B023
    capacity |= _read(notes, f"{CAPACITY}csi-driver", _attach_limits) or {}
    reserved = _read(notes, RESERVED, lambda text: _amounts(_pairs(text))) or {}
    return {name: max(0, amount - reserved.get(name, 0)) for name, amount in capacity.items()}


def _attach_limits(text: str) -> dict[str, int]:
    return {ATTACHMENTS + driver: parse_size(most) for driver, most in _pairs(text).items()}


def _labels(owner: Scalable, infrastructure: InfrastructureStatus) -> dict[str, str]:
    info, template = infrastructure.node_info, owner.spec.template
    default_arch = os.environ.get("CAPI_SCALE_ZERO_DEFAULT_ARCH") or "amd64"
    labels = {
        "kubernetes.io/os": info.operating_system or "linux",
        "kubernetes.io/arch": info.architecture or default_arch,
    }
    return labels | {
        key: value for key, value in template.metadata.labels.items() if is_synced(key)
    }


def is_synced(label: str) -> bool:
    """Whether Cluster API copies this label of a Machine to its node."""
    domain = label.partition("/")[0]
    return domain == "node-role.kubernetes.io" or any(
        f".{domain}".endswith(f".{synced}") for synced in _SYNCED_DOMAINS
    )


def _taints(owner: Scalable) -> tuple[Taint, ...]:
    specified = [
        Taint(each.key, each.value, each.effect) for each in owner.spec.template.spec.taints
    ]
    annotated = _read(owner.metadata.annotations, f"{CAPACITY}taints", _parse_taints) or []
    taints = {(each.key, each.effect): each for each in (*specified, *annotated)}
    return tuple(each for each in taints.values() if each.key not in _PASSING_TAINTS)


def _items(text: str) -> Iterator[str]:
    return filter(None, map(str.strip, text.split(",")))


def _pairs(text: str) -> dict[str, str]:
    pairs = {}
    for item in _items(text):
        key, equals, value = item.partition("=")
        if not (key and equals):
            raise ValueError(f"{item[:40]!r} is not written as key=value")
        pairs[key.strip()] = value.strip()
    return pairs


def _parse_taints(text: str) -> list[Taint]:
    taints = []
    for item in _items(text):
        pair, _, effect = item.rpartition(":")
        key, _, value = pair.partition("=")
        if not key or effect not in _EFFECTS:
            raise ValueError(f"{item[:40]!r} is not written as key=value:NoSchedule")
        taints.append(Taint(key, value, effect))
    return taints
