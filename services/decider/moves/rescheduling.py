"""Where evicted pods would really go. A plan can pack them; the scheduler spreads them out."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from events.cluster import PodPhase
from services.cluster.state import Census
from services.decider.demand import Demand
from services.decider.scale_down.candidates import Shortlist
from services.decider.scale_up.options import Offer
from services.disruption.budgets import Allowances
from services.scheduling.evictions import EvictionOrder
from services.scheduling.pod_classes import Kind
from services.scheduling.simulation import Simulation, Wants

MOST_BOUGHT = 16
"""By one move."""
_SCORED = ("cpu", "memory")
_PROMPT = ("ReplicaSet", "ReplicationController")


class Landing:
    """What came of one try."""

    def __init__(self) -> None:
        self.homeless: Counter[Kind] = Counter()
        self.evictions = 0
        self.rows: set[int] = set()


class Spreading:
    """The cluster once all that is under way has happened. Each try starts from there again."""

    def __init__(self, census: Census, demand: Demand, offers: Sequence[Offer] = ()) -> None:
        state, snapshot = census.state, census.snapshot
        self._census = census
        self.allowances = Allowances(state.budgets.values())
        self.steps = 0
        """How many pods have been placed. This, and not time, bounds a search."""
        wants = _with_queued(census, demand)
        blueprints = [offer.blueprint for offer in offers]
        spare = MOST_BOUGHT if offers else 0
        self.simulation = Simulation(state, snapshot, wants, blueprints, spare)
        self._sizes = {
            name: np.array(
                [max(1, node.allocatable.get(name, 1)) for node in snapshot.table.nodes]
                + [1] * spare,
                np.float64,
            )
            for name in _SCORED
        }
        self._make_way(wants)

    def drain(self, nodes: Sequence[str], buys: Sequence[Offer] = ()) -> Landing:
        """One after another, so a pod may land on a later one and be evicted again."""
        simulation, landing = self.simulation, Landing()
        mark, zones = simulation.mark(), [offer.zones.copy() for offer in buys]
        for offer in buys:
            row = offer.imagine(simulation)
            for name, sizes in self._sizes.items():
                sizes[row] = max(1, offer.blueprint.allocatable.get(name, 1))
        for node in nodes:
            self._empty(node, landing)
        simulation.roll_back(mark)
        for offer, before in zip(buys, zones, strict=True):
            offer.zones = before.copy()
        return landing

    def _make_way(self, wants: Wants) -> None:
        simulation, fleets = self.simulation, self._census.fleets
        for fleet in fleets:
            for _, node in (*fleet.unready, *fleet.starting):
                simulation.close(node.name)
        going = [node for fleet in fleets for node in (*fleet.departing, *fleet.doomed)]
        # A roll's surge, or another's claim, is no room that will last.
        going += Shortlist(self._census).on_loan if any(f.on_loan for f in fleets) else ()
        simulation.make_way(going)
        simulation.settle_all(wants)

    def _empty(self, node: str, landing: Landing) -> None:
        simulation, row = self.simulation, self._census.snapshot.table.row_of[node]
        pods = Counter(simulation.with_guests(node, simulation.drain(node)))
        landing.rows.discard(row)
        landing.evictions += pods.total()
        late, order = self._late_kinds(node), self.simulation.evictions
        for kind in sorted(pods, key=lambda kind: _turn(order, kind, kind in late)):
            if left := self._spread(kind, pods[kind], landing):
                landing.homeless[kind] += left

    def _late_kinds(self, node: str) -> set[Kind]:
        """A budget can hold a pod's eviction back until the others have taken their room."""
        state, snapshot = self._census.state, self._census.snapshot
        pods = state.pods_on[node].values() if state.budgets else ()
        kinds = ((pod, snapshot.kind_of(state, pod)) for pod in pods)
        return {kind for pod, kind in kinds if self.allowances.covering(pod, kind.shape)}

    def _spread(self, kind: Kind, pods: int, landing: Landing) -> int:
        """Each goes where most is left free, as the scheduler's default scores have it."""
        simulation, grid = self.simulation, self.simulation.grid
        for left in range(pods, 0, -1):
            self.steps += 1
            rows = simulation.fits(kind).nonzero()[0]
            if not len(rows):
                return left
            cpu, memory = (
                (grid.free(name)[rows] - kind.requests.get(name, 0)) / sizes[rows]
                for name, sizes in self._sizes.items()
            )
            row = int(rows[(cpu + memory).argmax()])
            simulation.put(kind, row, 1)
            landing.rows.add(row)
        return 0


def _turn(order: EvictionOrder, kind: Kind, is_budgeted: bool) -> tuple[bool, int, int, int]:
    """Pods come back in the order of their eviction. Of those that are late, suppose the worst."""
    is_late = is_budgeted or kind.shape.controller not in _PROMPT
    cpu, memory, rank = order.turn(kind.shape, kind.name)
    return (True, -cpu, -memory, rank) if is_late else (False, cpu, memory, rank)


def _with_queued(census: Census, demand: Demand) -> Wants:
    """Pods that the scheduler has yet to look at will take room too."""
    state, queued = census.state, Counter[Kind]()
    for pod in state.pods_on[""].values():
        if pod.phase in (PodPhase.WAITING, PodPhase.UNSCHEDULABLE):
            queued[census.snapshot.kind_of(state, pod)] += 1
    return {kind: pods for kind, pods in (queued | Counter(demand.wants)).items() if kind.moves}
