"""Which groups' new nodes would suit which pods, for all groups at once."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence

import numpy as np

from services.decider.scale_up.options import ExpansionOption
from services.scheduling.node_info import UNLIMITED
from services.scheduling.pod_classes import PodClass
from services.scheduling.table import Mask, Numbers
from services.scheduling.template_table import TemplateTable


class Suitability:
    """Answers as `ExpansionOption.objection` does. Its arrays go by option, then by pod class."""

    def __init__(self, options: list[ExpansionOption], templates: TemplateTable) -> None:
        """`templates` holds the options' template nodes, in the same order."""
        self.options, self._templates = options, templates
        self._row_of = {option: row for row, option in enumerate(options)}
        self._is_open = np.array([not option.closed for option in options], np.bool_)
        self._refusing: dict[str, list[int]] = {}
        for row, option in enumerate(options):
            for shape in option.refused_shapes:
                self._refusing.setdefault(shape, []).append(row)

    def rows(self, options: Sequence[ExpansionOption]) -> Numbers:
        return np.array([self._row_of[option] for option in options], np.int64)

    def suits(self, pod_classes: Collection[PodClass], *, in_any_zone: bool = False) -> Mask:
        suits = self.by_labels(pod_classes, in_any_zone=in_any_zone) & self._is_open[:, None]
        for resource, amounts in _by_resource(pod_classes).items():
            asked = np.array(list(amounts.values()), np.int64)
            suits[:, list(amounts)] &= self.room(resource)[:, None] >= asked
        for column, pod_class in enumerate(pod_classes) if self._refusing else ():
            suits[self._refusing.get(pod_class.name, []), column] = False
        for column, pod_class in enumerate(pod_classes):
            for row in suits[:, column].nonzero()[0].tolist() if pod_class.claims else ():
                template_node = self.options[row].template_node
                suits[row, column] = not template_node.shortage(pod_class, in_any_zone=in_any_zone)
        return suits

    def keys(self, pod_classes: Collection[PodClass]) -> Iterator[Hashable]:
        """Two classes have the same key if every option has the same objection to both."""
        resources = {name for pod_class in pod_classes for name in pod_class.requests}
        rooms = {name: sorted(self.room(name).tolist()) for name in resources}
        for each in pod_classes:
            too_small = [(name, bisect_left(rooms[name], n)) for name, n in each.requests.items()]
            yield each.placement, each.claims, tuple(too_small), *self._refusing.get(each.name, ())

    def by_labels(self, pod_classes: Collection[PodClass], *, in_any_zone: bool = False) -> Mask:
        """Whether selectors, tolerations and volumes allow the node, whatever its size."""
        numbers: dict[object, int] = {}
        columns = [numbers.setdefault(each.placement, len(numbers)) for each in pod_classes]
        masks = np.empty((len(self._row_of), len(numbers)), np.bool_)
        for placement in {pod_class.placement for pod_class in pod_classes}:
            masks[:, numbers[placement]] = self._templates.suits(placement, in_any_zone=in_any_zone)
        return masks[:, columns]

    def room(self, resource: str) -> Numbers:
        return self._templates.room(resource)


def _by_resource(pod_classes: Collection[PodClass]) -> dict[str, dict[int, int]]:
    """For each resource, the columns that request it and how much, cut to fit 64 bits."""
    found = defaultdict[str, dict[int, int]](dict)
    for column, pod_class in enumerate(pod_classes):
        for resource, amount in pod_class.requests.items():
            found[resource][column] = amount if amount <= UNLIMITED else UNLIMITED + 1
    return found
