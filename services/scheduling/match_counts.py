"""Counts, node by node, the pods that an affinity, spread or host port rule matches."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping

from events.cluster import Namespace
from events.shapes import HostPort, PodTerm, Shape, Spread
from services.scheduling.matching import HOSTNAME, matches
from services.scheduling.pod_classes import PodClass
from services.scheduling.snapshot import Snapshot

MatchCounts = dict[int, int]
"""How many matching pods are on each row. Rows with none are left out."""


class PlacementLog:
    """Where a simulation has added and removed the pods of one class.

    Most pods match no affinity or spread rule, so matches are counted only once a rule asks.
    """

    __slots__ = ("_changes", "_subscribers")

    def __init__(self) -> None:
        self._subscribers: tuple[MatchCounts, ...] = ()
        self._changes: list[int] = []

    def record(self, row: int, count: int) -> None:
        self._changes += row, count
        for matched in self._subscribers:
            _add(matched, row, count)

    def subscribe(self, matched: MatchCounts) -> None:
        """Replay the changes so far into these counts, and keep them up to date from now on."""
        self._subscribers += (matched,)
        for row, count in zip(self._changes[::2], self._changes[1::2], strict=True):
            _add(matched, row, count)


class PodMatcher:
    """Gives each rule its `MatchCounts`, which then follow the simulation's placements."""

    def __init__(
        self,
        snapshot: Snapshot,
        namespaces: Mapping[str, Namespace],
        new_classes: Collection[PodClass],
    ) -> None:
        self._snapshot, self._classes = snapshot, snapshot.classes
        self._namespaces, self._new_classes = namespaces, new_classes
        self.placement_logs: defaultdict[PodClass, PlacementLog] = defaultdict(PlacementLog)
        self._counts: dict[Hashable, MatchCounts] = {}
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

    def avoided(self, term: PodTerm) -> MatchCounts:
        """The pods that an anti-affinity term selects."""
        return self._matched((term,), lambda: self._matching((term,)), _counts_expendables(term))

    def _matching(self, terms: tuple[PodTerm, ...]) -> Iterable[PodClass]:
        found = self._classes.maybe_selected(terms[0].selector)
        return (each for each in found if all(self.selects(term, each.shape) for term in terms))

    def counted_by_spread(self, spread: Spread, namespace: str) -> MatchCounts:
        def members() -> Iterable[PodClass]:
            for each in self._classes.maybe_selected(spread.selector):
                is_counted = each.shape.namespace == namespace and not each.terminating
                if is_counted and matches(spread.selector, each.shape.labels):
                    yield each

        return self._matched((namespace, spread.selector), members)

    def port_conflicts(self, ports: tuple[HostPort, ...]) -> MatchCounts:
        def conflicts(other: PodClass) -> bool:
            return any(_conflict(own, port) for own in ports for port in other.shape.host_ports)

        return self._matched(ports, lambda: filter(conflicts, self._classes.with_ports))

    def repelling(self, pod_class: PodClass) -> list[tuple[PodTerm, list[PodClass]]]:
        """The anti-affinity terms that select this class, each with the classes that have it."""
        if (found := self._repelling.get(pod_class)) is None:
            found = self._repelling[pod_class] = [
                (term, owners)
                for term, owners in self._classes.maybe_repelling(pod_class)
                if self.selects(term, pod_class.shape)
                and any(self._is_present(owner, term) for owner in owners)
            ]
        return found

    def owning(self, term: PodTerm, owners: list[PodClass]) -> MatchCounts:
        """The pods that have an anti-affinity term."""
        return self._matched(term, lambda: set(owners), _counts_expendables(term))

    def _is_present(self, pod_class: PodClass, term: PodTerm) -> bool:
        # `PodClasses` also remembers classes whose pods are gone. Those must not sway a result.
        if pod_class in self._snapshot.expendable_locations:
            return _counts_expendables(term)
        return pod_class in self._snapshot.locations or pod_class in self._new_classes

    def _matched(
        self, key: Hashable, members: Callable[[], Iterable[PodClass]], expendables: bool = False
    ) -> MatchCounts:
        if (matched := self._counts.get((key, expendables))) is None:
            matched = self._counts[key, expendables] = {}
            row_of, locations = self._snapshot.table.row_of, self._snapshot.locations
            others = self._snapshot.expendable_locations if expendables else {}
            for pod_class in members():
                nodes = locations.get(pod_class) or others.get(pod_class, {})
                for node, count in nodes.items():
                    _add(matched, row_of[node], count)
                self.placement_logs[pod_class].subscribe(matched)
        return matched


def _counts_expendables(term: PodTerm) -> bool:
    """The scheduler preempts only on the node that it chooses, not in the rest of its zone."""
    return term.topology_key != HOSTNAME


def _add(matched: MatchCounts, row: int, count: int) -> None:
    if total := matched.get(row, 0) + count:
        matched[row] = total
    else:
        matched.pop(row, None)


def _conflict(one: HostPort, other: HostPort) -> bool:
    same_address = not one.ip or not other.ip or one.ip == other.ip
    return same_address and (one.port, one.protocol) == (other.port, other.protocol)
