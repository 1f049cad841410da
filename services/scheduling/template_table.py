"""Many groups' next nodes as rows, so that a pod is tested against all of them at once."""

import numpy as np

from services.scheduling.matching import Placement
from services.scheduling.node_info import amount_of
from services.scheduling.table import Mask, NodeTable, Numbers
from services.scheduling.template_nodes import TemplateNodeInfo


class TemplateTable:
    """Some template nodes. Each has a row for each of its zones."""

    def __init__(self, template_nodes: tuple[TemplateNodeInfo, ...]) -> None:
        self._template_nodes = template_nodes
        origins = [(template, zone) for template in template_nodes for zone in template.zones]
        self.row_of = {origin: row for row, origin in enumerate(origins)}
        self._table = NodeTable([template.zones[zone] for template, zone in origins])
        sizes = [len(template.zones) for template in template_nodes]
        self._starts = np.cumsum([0, *sizes])[:-1]
        self.resources = {resource for template in template_nodes for resource in template.room}
        self._room: dict[str, Numbers] = {}

    def admits(self, placement: Placement) -> Mask:
        """Whether the placement allows each row."""
        if not placement.volume_terms:
            return self._table.admits(placement)
        # A template may assume the labels of a storage driver, by what the volume asks for.
        suited = (zone in template.zones_for(placement) for template, zone in self.row_of)
        return np.fromiter(suited, np.bool_, len(self.row_of))

    def suits(self, placement: Placement, *, in_any_zone: bool = False) -> Mask:
        """Whether the placement allows each template node in all of its zones, or in any."""
        zoned = self.admits(placement)
        if len(zoned) == len(self._starts):
            return zoned
        return (np.logical_or if in_any_zone else np.logical_and).reduceat(zoned, self._starts)

    def room(self, resource: str) -> Numbers:
        if resource not in self.resources:
            return np.full(len(self._template_nodes), amount_of({}, resource))
        if resource not in self._room:
            amounts = [amount_of(template.room, resource) for template in self._template_nodes]
            self._room[resource] = np.array(amounts, np.int64)
        return self._room[resource]
