"""The cluster as the scheduler sees it, kept up by following only what changed."""

from collections.abc import Callable, Iterable

import numpy as np

from events.cluster import Node, Pod, PodPhase
from events.indexes import Journal
from events.pod_roles import is_daemon, is_expendable
from events.shapes import Shape
from events.state import State
from services.scheduling import volumes
from services.scheduling.local_volumes import LocalVolumes
from services.scheduling.node_info import Site, total_requests
from services.scheduling.pod_classes import NO_STORAGE, Catalog, Kind
from services.scheduling.readiness import is_up
from services.scheduling.table import NodeTable, Numbers

SPARE_KINDS = 2000
"""How many kinds with no pods may pile up before the snapshot is built anew."""


class Snapshot:
    """A cache: after `refresh`, it is the same whatever it held before."""

    def __init__(self) -> None:
        self._reset(None)

    def _reset(self, journal: Journal | None) -> None:
        self._journal, self._position = journal, -1
        self.catalog = Catalog()
        self.table = NodeTable(())
        self.sites: dict[str, Site] = {}
        self.homes: dict[Kind, dict[str, int]] = {}
        """For each kind that is on any node, how many are on which."""
        self.daemons: dict[str, set[Kind]] = {}
        """Those kinds, by DaemonSet."""
        self.expendable_homes: dict[Kind, dict[str, int]] = {}
        """Likewise for expendable pods, which `homes` leaves out."""
        self.down: set[str] = set()
        """The nodes that are not up."""
        self.with_volumes: set[str] = set()
        self.with_expendables: set[str] = set()
        self.local_volumes = LocalVolumes(())
        self._plain_kinds: dict[str, Kind] = {}
        self._arrays: dict[str, tuple[Numbers, Callable[[Site], int]]] = {}

    def refresh(self, state: State) -> "Snapshot":
        if state.journal is self._journal and self._position >= state.journal.latest:
            return self  # Kinds that were handed out since stay valid.
        if self._is_lost(state):
            self._reset(state.journal)
            touched: Iterable[str] = state.nodes
        else:
            touched = list(state.journal.nodes_after(self._position))
            if self._changed(state, *volumes.TABLES):
                touched = {*touched, *self.with_volumes, *self._with_other_limits(state)}
        if self._position < 0 or self._changed(state, "nodes"):
            self.table, self._arrays = NodeTable(list(state.nodes.values())), {}
        if self._position < 0 or self._changed(state, "volumes"):
            self.local_volumes = LocalVolumes(state.volumes.values())
        for name in touched:
            self._update(state, name)
        self._position = state.position
        return self

    def kind_of(self, state: State, pod: Pod, shape: Shape | None = None) -> Kind:
        terminating = pod.phase is PodPhase.TERMINATING
        if pod.volume_claims or terminating:
            claims = () if terminating else pod.volume_claims
            storage = volumes.storage_of(state, claims) if claims else NO_STORAGE
            return self.catalog.kind(pod.shape, shape or state.shape_of(pod), storage, terminating)
        if (kind := self._plain_kinds.get(pod.shape)) is None:
            kind = self.catalog.kind(pod.shape, shape or state.shape_of(pod))
            self._plain_kinds[pod.shape] = kind
        return kind

    def free(self, resource: str) -> Numbers:
        return self._array(f"free {resource}", lambda site: site.free(resource))

    def room(self, resource: str) -> Numbers:
        return self._array(f"room {resource}", lambda site: site.room(resource))

    def fullness(self) -> Numbers:
        """From 1 for an empty node to 1,001 for a full one, and 0 for one that takes no pods."""
        return self._array("fullness", _fullness)

    def _array(self, name: str, measure: Callable[[Site], int]) -> Numbers:
        if name not in self._arrays:
            values = [measure(self.sites[node.name]) for node in self.table.nodes]
            self._arrays[name] = np.array(values, np.int64), measure
        return self._arrays[name][0]

    def _is_lost(self, state: State) -> bool:
        in_use = len(self.homes) + len(self.expendable_homes) + len(state.pods_on[""])
        return (
            state.journal is not self._journal
            or self._position < state.journal.start
            or self._changed(state, "settings")
            or len(self.catalog) > 2 * in_use + SPARE_KINDS
        )

    def _changed(self, state: State, *tables: str) -> bool:
        return any(state.journal.tables.get(table, -1) > self._position for table in tables)

    def _with_other_limits(self, state: State) -> list[str]:
        if not self._changed(state, "attach_limits"):
            return []
        sites = self.sites.items()
        return [name for name, site in sites if site.allocatable != _allocatable(state, site.node)]

    def _update(self, state: State, name: str) -> None:
        if old := self.sites.pop(name, None):
            self._unfile(name, old)
        if node := state.nodes.get(name):
            site = self.sites[name] = self._site(state, node)
            self._file(name, site)
            for array, measure in self._arrays.values():
                array[self.table.row_of[name]] = measure(site)

    def _site(self, state: State, node: Node) -> Site:
        kinds: dict[Kind, int] = {}
        expendables: dict[Kind, int] = {}
        claims: list[str] = []
        for pod in state.pods_on[node.name].values():
            kind = self.kind_of(state, pod)
            if not is_expendable(kind.shape, state.settings):
                kinds[kind] = kinds.get(kind, 0) + 1
                claims += pod.volume_claims
            else:
                expendables[kind] = expendables.get(kind, 0) + 1
        used = total_requests(kinds.items())
        if claims:
            used.update(volumes.attachments_of(state, claims))
            self.with_volumes.add(node.name)
        fixtures = tuple(kind for kind in kinds if not kind.moves)
        up = is_up(node, state.settings)
        return Site(node, up, _allocatable(state, node), kinds, used, fixtures, expendables)

    def _file(self, name: str, site: Site) -> None:
        if not site.is_up:
            self.down.add(name)
        for kind, count in site.kinds.items():
            if (homes := self.homes.get(kind)) is None:
                homes = self.homes[kind] = {}
                if is_daemon(kind.shape):
                    self.daemons.setdefault(kind.shape.daemon_set, set()).add(kind)
            homes[name] = count
        for kind, count in site.expendables.items():
            self.expendable_homes.setdefault(kind, {})[name] = count
            if kind.moves:
                self.with_expendables.add(name)

    def _unfile(self, name: str, site: Site) -> None:
        self.down.discard(name)
        self.with_volumes.discard(name)
        self.with_expendables.discard(name)
        for kind in site.kinds:
            homes = self.homes[kind]
            del homes[name]
            if not homes:
                del self.homes[kind]
                self.daemons.get(kind.shape.daemon_set, set()).discard(kind)
        for kind in site.expendables:
            del self.expendable_homes[kind][name]
            if not self.expendable_homes[kind]:
                del self.expendable_homes[kind]


def _allocatable(state: State, node: Node) -> dict[str, int]:
    if (limits := state.attach_limits.get(node.name)) is None:
        return node.allocatable
    attachments = {volumes.ATTACHMENTS + name: most for name, most in limits.by_driver.items()}
    return node.allocatable | attachments


def _fullness(site: Site) -> int:
    if not site.is_up or site.node.deleting:
        return 0
    return 1 + int(1000 * min(site.utilization(), 1))
