"""Where evicted pods would really go. A plan can pack them; the scheduler spreads them out."""

from collections import Counter
from collections.abc import Sequence

from events.cluster import PodPhase
from services.cluster.baseline import baseline
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.scale_down.candidates import CandidateFilter
from services.decider.scale_up.options import ExpansionOption
from services.disruption.objections import (
    residents_of,
)
from services.scheduling.evictions import EvictionOrder
from services.scheduling.pod_classes import PodClass
from services.scheduling.scoring import scheduler_choice
from services.scheduling.simulation import PodCounts

MOST_BOUGHT = 16
"""By one move."""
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
        self._cluster = cluster
        self.steps = 0
        """How many pods have been placed. This, and not time, bounds a search."""
        # A roll's surge, or another's claim, is no room that will last.
        has_loans = any(group.on_loan for group in cluster.groups)
        self.simulation = baseline(
            cluster,
            _with_queued(cluster, demand),
            also_going=[
                *cluster.interrupted,
                *(CandidateFilter(cluster).on_loan if has_loans else ()),
            ],
            template_nodes=[option.template_node for option in options],
            spare_rows=MOST_BOUGHT if options else 0,
        )

    def drain(self, nodes: Sequence[str], buys: Sequence[ExpansionOption] = ()) -> Rescheduling:
        """One after another, so a pod may land on a later one and be evicted again."""
        simulation, rescheduled = self.simulation, Rescheduling()
        mark, zones = simulation.mark(), [option.zones.copy() for option in buys]
        for option in buys:
            option.imagine(simulation)
        for node in nodes:
            self._empty(node, rescheduled)
        simulation.roll_back(mark)
        for option, before in zip(buys, zones, strict=True):
            option.zones = before.copy()
        return rescheduled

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
        cluster = self._cluster
        residents = residents_of(cluster, node) if cluster.state.budgets else ()
        return {each for pod, each in residents if cluster.budgets.covering(pod, each.shape)}

    def _spread(self, pod_class: PodClass, pods: int, rescheduled: Rescheduling) -> int:
        """Returns how many of the pods find no node."""
        simulation = self.simulation
        for left in range(pods, 0, -1):
            self.steps += 1
            if (row := scheduler_choice(simulation, pod_class)) is None:
                return left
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
