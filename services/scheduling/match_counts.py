"""Counts, node by node, the pods that an affinity, spread or host port rule matches."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import NamedTuple

import numpy as np

from events.shapes import HostPort, PodTerm, Requirement, Shape, Spread
from events.state import State
from services.common.caching import cached_property
from services.scheduling.class_index import ClassIndex, in_namespaces, requirements_of
from services.scheduling.grid import Grid
from services.scheduling.matching import HOSTNAME, matches
from services.scheduling.pod_classes import AntiAffinity, LabelTest, PodClass, label_tests
from services.scheduling.table import Numbers

FEW_TERMS = 8
"""Up to this many terms that repel a pod have a filter each, which other pods can share."""
MOST_PAIRS = 200_000
"""Of a rule and a pod class, that one pod's rules may need tried. Its broadest rule is free."""


class MatchCounts:
    """How many matching pods are on each row."""

    __slots__ = ("_by_row", "_dense", "_rows")

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._by_row: dict[int, int] = {}
        self._dense: Numbers | None = None
        """Replaces `_by_row` once many rows match, since an array is then quicker to read."""

    def add(self, row: int, count: int) -> None:
        if self._dense is not None:
            self._dense[row] += count
        elif total := self._by_row.get(row, 0) + count:
            self._by_row[row] = total
        else:
            self._by_row.pop(row, None)

    def occupied(self) -> tuple[Numbers, Numbers]:
        """The rows that have matching pods, and how many each has."""
        if self._dense is not None:
            rows = (self._dense != 0).nonzero()[0]
            return rows, self._dense[rows]
        count = len(self._by_row)
        rows = np.fromiter(self._by_row, np.int64, count)
        pods = np.fromiter(self._by_row.values(), np.int64, count)
        if count > 64 + self._rows // 16:
            self._dense = np.zeros(self._rows, np.int64)
            self._dense[rows] = pods
        return rows, pods

    def rows_beyond(self, part: "MatchCounts | None") -> Numbers:
        """The rows with a matching pod that is not one of `part`, which counts some of them."""
        rows, pods = self.occupied()
        if part is None or not (part._by_row or part._dense is not None):
            return rows
        spared, (part_rows, part_pods) = np.zeros(self._rows, np.int64), part.occupied()
        spared[part_rows] = part_pods
        return rows[pods > spared[rows]]


class Avoided(NamedTuple):
    """The pods that another may not share a topology domain with: `matched`, less `spared`."""

    term: PodTerm
    matched: MatchCounts
    spared: MatchCounts | None


class PlacementLog:
    """Where a simulation has added and removed the pods of one class.

    Most pods match no affinity or spread rule, so matches are counted only once a rule asks.
    """

    __slots__ = ("_changes", "_subscribers")

    def __init__(self) -> None:
        self._subscribers: list[MatchCounts] = []
        self._changes: list[int] = []

    def record(self, row: int, count: int) -> None:
        self._changes += row, count
        for matched in self._subscribers:
            matched.add(row, count)

    def subscribe(self, matched: MatchCounts) -> None:
        """Replay the changes so far into these counts, and keep them up to date from now on."""
        self._subscribers.append(matched)
        if self._changes:
            for row, count in zip(self._changes[::2], self._changes[1::2], strict=True):
                matched.add(row, count)


class PodMatcher:
    """Gives each rule its `MatchCounts`, which then follow the simulation's placements."""

    def __init__(self, grid: Grid, state: State, new_classes: Collection[PodClass]) -> None:
        self._snapshot, self._rows = grid.snapshot, len(grid.preference)
        self._namespaces = state.namespaces
        self._new_classes = {*new_classes, *self._snapshot.stand_ins(state, new_classes)}
        self.placement_logs: defaultdict[PodClass, PlacementLog] = defaultdict(PlacementLog)
        self.tried = 0
        """How many times a rule was tried against a pod class. It depends on no cache."""
        self._counts: dict[Hashable, MatchCounts] = {}
        self._repelling: dict[PodClass, list[Avoided]] = {}
        self._owning: dict[tuple[PodTerm, frozenset[LabelTest]], Avoided | None] = {}
        self._mutual: dict[PodTerm, bool] = {}

    @cached_property
    def _indexes(self) -> tuple[ClassIndex, ClassIndex]:
        located = self._snapshot.index
        return located, ClassIndex(c for c in self._new_classes if c not in located.members)

    @cached_property
    def _has_anti_affinity(self) -> bool:
        is_new = any(pod_class.anti_affinity for pod_class in self._new_classes)
        return is_new or self._snapshot.index.has_anti_affinity

    def selects(self, term: PodTerm, shape: Shape) -> bool:
        if shape.namespace not in term.namespaces:
            known = self._namespaces.get(shape.namespace)
            labels = known.labels if known else {"kubernetes.io/metadata.name": shape.namespace}
            if not matches(term.namespace_selector, labels):
                return False
        return matches(term.selector, shape.labels)

    def is_too_broad(self, pod_class: PodClass) -> bool:
        """Whether finding the pods that the class's rules select would use a decision up."""
        if not has_many_rules(shape := pod_class.shape):
            return False
        terms = {*shape.affinity, *(rule.base for rule in pod_class.anti_affinity)}
        selectors = {each.selector for each in shape.spread}
        rules = (
            *map(requirements_of, terms),
            *((*each, in_namespaces(shape.namespace)) for each in selectors if each),
        )
        pairs = [sum(index.breadth(rule) for index in self._indexes) for rule in rules]
        return sum(pairs) - max(pairs, default=0) > MOST_PAIRS

    def selected(self, terms: tuple[PodTerm, ...]) -> MatchCounts:
        """The pods that match every one of the terms."""
        return self._matched(terms, lambda: self._matching(terms))

    def avoided(self, rule: AntiAffinity) -> Avoided:
        """The pods that an anti-affinity term selects."""
        base, wide = rule.base, _counts_expendables(rule.base)

        def excepted() -> Iterable[PodClass]:
            buckets = (index.labelled(each) for index in self._indexes for each in rule.exceptions)
            return (each for each in self._tried(buckets) if self.selects(base, each.shape))

        matched = self._matched((base,), lambda: self._matching((base,)), wide)
        return Avoided(
            base, matched, self._matched(rule, excepted, wide) if rule.exceptions else None
        )

    def repelling(self, pod_class: PodClass) -> list[Avoided]:
        """The pods whose anti-affinity selects this class, unless its own covers the same pods."""
        if not self._has_anti_affinity:
            return []
        if (found := self._repelling.get(pod_class)) is None:
            (located, new), shape = self._indexes, pod_class.shape
            candidates = located.maybe_repelling(shape) + new.maybe_repelling(shape)
            found = self._repelling_among(set(candidates), pod_class) if candidates else []
            self._repelling[pod_class] = found
        return found

    def _repelling_among(self, candidates: set[PodTerm], pod_class: PodClass) -> list[Avoided]:
        shape = pod_class.shape
        terms = [term for term in candidates if self.selects(term, shape)]
        self.tried += len(terms) + sum(index.unindexed_terms for index in self._indexes)
        own = (rule.base for rule in pod_class.anti_affinity if not rule.exceptions)
        covered = set(filter(self._is_mutual, own))
        terms = [term for term in terms if term not in covered]
        joined, terms = self._joined(terms, pod_class) if len(terms) > FEW_TERMS else ([], terms)
        return [*joined, *filter(None, (self._owners_against(term, shape) for term in terms))]

    def _joined(
        self, terms: list[PodTerm], pod_class: PodClass
    ) -> tuple[list[Avoided], list[PodTerm]]:
        """One filter for each topology key, and the terms that still need a filter each."""
        tests, own = list(label_tests(pod_class.shape.labels)), dict(pod_class.anti_affinity)
        indexes = [index for index in self._indexes if index.sparing]
        by_key, rest = defaultdict[str, list[PodTerm]](list), list[PodTerm]()
        for term in terms:
            spares = any(index.sparing[term, test] for index in indexes for test in tests)
            (rest if spares or term in own else by_key[term.topology_key]).append(term)

        def join(like: list[PodTerm]) -> Avoided:
            def owners() -> set[PodClass]:
                return set[PodClass]().union(*map(self._owners, like))

            matched = self._matched(frozenset(like), owners, _counts_expendables(like[0]))
            return Avoided(like[0], matched, None)

        return [join(like) for like in by_key.values()], rest

    def counted_by_spread(self, spread: Spread, namespace: str) -> MatchCounts:
        def members() -> Iterable[PodClass]:
            # The scheduler counts no pods at all for an empty selector.
            requirements = (*(spread.selector or ()), in_namespaces(namespace))
            for each in self._maybe_selected(requirements) if spread.selector else ():
                is_counted = each.shape.namespace == namespace and not each.terminating
                if is_counted and matches(spread.selector, each.shape.labels):
                    yield each

        return self._matched((namespace, spread.selector), members)

    def port_conflicts(self, ports: tuple[HostPort, ...]) -> MatchCounts:
        def members() -> Iterable[PodClass]:
            addresses = defaultdict[tuple[int, str], set[str]](set)
            for port in ports:
                addresses[port.port, port.protocol].add(port.ip)
            buckets = (index.with_port(port) for index in self._indexes for port in ports)
            for other in self._tried(buckets):
                taken = (
                    (p.ip, addresses.get((p.port, p.protocol))) for p in other.shape.host_ports
                )
                if any(own and (not ip or ip in own or "" in own) for ip, own in taken):
                    yield other

        return self._matched(ports, members)

    def _matching(self, terms: tuple[PodTerm, ...]) -> Iterable[PodClass]:
        found = self._maybe_selected([each for term in terms for each in requirements_of(term)])
        return (each for each in found if all(self.selects(term, each.shape) for term in terms))

    def _maybe_selected(self, requirements: Collection[Requirement]) -> Iterable[PodClass]:
        return self._tried(index.maybe_selected(requirements) for index in self._indexes)

    def _tried(self, buckets: Iterable[Collection[PodClass]]) -> set[PodClass]:
        found = set[PodClass]().union(*buckets)
        self.tried += len(found)
        return found

    def _owners(self, base: PodTerm) -> set[PodClass]:
        """The classes with such a term. Expendable pods count only beyond their own node."""
        owners = self._tried(index.owners[base] for index in self._indexes)
        expendables = () if _counts_expendables(base) else self._snapshot.expendable_locations
        return {owner for owner in owners if owner not in expendables}

    def _is_mutual(self, base: PodTerm) -> bool:
        """Usually a term selects the very pods that have it, so one direction says it all."""
        if base not in self._mutual:
            self._mutual[base] = all(self.selects(base, each.shape) for each in self._owners(base))
        return self._mutual[base]

    def _owners_against(self, base: PodTerm, shape: Shape) -> Avoided | None:
        """The pods that have a term with this base, less those whose terms spare the shape."""
        indexes, wide = self._indexes, _counts_expendables(base)
        tests = label_tests(shape.labels)
        labels = frozenset(t for t in tests if any(index.sparing[base, t] for index in indexes))
        if (base, labels) not in self._owning:
            sparing = {
                owner
                for owner in self._tried(each.sparing[base, t] for each in indexes for t in labels)
                if all(
                    rule.exceptions & labels for rule in owner.anti_affinity if rule.base == base
                )
            }
            expendables = () if wide else self._snapshot.expendable_locations
            owners = (owner for index in indexes for owner in index.owners[base])
            self._owning[base, labels] = None
            if any(owner not in sparing and owner not in expendables for owner in owners):
                matched = self._matched(base, lambda: self._owners(base), wide)
                sparing = {owner for owner in sparing if owner not in expendables}
                spared = self._matched(("sparing", base, labels), lambda: sparing, wide)
                self._owning[base, labels] = Avoided(base, matched, spared if sparing else None)
        return self._owning[base, labels]

    def _matched(
        self, key: Hashable, members: Callable[[], Iterable[PodClass]], expendables: bool = False
    ) -> MatchCounts:
        if (matched := self._counts.get((key, expendables))) is None:
            matched = self._counts[key, expendables] = MatchCounts(self._rows)
            row_of, locations = self._snapshot.table.row_of, self._snapshot.locations
            others = self._snapshot.expendable_locations if expendables else {}
            for pod_class in members():
                nodes = locations.get(pod_class) or others.get(pod_class, {})
                for node, count in nodes.items():
                    matched.add(row_of[node], count)
                self.placement_logs[pod_class].subscribe(matched)
        return matched


def has_many_rules(shape: Shape) -> bool:
    return len(shape.affinity) + len(shape.anti_affinity) + len(shape.spread) > 2


def _counts_expendables(term: PodTerm) -> bool:
    """The scheduler preempts only on the node that it chooses, not in the rest of its zone."""
    return term.topology_key != HOSTNAME
