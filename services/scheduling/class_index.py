"""Finds pod classes by their labels, ports and anti-affinity, without trying each pair of them."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from typing import Generic, TypeVar

from events.shapes import HostPort, PodTerm, Requirement, Shape
from services.scheduling.pod_classes import LabelTest, PodClass

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)

NAMESPACE = "metadata.namespace field"
"""The key under which a pod's namespace is indexed like a label. No label can be spelled so."""


class _Buckets(Generic[K, V]):
    """Sets of values by key. An empty set takes no memory."""

    def __init__(self) -> None:
        self._buckets: dict[K, dict[V, None]] = {}
        self.get = self._buckets.get

    def __getitem__(self, key: K) -> Collection[V]:
        return self._buckets.get(key, ())

    def __bool__(self) -> bool:
        return bool(self._buckets)

    def set(self, key: K, value: V, is_member: bool) -> None:
        if is_member:
            self._buckets.setdefault(key, {})[value] = None
        elif bucket := self._buckets.get(key):
            bucket.pop(value, None)
            if not bucket:
                del self._buckets[key]


class ClassIndex:
    """A set of pod classes. The order in which it yields them must decide nothing."""

    def __init__(self, pod_classes: Iterable[PodClass] = ()) -> None:
        self.members: dict[PodClass, None] = {}
        self.selected = Counter[LabelTest]()
        """The labels that the members' affinity and spread rules ask about."""
        self.owners = _Buckets[PodTerm, PodClass]()
        """By the base of an anti-affinity term, the members that have such a term."""
        self.sparing = _Buckets[tuple[PodTerm, LabelTest], PodClass]()
        """By such a base and one label, the members whose term makes an exception for the label."""
        self._terms = _Buckets[LabelTest | None, PodTerm]()
        self._filed_under: dict[PodTerm, list[LabelTest | None]] = {}
        self._ports = _Buckets[tuple[int, str], PodClass]()
        # Most labels are never selected, so a key's values are indexed only once a rule asks.
        self._with_key: _Buckets[str, PodClass] | None = None
        self._by_value: dict[str, _Buckets[str, PodClass]] = {}
        for pod_class in pod_classes:
            self.add(pod_class)

    @property
    def has_anti_affinity(self) -> bool:
        return bool(self._filed_under)

    @property
    def unindexed_terms(self) -> int:
        """How many anti-affinity terms have to be tried against every pod."""
        return len(self._terms[None])

    def add(self, pod_class: PodClass) -> None:
        if pod_class not in self.members:
            self.members[pod_class] = None
            for label in pod_class.selected:
                self.selected[label] += 1
            self._set(pod_class, True)

    def remove(self, pod_class: PodClass) -> None:
        del self.members[pod_class]
        for label in pod_class.selected:
            self.selected[label] -= 1
            if not self.selected[label]:
                del self.selected[label]
        self._set(pod_class, False)

    def maybe_selected(self, requirements: Iterable[Requirement]) -> Collection[PodClass]:
        """The members that meet whichever of the requirements the fewest meet."""
        fewest = self._narrowest(requirements)
        return fewest[0] if len(fewest) == 1 else [each for bucket in fewest for each in bucket]

    def breadth(self, requirements: Iterable[Requirement]) -> int:
        """How many members `maybe_selected` would return."""
        return sum(map(len, self._narrowest(requirements)))

    def _narrowest(self, requirements: Iterable[Requirement]) -> list[Collection[PodClass]]:
        fewest: list[Collection[PodClass]] = [self.members]
        for requirement in requirements:
            if requirement.operator == "In":
                buckets = [self.labelled((requirement.key, v)) for v in set(requirement.values)]
            elif requirement.operator == "Exists":
                buckets = [self.labelled((requirement.key, None))]
            else:
                continue
            fewest = min(fewest, buckets, key=lambda each: sum(map(len, each)))
        return fewest

    def labelled(self, label: LabelTest) -> Collection[PodClass]:
        key, value = label
        if self._with_key is None:
            self._with_key = _Buckets()
            for pod_class in self.members:
                self._set_labels(self._with_key, pod_class, True)
        if value is None or not self._with_key[key]:
            return self._with_key[key]
        if (by_value := self._by_value.get(key)) is None:
            by_value = self._by_value[key] = _Buckets()
            for pod_class in self._with_key[key]:
                by_value.set(_labels(pod_class.shape)[key], pod_class, True)
        return by_value[value]

    def maybe_repelling(self, shape: Shape) -> list[PodTerm]:
        """The bases of the members' anti-affinity terms that may select a pod of this shape."""
        if not self._filed_under:
            return []
        terms = self._terms.get
        found = [*terms(None, ()), *terms((NAMESPACE, shape.namespace), ())]
        for label in shape.labels.items():
            found += terms(label, ())
            found += terms((label[0], None), ())
        return found

    def with_port(self, port: HostPort) -> Collection[PodClass]:
        return self._ports[port.port, port.protocol]

    def _set(self, pod_class: PodClass, is_member: bool) -> None:
        if self._with_key is not None:
            self._set_labels(self._with_key, pod_class, is_member)
        for port in pod_class.shape.host_ports:
            self._ports.set((port.port, port.protocol), pod_class, is_member)
        for base, exceptions in pod_class.anti_affinity:
            self.owners.set(base, pod_class, is_member)
            for label in exceptions:
                self.sparing.set((base, label), pod_class, is_member)
            if bool(self.owners[base]) != (base in self._filed_under):
                self._file(base, is_member)

    def _set_labels(
        self, with_key: _Buckets[str, PodClass], pod_class: PodClass, is_member: bool
    ) -> None:
        for key, value in _labels(pod_class.shape).items():
            with_key.set(key, pod_class, is_member)
            if (by_value := self._by_value.get(key)) is not None:
                by_value.set(value, pod_class, is_member)
                if not with_key[key]:
                    del self._by_value[key]

    def _file(self, term: PodTerm, is_member: bool) -> None:
        """Files a term where the fewest others are: `app=spark` would hold every Spark job's."""
        if is_member:
            places = (_places(each) for each in requirements_of(term))
            self._filed_under[term] = min(
                filter(None, places),
                key=lambda labels: sum(len(self._terms[label]) for label in labels),
                default=[None],
            )
        for label in self._filed_under[term] if is_member else self._filed_under.pop(term):
            self._terms.set(label, term, is_member)


def requirements_of(term: PodTerm) -> tuple[Requirement, ...]:
    """What a pod must meet for the term to select it, with its namespace if that is named."""
    if term.selector is None:
        return (in_namespaces(),)
    is_named = term.namespace_selector is None
    return (*term.selector, in_namespaces(*term.namespaces)) if is_named else term.selector


def in_namespaces(*namespaces: str) -> Requirement:
    return Requirement(NAMESPACE, "In", namespaces)


def _places(requirement: Requirement) -> list[LabelTest | None]:
    if requirement.operator == "In":
        return [(requirement.key, value) for value in dict.fromkeys(requirement.values)]
    return [(requirement.key, None)] if requirement.operator == "Exists" else []


def _labels(shape: Shape) -> dict[str, str]:
    return {**shape.labels, NAMESPACE: shape.namespace}
