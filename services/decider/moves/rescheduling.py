"""Where evicted pods would really go. A plan can pack them; the scheduler spreads them out."""

from collections import Counter
from collections.abc import Sequence

from events.cluster import PodPhase
from services.cluster.baseline import baseline
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.scale_down.candidates import CandidateFilter
from services.decider.scale_up.options import ExpansionOption
from services.disruption.objections import pods_of
from services.scheduling.pod_classes import EvictionOrder, PodClass
from services.scheduling.scoring import scheduler_choice
from services.scheduling.simulation import PodCounts

MOST_NEW_NODES = 16
"""The most that one move adds."""
_RECREATES_AT_ONCE = ("ReplicaSet", "ReplicationController")


class Rescheduling:
    """The outcome of some drains: the pods without room, and the rows that took the rest."""

    def __init__(self) -> None:
        self.unplaced: Counter[PodClass] = Counter()
        self.evictions = 0
        self.rows: set[int] = set()


class ReschedulingSimulation:
    """Drains nodes of the baseline, placing pods by the scheduler's scores, and then rolls back."""

    def __init__(
        self, cluster: ClusterState, demand: Demand, options: Sequence[ExpansionOption] = ()
    ) -> None:
        self._cluster = cluster
        self.steps = 0
        """How many pods have been placed. This, and not time, bounds a search."""
        # A roll's surge, or any other claimed node, is no room that will last.
        has_claims = any(group.claimed_machines for group in cluster.groups)
        claimed = CandidateFilter(cluster).claimed_nodes if has_claims else []
        self.simulation = baseline(
            cluster,
            _with_queued(cluster, demand),
            also_going=[*cluster.departing, *cluster.interrupted, *claimed],
            template_nodes=[option.template_node for option in options],
            spare_rows=MOST_NEW_NODES if options else 0,
        )

    def drain(self, nodes: Sequence[str], new: Sequence[ExpansionOption] = ()) -> Rescheduling:
        """Nodes are drained in turn, so a pod may land on a later one and be evicted again."""
        simulation, rescheduled = self.simulation, Rescheduling()
        savepoint, zones = simulation.savepoint(), [option.zones.copy() for option in new]
        for option in new:
            option.add_node(simulation)
        for node in nodes:
            self._empty(node, rescheduled)
        simulation.roll_back(savepoint)
        for option, before in zip(new, zones, strict=True):
            option.zones = before.copy()
        return rescheduled

    def _empty(self, node: str, rescheduled: Rescheduling) -> None:
        simulation, row = self.simulation, self._cluster.snapshot.table.row_of[node]
        pods = Counter(simulation.with_received(node, simulation.drain(node)))
        rescheduled.rows.discard(row)
        rescheduled.evictions += pods.total()
        late, order = self._late_pod_classes(node), self._cluster.snapshot.evictions
        for pod_class in sorted(
            pods, key=lambda each: _return_order(order, each, (each.replaces or each) in late)
        ):
            if left := self._spread(pod_class, pods[pod_class], rescheduled):
                rescheduled.unplaced[pod_class] += left

    def _late_pod_classes(self, node: str) -> set[PodClass]:
        """A PodDisruptionBudget can hold an eviction back until other pods have taken the room."""
        cluster = self._cluster
        node_pods = pods_of(cluster, node) if cluster.state.budgets else ()
        return {each for pod, each in node_pods if cluster.budgets.covering(pod, each.shape)}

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


def _return_order(order: EvictionOrder, pod_class: PodClass, has_pdb: bool) -> tuple[int, ...]:
    """Pods come back in the order of eviction. Late ones are assumed to come smallest first."""
    is_late = has_pdb or pod_class.shape.controller not in _RECREATES_AT_ONCE
    cpu, memory, rank = order.sort_key(pod_class.shape, pod_class.name)
    return (True, -cpu, -memory, rank) if is_late else (False, cpu, memory, rank)


def _with_queued(cluster: ClusterState, demand: Demand) -> PodCounts:
    """Pods that the scheduler has yet to look at will take room too."""
    state, queued = cluster.state, Counter[PodClass]()
    for pod in state.pods_on[""].values():
        if pod.phase in (PodPhase.WAITING, PodPhase.UNSCHEDULABLE):
            queued[cluster.snapshot.class_of(state, pod)] += 1
    pod_counts = queued | Counter(demand.pod_counts)
    return {pod_class: pods for pod_class, pods in pod_counts.items() if pod_class.reschedulable}
