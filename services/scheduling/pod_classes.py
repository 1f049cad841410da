"""Kinds of pod: all pods of one kind are the same to the scheduler, so only counts matter."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from events.pod_roles import must_move
from events.shapes import PodTerm, Selector, Shape, Toleration
from services.scheduling.matching import Label, Placement, Terms, labels_for
from services.scheduling.volumes import Storage

NO_STORAGE = Storage()
_TOLERATES_ALL = (Toleration(operator="Exists"),)


@dataclass(frozen=True, eq=False, slots=True)
class PodClass:
    name: str
    """Of its shape. Kinds of one shape differ in their volumes, or in whether they are ending."""
    shape: Shape
    storage: Storage
    terminating: bool
    requests: dict[str, int]
    """With the pod itself and its attachments, and with nothing that is zero."""
    placement: Placement
    moves: bool
    """Whether it needs a new home when its node goes."""


class PodClasses:
    """Makes each kind once, and finds kinds by label. Its order of things decides nothing."""

    def __init__(self) -> None:
        self._pod_classes: dict[tuple[str, Storage, bool], PodClass] = {}
        self._placements: dict[object, Placement] = {}
        self._labelled: defaultdict[Label, list[PodClass]] = defaultdict(list)
        self._repelling: defaultdict[Label, dict[PodTerm, list[PodClass]]] = defaultdict(dict)
        self.with_ports: list[PodClass] = []

    def __len__(self) -> int:
        return len(self._pod_classes)

    def pod_class(
        self, name: str, shape: Shape, storage: Storage = NO_STORAGE, terminating: bool = False
    ) -> PodClass:
        key = name, storage, terminating
        if (pod_class := self._pod_classes.get(key)) is None:
            asked = {**shape.requests, "pods": 1, **dict(storage.attachments)}
            requests = {resource: amount for resource, amount in asked.items() if amount > 0}
            placement = self._placement(
                shape.node_selector, shape.node_terms, shape.tolerations, storage.terms
            )
            moves = must_move(shape) and not terminating
            pod_class = PodClass(name, shape, storage, terminating, requests, placement, moves)
            self._pod_classes[key] = pod_class
            self._file(pod_class)
        return pod_class

    def spread_placement(self, shape: Shape, by_affinity: bool, by_taints: bool) -> Placement:
        """Admits the nodes that a spread constraint with these policies counts."""
        selector, terms = (shape.node_selector, shape.node_terms) if by_affinity else ((), None)
        return self._placement(
            selector, terms, shape.tolerations if by_taints else _TOLERATES_ALL, ()
        )

    def maybe_selected(self, selector: Selector | None) -> Iterator[PodClass]:
        for label in labels_for(selector):
            yield from self._labelled.get(label, ())

    def maybe_repelling(self, pod_class: PodClass) -> Iterator[tuple[PodTerm, list[PodClass]]]:
        """Anti-affinity terms that may be about this kind, each with the kinds that have it."""
        if self._repelling:
            for label in (None, *pod_class.shape.labels.items()):
                if terms := self._repelling.get(label):
                    yield from terms.items()

    def _placement(
        self,
        selector: Selector,
        terms: Terms | None,
        tolerations: tuple[Toleration, ...],
        volume_terms: tuple[Terms, ...],
    ) -> Placement:
        key = selector, terms, tolerations, volume_terms
        return self._placements.get(key) or self._placements.setdefault(key, Placement(*key))

    def _file(self, pod_class: PodClass) -> None:
        for label in (None, *pod_class.shape.labels.items()):
            self._labelled[label].append(pod_class)
        for term in pod_class.shape.anti_affinity:
            for label in labels_for(term.selector):
                self._repelling[label].setdefault(term, []).append(pod_class)
        if pod_class.shape.host_ports:
            self.with_ports.append(pod_class)
