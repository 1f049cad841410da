"""Classes of pods that the scheduler cannot tell apart, and the order in which pods are evicted."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec.structs import replace

from events.pod_roles import must_move
from events.shapes import PodTerm, Requirement, Selector, Shape, Toleration
from events.state import State
from services.common.caching import cached_property
from services.scheduling.matching import TOLERATES_ALL, Placement, Terms
from services.scheduling.volumes import Storage

if TYPE_CHECKING:
    from services.scheduling.devices.claims import PodClaims

NO_STORAGE = Storage()
_encode = msgspec.msgpack.Encoder(order="deterministic").encode
_NEGATIONS = ("NotIn", "DoesNotExist")
_NO_LABELS = frozenset[tuple[str, str | None]]()

LabelTest = tuple[str, str | None]
"""A label's key, and one value of it or, as None, any value."""


class AntiAffinity(NamedTuple):
    """A term, split into what it selects and the labels that it makes an exception for.

    Pods that each avoid "any job but mine" then share one base, and its pods are counted once.
    """

    base: PodTerm
    exceptions: frozenset[LabelTest]


@dataclass(frozen=True, eq=False, slots=True)
class PodClass:
    """Pods that are the same to the scheduler, so that only their count matters."""

    name: str
    """The shape's name. Classes of one shape differ in volumes, claims or `terminating`."""
    shape: Shape
    storage: Storage
    terminating: bool
    requests: dict[str, int]
    """Includes one of `pods` and the volume attachments, and leaves out zeros."""
    placement: Placement
    reschedulable: bool
    """Whether such a pod needs another node when its own is removed."""
    anti_affinity: tuple[AntiAffinity, ...]
    selected: frozenset[LabelTest]
    """The labels of other pods that its affinity and spread rules ask about."""
    claims: PodClaims | None = None
    """Its device claims. For a pod that is bound, those that its replacement would have."""
    replaces: PodClass | None = None
    """For a pod that will be made in place of another, that one's class."""
    seen_as: PodClass | None = None
    """For such a pod, the class by which others' rules know it, whatever its volumes."""


class PodClasses:
    """Makes each pod class once."""

    def __init__(self, claims_of: Callable[[Shape], PodClaims]) -> None:
        """`claims_of` gives the device claims of a pod that is yet to be made."""
        self._claims_of = claims_of
        self.served = frozenset[str]()
        """The extended resources that DeviceClasses serve."""
        self._pod_classes: dict[tuple[str, Storage, bool, PodClaims | None], PodClass] = {}
        self._placements: dict[object, Placement] = {}
        self._unlabelled: dict[str, bytes] = {}

    def __len__(self) -> int:
        return max(len(self._pod_classes), len(self._placements))

    def has_claims(self, shape: Shape) -> bool:
        """Whether such a pod lists device claims, or could be given one by the scheduler."""
        is_served = self.served and any(
            map(shape.requests.get, self.served & shape.requests.keys())
        )
        return bool(shape.device_claims or is_served)

    def pod_class(
        self,
        name: str,
        shape: Shape,
        storage: Storage = NO_STORAGE,
        terminating: bool = False,
        claims: PodClaims | None = None,
    ) -> PodClass:
        if not (claims or terminating) and self.has_claims(shape):
            claims = self._claims_of(shape)
        key = name, storage, terminating, claims
        if (pod_class := self._pod_classes.get(key)) is None:
            pod_class = self._pod_classes[key] = self.new(name, shape, storage, terminating, claims)
        return pod_class

    def new(
        self,
        name: str,
        shape: Shape,
        storage: Storage,
        terminating: bool = False,
        claims: PodClaims | None = None,
        replaces: PodClass | None = None,
        seen_as: PodClass | None = None,
    ) -> PodClass:
        """A class that is not remembered."""
        asked = {**shape.requests, "pods": 1, **dict(storage.attachments)}
        terms = shape.anti_affinity
        return PodClass(
            name,
            shape,
            storage,
            terminating,
            {resource: amount for resource, amount in asked.items() if amount > 0},
            self._placement(
                shape.node_selector,
                shape.node_terms,
                shape.tolerations,
                storage.terms,
                claims.pins if claims else (),
            ),
            must_move(shape) and not terminating,
            tuple(_split(term) for term in terms if term.selector is not None) if terms else (),
            selected_by(shape),
            claims,
            replaces,
            seen_as,
        )

    def unlabelled(self, name: str, shape: Shape) -> bytes:
        """The same for all shapes that differ only in their labels."""
        if (found := self._unlabelled.get(name)) is None:
            found = self._unlabelled[name] = _encode(replace(shape, labels={}))
        return found

    def spread_placement(self, shape: Shape, by_affinity: bool, by_taints: bool) -> Placement:
        """Admits the nodes that a spread constraint with these policies counts."""
        selector, terms = (shape.node_selector, shape.node_terms) if by_affinity else ((), None)
        tolerations = shape.tolerations if by_taints else TOLERATES_ALL
        return self._placement(selector, terms, tolerations, (), ())

    def unpinned(self, placement: Placement) -> Placement:
        """Admits the nodes on which the scheduler tries to allocate the pod's other claims."""
        selector, terms, tolerations = placement.selector, placement.terms, placement.tolerations
        return self._placement(selector, terms, tolerations, placement.volume_terms, ())

    def _placement(
        self,
        selector: Selector,
        terms: Terms | None,
        tolerations: tuple[Toleration, ...],
        volume_terms: tuple[Terms, ...],
        pins: tuple[tuple[str, Terms], ...],
    ) -> Placement:
        key = selector, terms, tolerations, volume_terms, pins
        return self._placements.get(key) or self._placements.setdefault(key, Placement(*key))


def label_tests(labels: Mapping[str, str]) -> Iterator[LabelTest]:
    """Every test that these labels meet."""
    for key, value in labels.items():
        yield key, value
        yield key, None


def selected_by(shape: Shape) -> frozenset[LabelTest]:
    if not (shape.affinity or shape.anti_affinity or shape.spread):
        return _NO_LABELS
    terms = (*shape.affinity, *shape.anti_affinity)
    selectors = (*(term.selector for term in terms), *(each.selector for each in shape.spread))
    return frozenset(
        test for selector in selectors for each in selector or () for test in _tests(each)
    )


def _tests(requirement: Requirement) -> list[LabelTest]:
    if requirement.operator in ("In", "NotIn"):
        return [(requirement.key, value) for value in requirement.values]
    return [(requirement.key, None)]


def _split(term: PodTerm) -> AntiAffinity:
    selector = term.selector or ()
    if not (negations := [each for each in selector if each.operator in _NEGATIONS]):
        return AntiAffinity(term, _NO_LABELS)
    base = replace(term, selector=tuple(each for each in selector if each not in negations))
    return AntiAffinity(base, frozenset(test for each in negations for test in _tests(each)))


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
