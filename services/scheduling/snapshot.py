"""The cluster as the scheduler sees it, kept up by following only what changed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from events.cluster import Controller, Node, Pod, PodPhase
from events.indexes import Journal
from events.pod_roles import is_daemon, is_expendable
from events.reasons import DeviceMisfit
from events.shapes import Shape, Unmodelled
from events.state import State
from services.scheduling import volumes
from services.scheduling.class_index import ClassIndex
from services.scheduling.node_info import NOBODY, UNLIMITED, NodeInfo, is_up, total_requests
from services.scheduling.nominations import refused_nominees
from services.scheduling.pod_classes import NO_STORAGE, EvictionOrder, PodClass, PodClasses
from services.scheduling.replacements import Controllers, follows_template, replacement_shape
from services.scheduling.storage_pools import StoragePools
from services.scheduling.table import NodeTable, Numbers
from services.scheduling.template_table import TemplateTable

if TYPE_CHECKING:
    from services.scheduling.devices.claims import PodClaims
    from services.scheduling.devices.fit_cache import DeviceFitCache
    from services.scheduling.devices.inventory import Inventory
    from services.scheduling.devices.pools import NodeDevices

SPARE_CLASSES = 2000
"""How many pod classes without pods may pile up before the snapshot is rebuilt."""

_POOL_TABLES = ("storage_classes", "capacity_drivers", "storage_capacities")


class Snapshot:
    """Every node's `NodeInfo`. A cache: after `refresh` it is the same whatever it held before."""

    def __init__(self) -> None:
        self._reset(None)

    def _reset(self, journal: Journal | None) -> None:
        self._journal, self._position = journal, -1
        self.classes = PodClasses(lambda shape: self.inventory().claims_now(shape))
        self.index = ClassIndex()
        """The classes that are on any node, expendable or not."""
        self.table = NodeTable(())
        self.template_table = lru_cache(maxsize=4)(TemplateTable)
        self.node_infos: dict[str, NodeInfo] = {}
        self.locations: dict[PodClass, dict[str, int]] = {}
        """For each pod class that is on any node, how many of its pods are on which."""
        self.daemons: dict[str, set[PodClass]] = {}
        """The classes in `locations` that belong to each DaemonSet."""
        self.expendable_locations: dict[PodClass, dict[str, int]] = {}
        """Like `locations`, for the expendable pods that it leaves out."""
        self.down: set[str] = set()
        """The nodes that are not up."""
        self.with_volumes: set[str] = set()
        self.with_expendables: set[str] = set()
        self.with_claims: set[str] = set()
        """The nodes whose pods have device claims."""
        self._with_named_claims: set[str] = set()
        self._inventory: Inventory | None = None
        self._device_fits: DeviceFitCache | None = None
        self._plain_pod_classes: dict[str, PodClass] = {}
        self._arrays: dict[str, tuple[Numbers, Callable[[NodeInfo], int]]] = {}

    def refresh(self, state: State) -> Snapshot:
        if state.journal is self._journal and self._position >= state.journal.latest:
            return self  # Pod classes that were handed out since the last refresh stay valid.
        if self._must_rebuild(state):
            self._reset(state.journal)
            touched: Iterable[str] = state.nodes
        else:
            touched = list(state.journal.nodes_after(self._position))
            if self._changed(state, *volumes.TABLES, *_POOL_TABLES):
                touched = {*touched, *self.with_volumes, *self._with_other_limits(state)}
        self._state, self._device_fits = state, None
        if self._inventory is not None or state.resource_slices or state.device_classes:
            touched = dict.fromkeys((*touched, *self._follow_devices(state)))
        if self._position < 0 or self._changed(state, "nodes"):
            self.table, self._arrays = NodeTable(list(state.nodes.values())), {}
        if self._position < 0 or self._changed(state, "shapes"):
            self.evictions = EvictionOrder(state)
        if self._position < 0 or self._changed(state, *_POOL_TABLES):
            self.pools = StoragePools(state)
        if self._position < 0 or self._changed(state, "replica_sets", "stateful_sets"):
            self._controllers: Controllers | None = None
            self._examined: set[PodClass] = set()
            self._stand_ins: dict[PodClass, PodClass] = {}
        self._replacements: dict[object, PodClass] = {}
        for name in touched:
            self._update(state, name)
        self._position = state.position
        return self

    def class_of(
        self, state: State, pod: Pod, shape: Shape | None = None, arriving: tuple[str, ...] = ()
    ) -> PodClass:
        """`arriving` are nodes that may have yet to publish their storage capacity."""
        if pod.phase is PodPhase.TERMINATING:
            return self.classes.pod_class(pod.shape, shape or state.shape_of(pod), NO_STORAGE, True)
        if not pod.volume_claims and (pod_class := self._plain_pod_classes.get(pod.shape)):
            return pod_class
        shape, storage = shape or state.shape_of(pod), NO_STORAGE
        if pod.volume_claims:
            storage = volumes.storage_of(state, pod.volume_claims, self.pools, arriving=arriving)
        claims = self._claims_of(state, pod, shape) if self.classes.has_claims(shape) else None
        pod_class = self.classes.pod_class(pod.shape, shape, storage, claims=claims)
        if not (claims or pod.volume_claims):
            self._plain_pod_classes[pod.shape] = pod_class
        return pod_class

    def _claims_of(self, state: State, pod: Pod, shape: Shape) -> PodClaims:
        self._state = state
        if pod.phase is PodPhase.BOUND:
            return self.inventory().claims_once_moved(shape, pod)
        return self.inventory().claims_now(shape, pod)

    def inventory(self) -> Inventory:
        if self._inventory is None:
            from services.scheduling.devices.inventory import Inventory

            self._inventory = Inventory(self._state)
        return self._inventory

    def device_fits(self) -> DeviceFitCache:
        if self._device_fits is None:
            from services.scheduling.devices.fit_cache import DeviceFitCache

            self._device_fits = DeviceFitCache(self, self.inventory())
        return self._device_fits

    def device_fault(self, pod_class: PodClass) -> DeviceMisfit | None:
        """Why the pod's device claims keep it off every node, even a new one."""
        claims = pod_class.claims
        return self.device_fits().fault(pod_class, claims) if claims else None

    def replacement_of(
        self,
        state: State,
        pod: Pod,
        pod_class: PodClass,
        arriving: tuple[str, ...] = (),
        also_moving: Mapping[str, int] | None = None,
    ) -> PodClass:
        """The class of the pod that will need room once this one is evicted.

        `also_moving` are the `ephemeral_bytes` of the other nodes that are drained meanwhile.
        """
        stand_in = self._stand_in(state, pod_class)
        controller = stand_in and self._differing_controller(state, pod_class)
        if controller and not follows_template(controller, pod):
            stand_in = None
        storage = pod_class.storage
        if pod.volume_claims and (renewed := volumes.renewed_claims(state, pod, also_moving or {})):
            claims = pod.volume_claims
            storage = volumes.storage_of(
                state, claims, self.pools, arriving=arriving, renewed=renewed
            )
        elif stand_in is None:
            return pod_class
        seen_as = stand_in or pod_class
        shape = seen_as.shape
        has_claims = self.classes.has_claims(shape)
        devices = self.inventory().claims_once_moved(shape, pod) if has_claims else None
        if (key := (seen_as, storage, devices)) not in self._replacements:
            self._replacements[key] = self.classes.new(
                pod.shape, shape, storage, claims=devices, replaces=pod_class, seen_as=seen_as
            )
        return self._replacements[key]

    def stand_ins(self, state: State, unplaced: Collection[PodClass]) -> list[PodClass]:
        """The new kinds of pod that would replace these pods, or any that is on a node."""
        if not (state.replica_sets or state.stateful_sets):
            return []
        others = {each.replaces or each for each in unplaced}
        for pod_class in (self.locations.keys() - self._examined) | (others - self._examined):
            self._stand_in(state, pod_class)
        found = self._stand_ins.items()
        return [new for old, new in found if old in self.locations or old in others]

    def _stand_in(self, state: State, pod_class: PodClass) -> PodClass | None:
        if pod_class not in self._examined:
            self._examined.add(pod_class)
            if controller := self._differing_controller(state, pod_class):
                shape = replacement_shape(pod_class.shape, controller)
                self._stand_ins[pod_class] = self.classes.new(pod_class.name, shape, NO_STORAGE)
        return self._stand_ins.get(pod_class)

    def replacements_on(self, state: State, node: str) -> dict[PodClass, int]:
        """The pods that will need room once the node is drained."""
        node_info = self.node_infos[node]
        evicted = node_info.reschedulable_pods()
        is_same = not any(self._stand_in(state, each) for each in evicted)
        if is_same and node not in self.with_volumes:
            return evicted
        replacements: dict[PodClass, int] = {}
        for pod in state.pods_on[node].values():
            if (pod_class := self.class_of(state, pod)) in evicted and self.counts(pod):
                replacement = self.replacement_of(state, pod, pod_class)
                replacements[replacement] = replacements.get(replacement, 0) + 1
        return replacements

    def counts(self, pod: Pod) -> bool:
        """Whether the pod is on its node or, if it is only nominated, may come to be."""
        node_info = self.node_infos.get(pod.node)
        return node_info is not None and pod.name not in node_info.refused

    def _differing_controller(self, state: State, pod_class: PodClass) -> Controller | None:
        if self._controllers is None:
            self._controllers = Controllers(
                (*state.replica_sets.values(), *state.stateful_sets.values())
            )
        return self._controllers.differing_from(pod_class.name, pod_class.shape)

    def free(self, resource: str) -> Numbers:
        return self._array(f"free {resource}", lambda node_info: node_info.free(resource))

    def room(self, resource: str) -> Numbers:
        return self._array(f"room {resource}", lambda node_info: node_info.room(resource))

    def fullness(self) -> Numbers:
        """From 1 for an empty node to 1,001 for a full one, and 0 for one that takes no pods."""
        return self._array("fullness", _fullness)

    def _array(self, name: str, measure: Callable[[NodeInfo], int]) -> Numbers:
        if name not in self._arrays:
            values = [measure(self.node_infos[node.name]) for node in self.table.nodes]
            self._arrays[name] = np.array(values, np.int64), measure
        return self._arrays[name][0]

    def _must_rebuild(self, state: State) -> bool:
        in_use = len(self.locations) + len(self.expendable_locations) + len(state.pods_on[""])
        return (
            state.journal is not self._journal
            or self._position < state.journal.start
            or self._changed(state, "settings")
            or len(self.classes) > 2 * in_use + SPARE_CLASSES
            or len(self._inventory or ()) > 2 * (in_use + len(state.nodes)) + SPARE_CLASSES
        )

    def _follow_devices(self, state: State) -> Iterable[str]:
        """Returns the nodes that are out of date, besides those that the journal names."""
        inventory = self._inventory
        if (
            inventory is None
            or self._changed(state, "device_classes")
            or inventory.network.slices != list(state.slices_on[""].values())
        ):
            self._inventory, self._plain_pod_classes = None, {}
            self.classes.served = frozenset(self.inventory().asks.served)
            return state.nodes
        inventory.trim()
        if has_other_claims := self._changed(state, "resource_claims"):
            inventory.network.count_usage(state)
        if self._changed(state, "claim_templates"):
            return self.with_claims
        return self._with_named_claims if has_other_claims else ()

    def _changed(self, state: State, *tables: str) -> bool:
        return any(state.journal.tables.get(table, -1) > self._position for table in tables)

    def _with_other_limits(self, state: State) -> list[str]:
        if not self._changed(state, "attach_limits"):
            return []
        infos = self.node_infos.items()
        return [name for name, info in infos if info.allocatable != _allocatable(state, info.node)]

    def _update(self, state: State, name: str) -> None:
        if old := self.node_infos.pop(name, None):
            self._unindex(name, old)
        if node := state.nodes.get(name):
            node_info = self.node_infos[name] = self._node_info(state, node)
            self._index(name, node_info)
            for array, measure in self._arrays.values():
                array[self.table.row_of[name]] = measure(node_info)
        for pod_class in (*old.pod_counts, *old.expendables) if old else ():
            if pod_class not in self.locations and pod_class not in self.expendable_locations:
                self.index.remove(pod_class)

    def _node_info(self, state: State, node: Node) -> NodeInfo:
        counts: dict[PodClass, int] = {}
        expendables: dict[PodClass, int] = {}
        claims: list[str] = []
        up, allocatable = is_up(node, state.settings), _allocatable(state, node)
        pods, refused = state.pods_on[node.name], NOBODY
        devices = None if self._inventory is None else self._inventory.of_node(node)
        unmetered = self.inventory().unmetered(devices) if devices else ()
        if state.nominated and not state.nominated.keys().isdisjoint(pods.keys()):
            classes = [(pod, self.class_of(state, pod)) for pod in pods.values()]
            most = allocatable | dict.fromkeys(unmetered, UNLIMITED)
            refused = refused_nominees(node, up, most, classes, lambda _: devices)
            if any(pods[name].volume_claims for name in refused):
                self.with_volumes.add(node.name)
        for pod in (
            (p for p in pods.values() if p.name not in refused) if refused else pods.values()
        ):
            pod_class = self.class_of(state, pod)
            if not is_expendable(pod_class.shape, state.settings):
                counts[pod_class] = counts.get(pod_class, 0) + 1
                claims += pod.volume_claims
            else:
                expendables[pod_class] = expendables.get(pod_class, 0) + 1
        used = total_requests(counts.items())
        if claims:
            used.update(volumes.attachments_of(state, claims))
            self.with_volumes.add(node.name)
        pinned = tuple(pod_class for pod_class in counts if not pod_class.reschedulable)
        if self._inventory is not None:
            devices = self._with_unallocated(state, node, refused, devices)
        return NodeInfo(
            node, up, allocatable, counts, used, pinned, expendables, refused, devices, unmetered
        )

    def _with_unallocated(
        self, state: State, node: Node, refused: frozenset[str], devices: NodeDevices | None
    ) -> NodeDevices | None:
        """A nominated pod's claims are yet to be allocated, and a bound pod's may be unseen."""
        inventory, claims = self.inventory(), []
        for pod in state.pods_on[node.name].values():
            if self.classes.has_claims(shape := state.shape_of(pod)):
                self.with_claims.add(node.name)
                if any(each.claim for each in shape.device_claims):
                    self._with_named_claims.add(node.name)
                if pod.name not in refused and pod.phase is not PodPhase.TERMINATING:
                    claims.append(inventory.claims_now(shape, pod))
        if devices is None or devices.layout is inventory.nothing.layout:
            return None
        return inventory.with_pods(devices, claims)

    def _index(self, name: str, node_info: NodeInfo) -> None:
        if not node_info.is_up:
            self.down.add(name)
        for pod_class, count in node_info.pod_counts.items():
            if (locations := self.locations.get(pod_class)) is None:
                locations = self.locations[pod_class] = {}
                self.index.add(pod_class)
                if is_daemon(pod_class.shape):
                    self.daemons.setdefault(pod_class.shape.daemon_set, set()).add(pod_class)
            locations[name] = count
        for pod_class, count in node_info.expendables.items():
            self.expendable_locations.setdefault(pod_class, {})[name] = count
            self.index.add(pod_class)
            if pod_class.reschedulable:
                self.with_expendables.add(name)

    def _unindex(self, name: str, node_info: NodeInfo) -> None:
        self.down.discard(name)
        self.with_volumes.discard(name)
        self.with_claims.discard(name)
        self._with_named_claims.discard(name)
        self.with_expendables.discard(name)
        for pod_class in node_info.pod_counts:
            locations = self.locations[pod_class]
            del locations[name]
            if not locations:
                del self.locations[pod_class]
                self.daemons.get(pod_class.shape.daemon_set, set()).discard(pod_class)
        for pod_class in node_info.expendables:
            del self.expendable_locations[pod_class][name]
            if not self.expendable_locations[pod_class]:
                del self.expendable_locations[pod_class]


def _allocatable(state: State, node: Node) -> dict[str, int]:
    if (limits := state.attach_limits.get(node.name)) is None:
        return node.allocatable
    attachments = {volumes.ATTACHMENTS + name: most for name, most in limits.by_driver.items()}
    return node.allocatable | attachments


def _fullness(node_info: NodeInfo) -> int:
    if not node_info.is_up or node_info.node.deleting:
        return 0
    if any(Unmodelled.TOO_MANY_POD_RULES in each.shape.unmodelled for each in node_info.pod_counts):
        return 0
    return 1 + int(1000 * min(node_info.utilization(), 1))
