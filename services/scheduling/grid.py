"""The nodes of one simulation, as arrays: a row for each existing node, then each new one."""

from collections.abc import Mapping, Sequence

import numpy as np

from events.cluster import Node
from services.common.caching import cached_property
from services.scheduling.matching import Placement
from services.scheduling.node_info import amount_of
from services.scheduling.node_labels import UNNAMED
from services.scheduling.snapshot import Snapshot
from services.scheduling.table import Column, Mask, Numbers
from services.scheduling.template_nodes import TemplateNodeInfo


class Domains:
    """The values of one topology key, as codes below `count`. A node without the key has 0."""

    def __init__(self, key: str, column: Column, spare_rows: int) -> None:
        self.codes = _padded(column.codes, spare_rows)
        self.count = len(column.code_of)
        self._key, self._existing = key, column.code_of
        self._new: dict[str | int | None, int] = {}

    def assign(self, row: int, node: Node) -> None:
        value = node.labels.get(self._key)
        if value in self._existing:
            self.codes[row] = self._existing[value]
            return
        domain = row if value == UNNAMED else value
        self.codes[row] = self._new.setdefault(domain, self.count)
        self.count = len(self._existing) + len(self._new)


class Grid:
    """A simulation's own copy of the snapshot's arrays, with `spare_rows` for new nodes."""

    def __init__(
        self, snapshot: Snapshot, template_nodes: Sequence[TemplateNodeInfo], spare_rows: int
    ) -> None:
        self.snapshot = snapshot
        self.existing = len(snapshot.table.nodes)
        self.new_nodes: list[tuple[TemplateNodeInfo, Node]] = []
        """The template of each new node, and the Node that it would be."""
        self.preference = _padded(snapshot.fullness(), spare_rows)
        """A pod goes to the fitting row with the highest preference, and never to a row at 0."""
        self.ranks = snapshot.fullness()
        """The search order. Closing a node does not change it, so a failed drain sways no other."""
        self.present = np.arange(self.existing + spare_rows) < self.existing
        """Whether the node exists, and so counts in topology spread constraints."""
        self.tainted = np.zeros(self.existing + spare_rows, np.bool_)
        """Whether the node is being drained, and so has a taint that the log may not show yet."""
        self.origins = np.arange(self.existing + spare_rows) * self.present
        """An existing node's own row. New nodes of one template and zone share a later number."""
        self.size = self.existing
        self.version = self.taint_version = 0
        """These count the changes to `present` and to `tainted`, to invalidate caches."""
        self._spare_rows = spare_rows
        self.templates = snapshot.template_table(tuple(template_nodes))
        self._admitted: dict[Placement, Mask] = {}
        self._free: dict[str, Numbers] = {}
        self._allocatable: dict[str, Numbers] = {}
        self._room: dict[str, Numbers] = {}
        self._domains: dict[str, Domains] = {}

    def add(self, template_node: TemplateNodeInfo, zone: str) -> int:
        row, node = self.size, template_node.zones[zone]
        self.new_nodes.append((template_node, node))
        self.size += 1
        self.origins[row] = self.existing + self.templates.row_of[template_node, zone]
        self.preference[row] = 1
        self.set_present(row, True)
        for resource, free in self._free.items():
            free[row] = amount_of(template_node.room, resource)
        for domains in self._domains.values():
            domains.assign(row, node)
        return row

    def pop(self) -> None:
        self.new_nodes.pop()
        self.size -= 1
        self.preference[self.size] = 0
        self.set_present(self.size, False)

    def deprioritize(self, ranks: Mapping[str, int]) -> None:
        """Make these nodes take pods after all others. The lower a node's rank, the later."""
        scores, row_of = self.preference, self.snapshot.table.row_of
        scores[scores > 0] += max(ranks.values())
        for node, rank in ranks.items():
            scores[row_of[node]] = rank if scores[row_of[node]] else 0
        self.ranks = scores.copy()

    def set_present(self, row: int, present: bool) -> None:
        self.present[row] = present
        self.version += 1

    def set_tainted(self, row: int, tainted: bool) -> None:
        self.tainted[row] = tainted
        self.taint_version += 1

    def admits(self, placement: Placement, rows: slice | Numbers) -> Mask:
        return self.admitted(placement)[self.origins[rows] if self.templates.row_of else rows]

    def admitted(self, placement: Placement) -> Mask:
        """Whether the placement allows a node, indexed by `origins`."""
        if (mask := self._admitted.get(placement)) is None:
            mask = self.snapshot.table.admits(placement)
            if self.templates.row_of:
                mask = np.concatenate((mask, self.templates.admits(placement)))
            self._admitted[placement] = mask
        return mask

    def free(self, resource: str) -> Numbers:
        if (free := self._free.get(resource)) is None:
            if self._is_on_no_node(resource):
                return self._none
            free = self._free[resource] = _padded(self.snapshot.free(resource), self._spare_rows)
            for row, (template_node, _) in enumerate(self.new_nodes, self.existing):
                free[row] = amount_of(template_node.room, resource)
        return free

    def _is_on_no_node(self, resource: str) -> bool:
        is_listed = (
            resource in self.snapshot.table.resources or resource in self.templates.resources
        )
        is_served = resource in self.snapshot.classes.served
        return not (is_listed or is_served or amount_of({}, resource))

    @cached_property
    def _none(self) -> Numbers:
        """Shared by all resources that no node has, since every pod could name another."""
        return np.zeros(len(self.preference), np.int64)

    def room(self, resource: str, rows: Numbers) -> Numbers:
        """What these nodes can allocate, less what their DaemonSet and mirror pods request."""
        if (by_origin := self._room.get(resource)) is None:
            new = [amount_of(each.room, resource) for each, _ in self.templates.row_of]
            by_origin = np.append(self.snapshot.room(resource), np.array(new, np.int64))
            self._room[resource] = by_origin
        return by_origin[self.origins[rows]]

    def allocatable(self, resource: str, rows: Numbers) -> Numbers:
        """Never less than 1, so that it can be divided by."""
        if (by_origin := self._allocatable.get(resource)) is None:
            existing = (node.allocatable for node in self.snapshot.table.nodes)
            nodes = (*existing, *(template.allocatable for template, _ in self.templates.row_of))
            by_origin = np.array([max(1, each.get(resource, 1)) for each in nodes], np.int64)
            self._allocatable[resource] = by_origin
        return by_origin[self.origins[rows]]

    def schedulable_among(self, rows: Numbers) -> Numbers:
        """The rows whose nodes take pods and are not cordoned."""
        cordoned = np.zeros(len(rows), np.bool_)
        existing = rows < self.existing
        cordoned[existing] = self.snapshot.table.cordoned[rows[existing]]
        return rows[(self.preference[rows] > 0) & ~cordoned]

    def domains(self, key: str) -> Domains:
        if (domains := self._domains.get(key)) is None:
            domains = Domains(key, self.snapshot.table.column(key), self._spare_rows)
            for row, (_, node) in enumerate(self.new_nodes, self.existing):
                domains.assign(row, node)
            self._domains[key] = domains
        return domains


def _padded(numbers: Numbers, zeros: int) -> Numbers:
    return np.concatenate((numbers, np.zeros(zeros, np.int64))) if zeros else numbers.copy()
