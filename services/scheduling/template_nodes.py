"""A node that a group could add, for simulations to place pods on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from events.cluster import Node
from events.devices import DeviceSet
from events.reasons import Filter, Mismatch
from events.shapes import Taint
from services.scheduling.matching import HOSTNAME, ZONE, Placement, mismatch
from services.scheduling.node_info import UNLIMITED, amount_of
from services.scheduling.node_labels import UNNAMED, driver_labels, in_both_spellings
from services.scheduling.pod_classes import PodClass
from services.scheduling.room import Room

if TYPE_CHECKING:
    from services.scheduling.devices.inventory import Inventory
    from services.scheduling.devices.pools import NodeDevices

_NOT_CREATED = datetime.max.replace(tzinfo=UTC)


class TemplateNodeInfo:
    """A group's next node, with the daemons that would run on it."""

    def __init__(
        self,
        allocatable: Mapping[str, int],
        labels: Mapping[str, str],
        taints: tuple[Taint, ...],
        zones: Sequence[str],
        daemons: Iterable[PodClass],
        *,
        has_all_labels: bool = False,
        devices: Sequence[DeviceSet] = (),
        served: Iterable[str] = (),
    ) -> None:
        """Without `has_all_labels`, a cloud controller's and storage drivers' are assumed.

        `served` are the extended resources that DeviceClasses serve.
        """
        self._has_all_labels = has_all_labels
        self.allocatable = allocatable
        self.labels = labels
        self.taints = taints
        self.devices = devices
        """The pools that the node would publish."""
        self.zones = {zone: self._node_in(zone, zones) for zone in zones or ("",)}
        """The node as it would be in each zone that the provider may choose."""
        self.daemons = [pod_class for pod_class in daemons if self._runs(pod_class)]
        self.room = dict(allocatable)
        """What is allocatable, less what the daemons request."""
        for pod_class in self.daemons:
            for resource in pod_class.requests.keys() & self.room.keys():
                self.room[resource] = max(0, self.room[resource] - pod_class.requests[resource])
        for resource in served if devices else ():
            if not allocatable.get(resource):
                self.room[resource] = UNLIMITED
        self._mismatches: dict[Placement, dict[str, Mismatch]] = {}
        self._devices: dict[tuple[Inventory, int], NodeDevices] = {}
        self._plain_room = self.empty_room()
        self._with_claims: dict[object, list[tuple[Mismatch | None, int]]] = {}

    def devices_of(self, inventory: Inventory, node: Node | None = None) -> NodeDevices:
        """Once its daemons have theirs. `node` is one of `zones`, and by default the first."""
        node = node or next(iter(self.zones.values()))
        if (devices := self._devices.get((inventory, id(node)))) is None:
            if any(known is not inventory for known, _ in self._devices):
                self._devices, self._with_claims = {}, {}
            claims = (each.claims for each in self.daemons if each.claims)
            empty = inventory.of_new_node(self.devices, node, self.allocatable)
            devices = inventory.with_pods(empty, claims)
            self._devices[inventory, id(node)] = devices
        return devices

    def empty_room(self, node: Node | None = None) -> Room:
        """What the node has for pods other than its daemons."""
        return Room(partial(amount_of, self.room), partial(self.devices_of, node=node))

    def mismatch(self, placement: Placement) -> Mismatch | None:
        """Why the pod would not suit the node in some zone that the provider may pick."""
        return next(iter(self._by_zone(placement).values()), None)

    def zones_for(self, placement: Placement) -> list[str]:
        return [zone for zone in self.zones if zone not in self._by_zone(placement)]

    def misfit(self, pod_class: PodClass, *, in_any_zone: bool = False) -> Mismatch | None:
        """Why not even one pod of the class would fit on the node, inter-pod filters apart."""
        found = self.mismatch(pod_class.placement)
        if found and not (in_any_zone and self.zones_for(pod_class.placement)):
            return found
        return self.shortage(pod_class, in_any_zone=in_any_zone)

    def shortage(self, pod_class: PodClass, *, in_any_zone: bool = False) -> Mismatch | None:
        """The resource or the devices that the node has too little of for one pod of the class."""
        if pod_class.claims is None:
            found = self._plain_room.misfit(pod_class)
        else:
            misfits = [misfit for misfit, _ in self._in_each_zone(pod_class)]
            found = None if in_any_zone and None in misfits else next(filter(None, misfits), None)
        if found and found.filter is Filter.RESOURCE and found.detail not in self.room:
            return Mismatch(Filter.UNDECLARED, found.detail)
        return found

    def max_pods(self, pod_class: PodClass) -> int:
        if pod_class.claims is None:
            return self._plain_room.max_pods(pod_class)
        return max(pods for _, pods in self._in_each_zone(pod_class))

    def _in_each_zone(self, pod_class: PodClass) -> list[tuple[Mismatch | None, int]]:
        """Why no such pod fits, and how many do. Zones differ in the network's devices."""
        key = pod_class.claims, *pod_class.requests.items()
        if (found := self._with_claims.get(key)) is None:
            rooms = map(self.empty_room, self.zones.values())
            found = [(room.misfit(pod_class), room.max_pods(pod_class)) for room in rooms]
            self._with_claims[key] = found
        return found

    def _by_zone(self, placement: Placement) -> dict[str, Mismatch]:
        if placement not in self._mismatches:
            found = ((zone, self._mismatch(placement, node)) for zone, node in self.zones.items())
            self._mismatches[placement] = {zone: why for zone, why in found if why}
        return self._mismatches[placement]

    def _mismatch(self, placement: Placement, node: Node) -> Mismatch | None:
        if placement.volume_terms and not self._has_all_labels:
            added = driver_labels(node.labels, placement.volume_terms)
            node = replace(node, labels=node.labels | added)
        return mismatch(placement, node)

    def _runs(self, daemon: PodClass) -> bool:
        # A DaemonSet pod that is too big for the node stays pending, and takes nothing.
        requests = daemon.requests.items()
        if any(amount > self.allocatable.get(resource, amount) for resource, amount in requests):
            return False
        return any(mismatch(daemon.placement, node) is None for node in self.zones.values())

    def _node_in(self, zone: str, zones: Sequence[str]) -> Node:
        labels = self.labels
        if len(zones) > 1:
            # Storage drivers repeat the zone under keys of their own, and AWS also gives it an id.
            labels = {
                key: zone if value in zones else value
                for key, value in labels.items()
                if not key.endswith("/zone-id")
            }
        labels = {**labels, HOSTNAME: UNNAMED, **({ZONE: zone} if zone else {})}
        labels = in_both_spellings(labels, by_cloud=not self._has_all_labels)
        return Node(UNNAMED, _NOT_CREATED, labels=labels, taints=self.taints)
