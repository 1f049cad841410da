"""The nodes of one simulation: a row for each real node, and then for each imagined one."""

from collections.abc import Mapping, Sequence

import numpy as np

from events.cluster import Node
from services.scheduling.matching import HOSTNAME, Placement
from services.scheduling.node_info import amount_of
from services.scheduling.snapshot import Snapshot
from services.scheduling.table import Column, Mask, Numbers
from services.scheduling.template_nodes import TemplateNodeInfo


class Domains:
    """The values of one topology key, as numbers below `count`. A node without it has 0."""

    def __init__(self, key: str, column: Column, spare: int) -> None:
        self.codes = _padded(column.codes, spare)
        self.count = len(column.code_of)
        self._key, self._real = key, column.code_of
        self._imagined: dict[str | int | None, int] = {}

    def assign(self, row: int, node: Node) -> None:
        value = node.labels.get(self._key)
        if value in self._real:
            self.codes[row] = self._real[value]
            return
        domain = row if self._key == HOSTNAME else value
        self.codes[row] = self._imagined.setdefault(domain, self.count)
        self.count = len(self._real) + len(self._imagined)


class Grid:
    """Arrays have room for `spare` imagined nodes, and are copied only when first needed."""

    def __init__(
        self, snapshot: Snapshot, template_nodes: Sequence[TemplateNodeInfo], spare: int
    ) -> None:
        self.snapshot = snapshot
        self.real = len(snapshot.table.nodes)
        self.imagined: list[tuple[TemplateNodeInfo, Node]] = []
        self.preference = _padded(snapshot.fullness(), spare)
        """Pods go to the highest that fits, and never to a row at 0."""
        self.ranks = snapshot.fullness()
        """The real rows' preferences before any was closed, so that a failed try sways no other."""
        self.standing = np.arange(self.real + spare) < self.real
        """Whether the node is there to be counted as a topology domain."""
        self.tainted = np.zeros(self.real + spare, np.bool_)
        """Whether it is being drained, and so has a taint that the log may not show yet."""
        self.origins = np.arange(self.real + spare) * self.standing
        """A real node's own row, or after those the number of an imagined one's variant."""
        self.size = self.real
        self.version = self.taintings = 0
        """These count the changes to `standing` and to `tainted`."""
        self._spare = spare
        variants = (
            (template_node, zone)
            for template_node in template_nodes
            for zone in template_node.variants
        )
        self._variants = {variant: self.real + n for n, variant in enumerate(variants)}
        self._admitted: dict[Placement, Mask] = {}
        self._free: dict[str, Numbers] = {}
        self._allocatable: dict[str, Numbers] = {}
        self._room: dict[str, Numbers] = {}
        self._domains: dict[str, Domains] = {}

    def add(self, template_node: TemplateNodeInfo, zone: str) -> int:
        row, node = self.size, template_node.variants[zone]
        self.imagined.append((template_node, node))
        self.size += 1
        self.origins[row] = self._variants[template_node, zone]
        self.preference[row] = 1
        self.set_standing(row, True)
        for resource, free in self._free.items():
            free[row] = amount_of(template_node.room, resource)
        for domains in self._domains.values():
            domains.assign(row, node)
        return row

    def pop(self) -> None:
        self.imagined.pop()
        self.size -= 1
        self.preference[self.size] = 0
        self.set_standing(self.size, False)

    def prefer_last(self, places: Mapping[str, int]) -> None:
        """These nodes take pods after all others, and the lower its number, the later."""
        scores, row_of = self.preference, self.snapshot.table.row_of
        scores[scores > 0] += max(places.values())
        for node, place in places.items():
            scores[row_of[node]] = place if scores[row_of[node]] else 0
        self.ranks = scores.copy()

    def set_standing(self, row: int, standing: bool) -> None:
        self.standing[row] = standing
        self.version += 1

    def set_tainted(self, row: int, tainted: bool) -> None:
        self.tainted[row] = tainted
        self.taintings += 1

    def admits(self, placement: Placement, rows: slice | Numbers) -> Mask:
        return self.admitted(placement)[self.origins[rows] if self._variants else rows]

    def admitted(self, placement: Placement) -> Mask:
        """By origin."""
        if (mask := self._admitted.get(placement)) is None:
            imagined = [zone in each.zones_for(placement) for each, zone in self._variants]
            mask = self.snapshot.table.admits(placement)
            mask = self._admitted[placement] = np.append(mask, imagined) if imagined else mask
        return mask

    def free(self, resource: str) -> Numbers:
        if (free := self._free.get(resource)) is None:
            free = self._free[resource] = _padded(self.snapshot.free(resource), self._spare)
            for row, (template_node, _) in enumerate(self.imagined, self.real):
                free[row] = amount_of(template_node.room, resource)
        return free

    def room(self, resource: str, rows: Numbers) -> Numbers:
        """What these nodes have for pods other than their DaemonSets'."""
        if (by_origin := self._room.get(resource)) is None:
            imagined = [amount_of(each.room, resource) for each, _ in self._variants]
            by_origin = np.append(self.snapshot.room(resource), np.array(imagined, np.int64))
            self._room[resource] = by_origin
        return by_origin[self.origins[rows]]

    def allocatable(self, resource: str, rows: Numbers) -> Numbers:
        """At least 1, so that a share of it can be taken."""
        if (by_origin := self._allocatable.get(resource)) is None:
            real = (node.allocatable for node in self.snapshot.table.nodes)
            nodes = (*real, *(template.allocatable for template, _ in self._variants))
            by_origin = np.array([max(1, each.get(resource, 1)) for each in nodes], np.int64)
            self._allocatable[resource] = by_origin
        return by_origin[self.origins[rows]]

    def open_among(self, rows: Numbers) -> Numbers:
        """Those that take pods, and are not cordoned."""
        cordoned = np.zeros(len(rows), np.bool_)
        real = rows < self.real
        cordoned[real] = self.snapshot.table.cordoned[rows[real]]
        return rows[(self.preference[rows] > 0) & ~cordoned]

    def domains(self, key: str) -> Domains:
        if (domains := self._domains.get(key)) is None:
            domains = Domains(key, self.snapshot.table.column(key), self._spare)
            for row, (_, node) in enumerate(self.imagined, self.real):
                domains.assign(row, node)
            self._domains[key] = domains
        return domains


def _padded(numbers: Numbers, spare: int) -> Numbers:
    return np.concatenate((numbers, np.zeros(spare, np.int64))) if spare else numbers.copy()
