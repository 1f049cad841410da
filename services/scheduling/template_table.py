"""Many groups' next nodes as rows, so that a pod is tested against all of them at once."""

import numpy as np

from services.scheduling.matching import Placement
from services.scheduling.node_info import amount_of
from services.scheduling.table import Mask, NodeTable, Numbers
from services.scheduling.template_nodes import TemplateNodeInfo


class TemplateTable:
    """Some template nodes. `zoned` has a row for each of them in each of its zones."""

    def __init__(self, template_nodes: tuple[TemplateNodeInfo, ...]) -> None:
        self.template_nodes = template_nodes
        origins = [(template, zone) for template in template_nodes for zone in template.zones]
        self.row_of = {origin: row for row, origin in enumerate(origins)}
        self.zoned = NodeTable([template.zones[zone] for template, zone in origins])
        sizes = [len(template.zones) for template in template_nodes]
        self._starts = np.cumsum([0, *sizes])[:-1]
        self._room: dict[str, Numbers] = {}

    def suits(self, placement: Placement, *, in_any_zone: bool = False) -> Mask:
        """Whether the placement allows each template node in all of its zones, or in any."""
        zoned = self.zoned.admits(placement)
        if len(zoned) == len(self._starts):
            return zoned
        return (np.logical_or if in_any_zone else np.logical_and).reduceat(zoned, self._starts)

    def room(self, resource: str) -> Numbers:
        if resource not in self._room:
            amounts = [amount_of(template.room, resource) for template in self.template_nodes]
            self._room[resource] = np.array(amounts, np.int64)
        return self._room[resource]
