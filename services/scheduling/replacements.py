"""The pod that a controller would make in place of an evicted one, where that is another pod.

Admission changes pods in ways that no template shows. So a running pod is the best picture of its
replacement, and the template counts only where there is a sign that the two differ.
"""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from events.cluster import Controller, Pod
from events.shapes import NODE_NAME, Requirement, Shape
from services.scheduling.matching import Label, labels_for, matches


class Controllers:
    """Finds a pod's controller by the pod's labels."""

    def __init__(self, controllers: Iterable[Controller]) -> None:
        self._by_label = defaultdict[tuple[str, str, Label], list[Controller]](list)
        self._by_shape: dict[str, Controller | None] = {}
        for each in controllers:
            for label in labels_for(each.selector):
                self._by_label[each.template.controller, each.template.namespace, label].append(
                    each
                )

    def differing_from(self, name: str, shape: Shape) -> Controller | None:
        """The controller of pods of this shape, if its next pod may differ from them."""
        if not self._by_label:
            return None
        if name not in self._by_shape:
            found = self.controller_of(shape)
            differs = found and (found.node or shape.resized or _may_have_changed(found, shape))
            self._by_shape[name] = found if differs else None
        return self._by_shape[name]

    def controller_of(self, shape: Shape) -> Controller | None:
        keys = (
            (shape.controller, shape.namespace, label) for label in (None, *shape.labels.items())
        )
        found = (each for key in keys for each in self._by_label.get(key, ()))
        matching = (each for each in found if matches(each.selector, shape.labels))
        return max(matching, key=lambda each: len(each.selector), default=None)


def follows_template(controller: Controller, pod: Pod) -> bool:
    """A StatefulSet makes a replica below its partition from the template that it had before."""
    ordinal = pod.name.rpartition("-")[2]
    return not (ordinal.isdecimal() and int(ordinal) < controller.partition)


def replacement_shape(shape: Shape, controller: Controller) -> Shape:
    """Where it is unknown whether admission or the old template gave the pod a need, it stays."""
    template, has_changed = controller.template, _may_have_changed(controller, shape)
    if has_changed or shape.resized:
        larger = {k: n for k, n in template.requests.items() if n > shape.requests.get(k, 0)}
        shape = replace(shape, requests=shape.requests | larger)
    if has_changed:
        named = {requirement.key for requirement in template.node_selector}
        others = (each for each in shape.node_selector if each.key not in named)
        by_admission = (
            each
            for each in shape.tolerations
            if each.key.startswith("node.kubernetes.io/") or each.key in shape.requests
        )
        shape = replace(
            shape,
            labels=shape.labels | template.labels,
            node_selector=(*template.node_selector, *others),
            node_terms=shape.node_terms if template.node_terms is None else template.node_terms,
            tolerations=(*template.tolerations, *by_admission),
            host_ports=template.host_ports or shape.host_ports,
            affinity=template.affinity or shape.affinity,
            anti_affinity=template.anti_affinity or shape.anti_affinity,
            spread=template.spread or shape.spread,
            device_claims=template.device_claims or shape.device_claims,
        )
    if controller.node or (has_changed and template.unmodelled):
        only_there = Requirement(NODE_NAME, "In", (controller.node,))
        shape = replace(shape, node_selector=(only_there,))
    return shape


def _may_have_changed(controller: Controller, shape: Shape) -> bool:
    return not (
        controller.is_versioned and controller.template.labels.items() <= shape.labels.items()
    )
