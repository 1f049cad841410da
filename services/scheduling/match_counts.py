"""Which pods a rule is about, and where they are as a simulation moves them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping

from events.cluster import Namespace
from events.shapes import HostPort, PodTerm, Shape, Spread
from services.scheduling.matching import HOSTNAME, matches
from services.scheduling.pod_classes import PodClass
from services.scheduling.snapshot import Snapshot

MatchCounts = dict[int, int]
"""How many of some pods are on each row that has any."""


class PlacementLog:
    """Where one kind's pods have gone. Most are in no crowd, so until then it only takes notes."""

    __slots__ = ("_matcher", "_steps")

    def __init__(self) -> None:
        self._matcher: tuple[MatchCounts, ...] = ()
        self._steps: list[int] = []

    def move(self, row: int, count: int) -> None:
        self._steps += row, count
        for matched in self._matcher:
            _add(matched, row, count)

    def join(self, matched: MatchCounts) -> None:
        self._matcher += (matched,)
        for row, count in zip(self._steps[::2], self._steps[1::2], strict=True):
            _add(matched, row, count)


class PodMatcher:
    def __init__(
        self, snapshot: Snapshot, namespaces: Mapping[str, Namespace], guests: Collection[PodClass]
    ) -> None:
        self._snapshot, self._catalog = snapshot, snapshot.catalog
        self._namespaces, self._guests = namespaces, guests
        self.placement_logs: defaultdict[PodClass, PlacementLog] = defaultdict(PlacementLog)
        self._matcher: dict[Hashable, MatchCounts] = {}
        self._repelling: dict[PodClass, list[tuple[PodTerm, list[PodClass]]]] = {}

    def selects(self, term: PodTerm, shape: Shape) -> bool:
        if shape.namespace not in term.namespaces:
            known = self._namespaces.get(shape.namespace)
            labels = known.labels if known else {"kubernetes.io/metadata.name": shape.namespace}
            if not matches(term.namespace_selector, labels):
                return False
        return matches(term.selector, shape.labels)

    def selected(self, terms: tuple[PodTerm, ...]) -> MatchCounts:
        """The pods that match every one of the terms."""
        return self._matched(terms, lambda: self._matching(terms))

    def shunned(self, term: PodTerm) -> MatchCounts:
        """The pods that an anti-affinity is about."""
        return self._matched((term,), lambda: self._matching((term,)), _minds_expendables(term))

    def _matching(self, terms: tuple[PodTerm, ...]) -> Iterable[PodClass]:
        pod_classes = self._catalog.maybe_selected(terms[0].selector)
        return (
            pod_class
            for pod_class in pod_classes
            if all(self.selects(term, pod_class.shape) for term in terms)
        )

    def spread_out(self, spread: Spread, namespace: str) -> MatchCounts:
        return self._matched(
            (namespace, spread.selector),
            lambda: (
                pod_class
                for pod_class in self._catalog.maybe_selected(spread.selector)
                if pod_class.shape.namespace == namespace
                and not pod_class.terminating
                and matches(spread.selector, pod_class.shape.labels)
            ),
        )

    def clashing(self, ports: tuple[HostPort, ...]) -> MatchCounts:
        return self._matched(
            ports,
            lambda: (
                pod_class
                for pod_class in self._catalog.with_ports
                if any(_clash(one, other) for one in ports for other in pod_class.shape.host_ports)
            ),
        )

    def repelling(self, pod_class: PodClass) -> list[tuple[PodTerm, list[PodClass]]]:
        """Other pods' anti-affinity to this kind, each term with the kinds that have it."""
        if (found := self._repelling.get(pod_class)) is None:
            found = self._repelling[pod_class] = [
                (term, owners)
                for term, owners in self._catalog.maybe_repelling(pod_class)
                if self.selects(term, pod_class.shape)
                and any(self._is_present(o, term) for o in owners)
            ]
        return found

    def owning(self, term: PodTerm, owners: list[PodClass]) -> MatchCounts:
        return self._matched(term, lambda: set(owners), _minds_expendables(term))

    def _is_present(self, pod_class: PodClass, term: PodTerm) -> bool:
        # The catalog also remembers kinds that have gone, and those must sway nothing.
        if pod_class in self._snapshot.expendable_homes:
            return _minds_expendables(term)
        return pod_class in self._snapshot.homes or pod_class in self._guests

    def _matched(
        self,
        key: Hashable,
        members: Callable[[], Iterable[PodClass]],
        with_expendables: bool = False,
    ) -> MatchCounts:
        if (matched := self._matcher.get((key, with_expendables))) is None:
            matched = self._matcher[key, with_expendables] = {}
            row_of, homes = self._snapshot.table.row_of, self._snapshot.homes
            others = self._snapshot.expendable_homes if with_expendables else {}
            for pod_class in members():
                for node, count in (homes.get(pod_class) or others.get(pod_class, {})).items():
                    _add(matched, row_of[node], count)
                self.placement_logs[pod_class].join(matched)
        return matched


def _minds_expendables(term: PodTerm) -> bool:
    """The scheduler preempts only on the node that it chooses, not in the rest of its zone."""
    return term.topology_key != HOSTNAME


def _add(matched: MatchCounts, row: int, count: int) -> None:
    if total := matched.get(row, 0) + count:
        matched[row] = total
    else:
        matched.pop(row, None)


def _clash(one: HostPort, other: HostPort) -> bool:
    same_address = not one.ip or not other.ip or one.ip == other.ip
    return same_address and (one.port, one.protocol) == (other.port, other.protocol)
