"""The objects of all files together, with each manifest applied over what it changes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from services.forecast.plan.files import Json
from services.kube.objects import Resource, Wire

CLUSTER_WIDE = (
    "Node",
    "Namespace",
    "PersistentVolume",
    "StorageClass",
    "CSINode",
    "CSIDriver",
    "RuntimeClass",
    "PriorityClass",
    "CapacityQuota",
    "DeviceClass",
    "ResourceSlice",
)
_NAMESPACED = (
    "Pod Deployment StatefulSet ReplicaSet DaemonSet Job PodDisruptionBudget LimitRange ConfigMap "
    "ReplicationController CronJob HorizontalPodAutoscaler ResourceQuota ServiceAccount "
    "PersistentVolumeClaim CSIStorageCapacity ResourceClaim ResourceClaimTemplate "
    "Cluster MachineDeployment MachineSet MachinePool Machine"
)
_SPELLINGS = {kind.lower(): kind for kind in (*CLUSTER_WIDE, *_NAMESPACED.split())}
_KIND = re.compile("[A-Za-z][A-Za-z0-9-]*")
_NAMESPACE = re.compile("[a-z0-9-]+")


class _Names(Wire):
    """The part of an object's metadata that identifies it."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""


class _Envelope(Wire):
    """The fields that every Kubernetes object must have."""

    api_version: str
    kind: str
    metadata: _Names


@dataclass(frozen=True)
class Item:
    """One object of the files, as JSON."""

    kind: str
    key: str
    body: bytes
    is_applied: bool
    """Whether the cluster has the object, in this version or an earlier one."""
    earlier: bytes | None = None
    """The object as it was before a later document changed it."""

    @property
    def name(self) -> str:
        return f"{self.kind}/{self.key}"

    @property
    def is_manifest(self) -> bool:
        """Whether some of it has yet to be applied."""
        return not self.is_applied or self.earlier is not None


class Dump:
    """The objects of all files, by API group and resource."""

    def __init__(self, default_namespace: str = "default") -> None:
        self._default_namespace = default_namespace
        self.set_aside: dict[str, str] = {}
        self._items: defaultdict[tuple[str, str], dict[str, Item]] = defaultdict(dict)
        self._asked_for: set[tuple[str, str]] = set()

    def __bool__(self) -> bool:
        return any(self._items.values())

    def add(self, source: str, objects: Sequence[Any]) -> None:
        if not objects:
            self.set_aside[source] = "it holds no objects. Did the command that made it fail?"
        for number, found in enumerate(objects, 1):
            try:
                self._add(found)
            except (ValueError, msgspec.ValidationError, RecursionError) as error:
                self.set_aside[f"{source}, object {number}"] = f"it cannot be read: {error}"

    def add_stored(self, source: str, objects: Sequence[Json]) -> None:
        """Add objects of the live cluster. The files change them, even those that are dumps."""
        for found in objects:
            items = self._items[group_of(found["apiVersion"]), plural_of(found["kind"])]
            if known := items.get(key := "{namespace}/{name}".format_map(found["metadata"])):
                items[key] = replace(known, is_applied=False, earlier=None)
        self.add(source, objects)

    def of(self, resource: Resource) -> list[Item]:
        """The objects of this resource, in any version of its API group."""
        self._asked_for.add(place := (group_of(resource.api_version), resource.plural))
        return list(self._items.get(place, {}).values())

    def kinds_in(self, group: str) -> Iterator[str]:
        places = (items for place, items in self._items.items() if place[0] == group)
        return (next(iter(items.values())).kind for items in places)

    def unused(self) -> Iterator[tuple[str, Item]]:
        """The objects that the plan has not read, each with its API group."""
        for place, items in self._items.items():
            if place not in self._asked_for:
                yield from ((place[0], item) for item in items.values())

    def _add(self, found: Any) -> None:
        envelope = msgspec.convert(found, _Envelope)
        names, kind = envelope.metadata, _checked_kind(envelope.kind)
        if not (names.name or names.generate_name):
            raise ValueError(f"this {kind[:40]} has no metadata.name")
        namespace = names.namespace or self._default_namespace
        if not _NAMESPACE.fullmatch(namespace):
            raise ValueError(f"{namespace[:70]!r} is no namespace; use a-z, 0-9 and -")
        place = group_of(envelope.api_version), plural_of(kind)
        name = names.name or f"{names.generate_name}{len(self._items.get(place, ())) + 1}"
        namespace = "" if kind in CLUSTER_WIDE else namespace
        found = found | {"metadata": found["metadata"] | {"name": name, "namespace": namespace}}
        key = f"{namespace}/{name}" if namespace else name
        item = Item(kind, key, msgspec.json.encode(found), _is_applied(found, names))
        items = self._items[place]
        if known := items.get(key):
            # Whichever file comes first, it is the manifest that changes the cluster.
            old, new = sorted((known, item), key=lambda each: not each.is_applied)
            item = replace(old, body=applied(old.body, new.body), earlier=old.earlier or old.body)
        items[key] = item


def _checked_kind(kind: str) -> str:
    """The API server refuses a misspelt kind too. A `Statefulset` would not find its pods."""
    if not _KIND.fullmatch(kind):
        raise ValueError(f"{kind[:70]!r} is no kind; use plain letters and digits")
    if (right := _SPELLINGS.get(kind.lower(), kind)) != kind:
        raise ValueError(f"its kind is {kind}; write {right}")
    return kind


def _is_applied(found: Json, names: _Names) -> bool:
    status, spec = found.get("status"), found.get("spec")
    # `kubectl create --dry-run` prints a status too, with nothing in it.
    has_status = isinstance(status, dict) and any(status.values())
    return bool(names.uid or has_status or (isinstance(spec, dict) and spec.get("nodeName")))


def applied(old: bytes | msgspec.Raw, new: bytes) -> bytes:
    """The old object with the new one applied. Fields that the new one omits, as replicas, stay."""
    before, after = msgspec.json.decode(old), msgspec.json.decode(new)
    merged = _merged(before, after, ("metadata", "spec", "status"))
    merged["metadata"] = _merged(before["metadata"], after["metadata"], ("labels", "annotations"))
    return msgspec.json.encode(merged)


def _merged(old: Json, new: Json, parts: tuple[str, ...]) -> Json:
    both = (part for part in parts if type(old.get(part)) is type(new.get(part)) is dict)
    return old | new | {part: old[part] | new[part] for part in both}


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def plural_of(kind: str) -> str:
    if re.search("[^aeou]y$", kind):
        return kind.lower()[:-1] + "ies"
    return kind.lower() + ("es" if kind.endswith("s") else "s")
