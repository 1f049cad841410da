"""Which pods a rule is about, and where they are as a simulation moves them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping

from events.cluster import Namespace
from events.shapes import HostPort, PodTerm, Shape, Spread
from services.scheduling.kinds import Kind
from services.scheduling.matching import matches
from services.scheduling.snapshot import Snapshot

Crowd = dict[int, int]
"""How many of some pods are on each row that has any."""


class Crowds:
    def __init__(
        self, snapshot: Snapshot, namespaces: Mapping[str, Namespace], guests: Collection[Kind]
    ) -> None:
        self._snapshot, self._catalog = snapshot, snapshot.catalog
        self._namespaces, self._guests = namespaces, guests
        self._moved: defaultdict[Kind, list[tuple[int, int]]] = defaultdict(list)
        self._crowds: dict[Hashable, Crowd] = {}
        self._crowds_of: defaultdict[Kind, list[Crowd]] = defaultdict(list)
        self._repelling: dict[Kind, list[tuple[PodTerm, list[Kind]]]] = {}

    def move(self, kind: Kind, row: int, count: int) -> None:
        self._moved[kind].append((row, count))
        for crowd in self._crowds_of.get(kind, ()):
            _add(crowd, row, count)

    def selects(self, term: PodTerm, shape: Shape) -> bool:
        if shape.namespace not in term.namespaces:
            known = self._namespaces.get(shape.namespace)
            labels = known.labels if known else {"kubernetes.io/metadata.name": shape.namespace}
            if not matches(term.namespace_selector, labels):
                return False
        return matches(term.selector, shape.labels)

    def selected(self, terms: tuple[PodTerm, ...]) -> Crowd:
        """The pods that match every one of the terms."""
        return self._crowd(
            terms,
            lambda: (
                kind
                for kind in self._catalog.maybe_selected(terms[0].selector)
                if all(self.selects(term, kind.shape) for term in terms)
            ),
        )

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
                if self.selects(term, kind.shape) and any(map(self._is_present, owners))
            ]
        return found

    def owning(self, term: PodTerm, owners: list[Kind]) -> Crowd:
        return self._crowd(term, lambda: set(owners))

    def _is_present(self, kind: Kind) -> bool:
        # The catalog also remembers kinds that have gone, and those must sway nothing.
        return kind in self._snapshot.homes or kind in self._guests

    def _crowd(self, key: Hashable, members: Callable[[], Iterable[Kind]]) -> Crowd:
        if (crowd := self._crowds.get(key)) is None:
            crowd = self._crowds[key] = {}
            row_of = self._snapshot.table.row_of
            for kind in members():
                self._crowds_of[kind].append(crowd)
                for node, count in self._snapshot.homes.get(kind, {}).items():
                    _add(crowd, row_of[node], count)
                for row, count in self._moved.get(kind, ()):
                    _add(crowd, row, count)
        return crowd


def _add(crowd: Crowd, row: int, count: int) -> None:
    if total := crowd.get(row, 0) + count:
        crowd[row] = total
    else:
        crowd.pop(row, None)


def _clash(one: HostPort, other: HostPort) -> bool:
    same_address = not one.ip or not other.ip or one.ip == other.ip
    return same_address and (one.port, one.protocol) == (other.port, other.protocol)
