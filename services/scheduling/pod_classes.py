"""Classes of pods that the scheduler cannot tell apart, and the order in which pods are evicted."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from events.pod_roles import must_move
from events.shapes import PodTerm, Selector, Shape, Toleration
from events.state import State
from services.scheduling.matching import Label, Placement, Terms, labels_for
from services.scheduling.volumes import Storage

NO_STORAGE = Storage()
_TOLERATES_ALL = (Toleration(operator="Exists"),)


@dataclass(frozen=True, eq=False, slots=True)
class PodClass:
    """Pods that are the same to the scheduler, so that only their count matters."""

    name: str
    """The shape's name. Classes of one shape differ in their volumes, or in `terminating`."""
    shape: Shape
    storage: Storage
    terminating: bool
    requests: dict[str, int]
    """Includes one of `pods` and the volume attachments, and leaves out zeros."""
    placement: Placement
    reschedulable: bool
    """Whether such a pod needs another node when its own is removed."""


class PodClasses:
    """Makes each pod class once, and indexes them by label. Their order decides nothing."""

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
            can_move = must_move(shape) and not terminating
            pod_class = PodClass(name, shape, storage, terminating, requests, placement, can_move)
            self._pod_classes[key] = pod_class
            self._index(pod_class)
        return pod_class

    def spread_placement(self, shape: Shape, by_affinity: bool, by_taints: bool) -> Placement:
        """Admits the nodes that a spread constraint with these policies counts."""
        selector, terms = (shape.node_selector, shape.node_terms) if by_affinity else ((), None)
        tolerations = shape.tolerations if by_taints else _TOLERATES_ALL
        return self._placement(selector, terms, tolerations, ())

    def maybe_selected(self, selector: Selector | None) -> Iterator[PodClass]:
        for label in labels_for(selector):
            yield from self._labelled.get(label, ())

    def maybe_repelling(self, pod_class: PodClass) -> Iterator[tuple[PodTerm, list[PodClass]]]:
        """The anti-affinity terms that may select this class, and the classes that have each."""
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

    def _index(self, pod_class: PodClass) -> None:
        for label in (None, *pod_class.shape.labels.items()):
            self._labelled[label].append(pod_class)
        for term in pod_class.shape.anti_affinity:
            for label in labels_for(term.selector):
                self._repelling[label].setdefault(term, []).append(pod_class)
        if pod_class.shape.host_ports:
            self.with_ports.append(pod_class)


class EvictionOrder:
    """Largest pod first, or small pods would spread over the room that only a large one needs.

    The decider simulates this order and the actuator keeps it. Ties go to the shape that was logged
    first, since the two list pods differently, and a redacted export renames shapes.
    """

    def __init__(self, state: State) -> None:
        self._shapes = state.shapes

    def sort_key(self, shape: Shape, name: str) -> tuple[int, int, int]:
        cpu, memory = shape.requests.get("cpu", 0), shape.requests.get("memory", 0)
        return -cpu, -memory, self._ranks.get(name, len(self._ranks))

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {name: rank for rank, name in enumerate(self._shapes)}
