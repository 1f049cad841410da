"""Where evicted pods would really go. A plan can pack them; the scheduler spreads them out."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from events.cluster import PodPhase
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.scale_down.candidates import CandidateFilter
from services.decider.scale_up.options import ExpansionOption
from services.disruption.budgets import PdbTracker
from services.scheduling.evictions import EvictionOrder
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import PodCounts, Simulation

MOST_BOUGHT = 16
"""By one move."""
_SCORED = ("cpu", "memory")
_PROMPT = ("ReplicaSet", "ReplicationController")


class Rescheduling:
    """What came of one try."""

    def __init__(self) -> None:
        self.homeless: Counter[PodClass] = Counter()
        self.evictions = 0
        self.rows: set[int] = set()


class ReschedulingSimulation:
    """The cluster once all that is under way has happened. Each try starts from there again."""

    def __init__(
        self, cluster: ClusterState, demand: Demand, options: Sequence[ExpansionOption] = ()
    ) -> None:
        state, snapshot = cluster.state, cluster.snapshot
        self._cluster = cluster
        self.pdbs = PdbTracker(state.budgets.values())
        self.steps = 0
        """How many pods have been placed. This, and not time, bounds a search."""
        pod_counts = _with_queued(cluster, demand)
        template_nodes = [option.template_node for option in options]
        spare = MOST_BOUGHT if options else 0
        self.simulation = Simulation(state, snapshot, pod_counts, template_nodes, spare)
        self._sizes = {
            name: np.array(
                [max(1, node.allocatable.get(name, 1)) for node in snapshot.table.nodes]
                + [1] * spare,
                np.float64,
            )
            for name in _SCORED
        }
        self._make_way(pod_counts)

    def drain(self, nodes: Sequence[str], buys: Sequence[ExpansionOption] = ()) -> Rescheduling:
        """One after another, so a pod may land on a later one and be evicted again."""
        simulation, rescheduled = self.simulation, Rescheduling()
        mark, zones = simulation.mark(), [option.zones.copy() for option in buys]
        for option in buys:
            row = option.imagine(simulation)
            for name, sizes in self._sizes.items():
                sizes[row] = max(1, option.template_node.allocatable.get(name, 1))
        for node in nodes:
            self._empty(node, rescheduled)
        simulation.roll_back(mark)
        for option, before in zip(buys, zones, strict=True):
            option.zones = before.copy()
        return rescheduled

    def _make_way(self, pod_counts: PodCounts) -> None:
        simulation, groups = self.simulation, self._cluster.groups
        for group in groups:
            for _, node in (*group.unready, *group.starting):
                simulation.close(node.name)
        going = [node for group in groups for node in (*group.departing, *group.interrupted)]
        # A roll's surge, or another's claim, is no room that will last.
        going += CandidateFilter(self._cluster).on_loan if any(f.on_loan for f in groups) else ()
        simulation.make_way(going)
        simulation.settle_all(pod_counts)

    def _empty(self, node: str, rescheduled: Rescheduling) -> None:
        simulation, row = self.simulation, self._cluster.snapshot.table.row_of[node]
        pods = Counter(simulation.with_guests(node, simulation.drain(node)))
        rescheduled.rows.discard(row)
        rescheduled.evictions += pods.total()
        late, order = self._late_pod_classes(node), self.simulation.evictions
        for pod_class in sorted(
            pods, key=lambda pod_class: _turn(order, pod_class, pod_class in late)
        ):
            if left := self._spread(pod_class, pods[pod_class], rescheduled):
                rescheduled.homeless[pod_class] += left

    def _late_pod_classes(self, node: str) -> set[PodClass]:
        """A budget can hold a pod's eviction back until the others have taken their room."""
        state, snapshot = self._cluster.state, self._cluster.snapshot
        pods = state.pods_on[node].values() if state.budgets else ()
        pod_classes = ((pod, snapshot.class_of(state, pod)) for pod in pods)
        return {
            pod_class for pod, pod_class in pod_classes if self.pdbs.covering(pod, pod_class.shape)
        }

    def _spread(self, pod_class: PodClass, pods: int, rescheduled: Rescheduling) -> int:
        """Each goes where most is left free, as the scheduler's default scores have it."""
        simulation, grid = self.simulation, self.simulation.grid
        for left in range(pods, 0, -1):
            self.steps += 1
            rows = simulation.fits(pod_class).nonzero()[0]
            if not len(rows):
                return left
            cpu, memory = (
                (grid.free(name)[rows] - pod_class.requests.get(name, 0)) / sizes[rows]
                for name, sizes in self._sizes.items()
            )
            row = int(rows[(cpu + memory).argmax()])
            simulation.put(pod_class, row, 1)
            rescheduled.rows.add(row)
        return 0


def _turn(
    order: EvictionOrder, pod_class: PodClass, is_budgeted: bool
) -> tuple[bool, int, int, int]:
    """Pods come back in the order of their eviction. Of those that are late, suppose the worst."""
    is_late = is_budgeted or pod_class.shape.controller not in _PROMPT
    cpu, memory, rank = order.turn(pod_class.shape, pod_class.name)
    return (True, -cpu, -memory, rank) if is_late else (False, cpu, memory, rank)


def _with_queued(cluster: ClusterState, demand: Demand) -> PodCounts:
    """Pods that the scheduler has yet to look at will take room too."""
    state, queued = cluster.state, Counter[PodClass]()
    for pod in state.pods_on[""].values():
        if pod.phase in (PodPhase.WAITING, PodPhase.UNSCHEDULABLE):
            queued[cluster.snapshot.class_of(state, pod)] += 1
    return {
        pod_class: pods
        for pod_class, pods in (queued | Counter(demand.pod_counts)).items()
        if pod_class.moves
    }
