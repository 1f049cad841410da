"""Which pods a rule is about, and where they are as a simulation moves them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping

from events.cluster import Namespace
from events.shapes import HostPort, PodTerm, Shape, Spread
from services.scheduling.matching import HOSTNAME, matches
from services.scheduling.pod_classes import Kind
from services.scheduling.snapshot import Snapshot

Crowd = dict[int, int]
"""How many of some pods are on each row that has any."""


class Trail:
    """Where one kind's pods have gone. Most are in no crowd, so until then it only takes notes."""

    __slots__ = ("_crowds", "_steps")

    def __init__(self) -> None:
        self._crowds: tuple[Crowd, ...] = ()
        self._steps: list[int] = []

    def move(self, row: int, count: int) -> None:
        self._steps += row, count
        for crowd in self._crowds:
            _add(crowd, row, count)

    def join(self, crowd: Crowd) -> None:
        self._crowds += (crowd,)
        for row, count in zip(self._steps[::2], self._steps[1::2], strict=True):
            _add(crowd, row, count)


class Crowds:
    def __init__(
        self, snapshot: Snapshot, namespaces: Mapping[str, Namespace], guests: Collection[Kind]
    ) -> None:
        self._snapshot, self._catalog = snapshot, snapshot.catalog
        self._namespaces, self._guests = namespaces, guests
        self.trails: defaultdict[Kind, Trail] = defaultdict(Trail)
        self._crowds: dict[Hashable, Crowd] = {}
        self._repelling: dict[Kind, list[tuple[PodTerm, list[Kind]]]] = {}

    def selects(self, term: PodTerm, shape: Shape) -> bool:
        if shape.namespace not in term.namespaces:
            known = self._namespaces.get(shape.namespace)
            labels = known.labels if known else {"kubernetes.io/metadata.name": shape.namespace}
            if not matches(term.namespace_selector, labels):
                return False
        return matches(term.selector, shape.labels)

    def selected(self, terms: tuple[PodTerm, ...]) -> Crowd:
        """The pods that match every one of the terms."""
        return self._crowd(terms, lambda: self._matching(terms))

    def shunned(self, term: PodTerm) -> Crowd:
        """The pods that an anti-affinity is about."""
        return self._crowd((term,), lambda: self._matching((term,)), _minds_expendables(term))

    def _matching(self, terms: tuple[PodTerm, ...]) -> Iterable[Kind]:
        kinds = self._catalog.maybe_selected(terms[0].selector)
        return (kind for kind in kinds if all(self.selects(term, kind.shape) for term in terms))

    def spread_out(self, spread: Spread, namespace: str) -> Crowd:
        return self._crowd(
            (namespace, spread.selector),
            lambda: (
                kind
                for kind in self._catalog.maybe_selected(spread.selector)
                if kind.shape.namespace == namespace
                and not kind.terminating
                and matches(spread.selector, kind.shape.labels)
            ),
        )

    def clashing(self, ports: tuple[HostPort, ...]) -> Crowd:
        return self._crowd(
            ports,
            lambda: (
                kind
                for kind in self._catalog.with_ports
                if any(_clash(one, other) for one in ports for other in kind.shape.host_ports)
            ),
        )

    def repelling(self, kind: Kind) -> list[tuple[PodTerm, list[Kind]]]:
        """Other pods' anti-affinity to this kind, each term with the kinds that have it."""
        if (found := self._repelling.get(kind)) is None:
            found = self._repelling[kind] = [
                (term, owners)
                for term, owners in self._catalog.maybe_repelling(kind)
                if self.selects(term, kind.shape) and any(self._is_present(o, term) for o in owners)
            ]
        return found

    def owning(self, term: PodTerm, owners: list[Kind]) -> Crowd:
        return self._crowd(term, lambda: set(owners), _minds_expendables(term))

    def _is_present(self, kind: Kind, term: PodTerm) -> bool:
        # The catalog also remembers kinds that have gone, and those must sway nothing.
        if kind in self._snapshot.expendable_homes:
            return _minds_expendables(term)
        return kind in self._snapshot.homes or kind in self._guests

    def _crowd(
        self, key: Hashable, members: Callable[[], Iterable[Kind]], with_expendables: bool = False
    ) -> Crowd:
        if (crowd := self._crowds.get((key, with_expendables))) is None:
            crowd = self._crowds[key, with_expendables] = {}
            row_of, homes = self._snapshot.table.row_of, self._snapshot.homes
            others = self._snapshot.expendable_homes if with_expendables else {}
            for kind in members():
                for node, count in (homes.get(kind) or others.get(kind, {})).items():
                    _add(crowd, row_of[node], count)
                self.trails[kind].join(crowd)
        return crowd


def _minds_expendables(term: PodTerm) -> bool:
    """The scheduler preempts only on the node that it chooses, not in the rest of its zone."""
    return term.topology_key != HOSTNAME


def _add(crowd: Crowd, row: int, count: int) -> None:
    if total := crowd.get(row, 0) + count:
        crowd[row] = total
    else:
        crowd.pop(row, None)


def _clash(one: HostPort, other: HostPort) -> bool:
    same_address = not one.ip or not other.ip or one.ip == other.ip
    return same_address and (one.port, one.protocol) == (other.port, other.protocol)
