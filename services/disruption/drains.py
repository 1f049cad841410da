"""May these nodes be drained? They are simulated together, so no two count on the same room."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from events.cluster import Budget, Pod
from events.groups import Machine
from events.pod_roles import is_expendable
from events.reasons import BudgetBlocks, NoRoom, PodBlocks, PodRule, UnremovableReason
from events.shapes import Shape
from services.cluster.baseline import baseline
from services.cluster.ownership import node_of
from services.cluster.state import ClusterState
from services.disruption.objections import (
    Moment,
    NodePods,
    machine_objection,
    pod_objection,
    pods_of,
)
from services.disruption.rules import TO_REPLACE, Method
from services.disruption.start_first import may_surge_past_budget, policy_on
from services.scheduling.matching import matches
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import PodCounts, Simulation
from services.scheduling.volumes import ephemeral_bytes


def drain_objection(
    cluster: ClusterState, machine: Machine, method: Method, pods: Sequence[tuple[Pod, Shape]]
) -> UnremovableReason | None:
    """Why a machine that is being removed, and now has these pods, may not be drained."""
    state, node = cluster.state, node_of(cluster.state, machine)
    name = node.name if node else ""
    node_pods = [(pod, cluster.snapshot.class_of(state, pod, shape)) for pod, shape in pods]
    simulation = baseline(cluster, excluding=name, new_classes=[each for _, each in node_pods])
    return DrainSimulation(cluster, simulation, excluding=name).add(machine, method, node_pods)


def may_evict_all_now(cluster: ClusterState, node: str, method: Method) -> bool:
    """A quick check of a node's pods, before any room is sought for them."""
    pods = pods_of(cluster, node)
    moving = [(pod, pod_class) for pod, pod_class in pods if pod_class.reschedulable]
    return not (
        pod_objection(cluster, pods, method)
        or any(pod_class.storage.unavailable for _, pod_class in moving)
        or next(shut_budgets(cluster, (pod for pod, _ in moving), method), None)
    )


def budgets_to_obey(cluster: ClusterState, pod: Pod, shape: Shape, method: Method) -> list[Budget]:
    """The budgets that the pod's eviction draws on, less those that its drain can get past."""
    budgets = cluster.budgets.charged_for(pod, shape)
    if not budgets or method is Method.REPAIR:
        return budgets
    if method is Method.ROLL and policy_on(cluster, pod.node).roll_drain_deadline:
        return []
    is_shut = all(budget.allowed < 1 for budget in budgets)
    return [] if is_shut and may_surge_past_budget(cluster, pod, shape) else budgets


def shut_budgets(
    cluster: ClusterState, pods: Iterable[Pod], method: Method
) -> Iterator[BudgetBlocks]:
    """Each PodDisruptionBudget that allows no eviction now, with the pod that it keeps."""
    for pod in pods:
        budgets = budgets_to_obey(cluster, pod, cluster.state.shape_of(pod), method)
        yield from (BudgetBlocks(pod.name, each.name) for each in budgets if each.allowed < 1)


class PdbTracker:
    """What is left of each PodDisruptionBudget as drains are planned."""

    def __init__(self) -> None:
        self._spent = Counter[str]()

    def permits(self, budget: Budget, pods: int) -> bool:
        """Only the first drain may need more than the budget allows, and evict in turns."""
        spent = self._spent[budget.name]
        return spent + (pods if spent else 1) <= budget.allowed

    def is_untouched(self, budget: Budget) -> bool:
        return not self._spent[budget.name]

    def spend(self, pods_by_budget: dict[Budget, list[Pod]]) -> None:
        self._spent.update({budget.name: len(pods) for budget, pods in pods_by_budget.items()})


class DrainSimulation:
    """Simulates drains one after another, on top of those that are under way."""

    def __init__(
        self,
        cluster: ClusterState,
        simulation: Simulation,
        *,
        excluding: str = "",
        also_going: Iterable[str] = (),
    ) -> None:
        """`simulation` is the `baseline` that was made with the same two keyword arguments."""
        self._cluster, self.simulation = cluster, simulation
        self._pdbs = PdbTracker()
        self._cleared: set[tuple[PodClass, Method]] = set()
        self._going = set(also_going)
        self._moving_bytes = Counter[str]()
        for node in cluster.draining:
            if node != excluding:
                self._spend(node, self._pods_by_budget(pods_of(cluster, node), Method.REPAIR))

    def add(
        self, machine: Machine, method: Method, node_pods: NodePods | None = None
    ) -> UnremovableReason | None:
        """Count the machine's node as drained too, unless something stands in the way."""
        cluster, node = self._cluster, node_of(self._cluster.state, machine)
        name = node.name if node else ""
        if node_pods is None:
            node_pods = pods_of(cluster, name) if node else []
        pods_by_budget = self._pods_by_budget(node_pods, method)
        objection = (
            machine_objection(cluster, machine, method, Moment.UNDER_WAY, going=self._going)
            or pod_objection(cluster, node_pods, method, self._cleared)
            or self._blocking_budget(pods_by_budget, method in TO_REPLACE)
            or self._reschedule(name, node_pods)
        )
        if objection is None:
            self._spend(name, pods_by_budget)
            self._going.add(name)
        return objection

    def receives_pods(self, node: str) -> bool:
        return bool(self.simulation.received.get(self._cluster.snapshot.table.row_of[node]))

    def _spend(self, node: str, pods_by_budget: dict[Budget, list[Pod]]) -> None:
        self._pdbs.spend(pods_by_budget)
        if node in self._cluster.snapshot.with_volumes:
            self._moving_bytes += ephemeral_bytes(self._cluster.state, node)

    def _pods_by_budget(self, node_pods: NodePods, method: Method) -> dict[Budget, list[Pod]]:
        pods_by_budget = defaultdict[Budget, list[Pod]](list)
        for pod, pod_class in node_pods if self._cluster.state.budgets else ():
            if pod_class.reschedulable:
                for budget in budgets_to_obey(self._cluster, pod, pod_class.shape, method):
                    pods_by_budget[budget].append(pod)
        return pods_by_budget

    def _blocking_budget(
        self, pods_by_budget: dict[Budget, list[Pod]], is_replaced: bool
    ) -> BudgetBlocks | None:
        for budget, pods in pods_by_budget.items():
            # A roll can wait for a budget to recover, but not in a queue behind another drain.
            can_wait = is_replaced and self._pdbs.is_untouched(budget)
            needs_turns = len(pods) > budget.allowed
            is_stuck = needs_turns and not self._can_evict_in_turns(pods, budget, is_replaced)
            if is_stuck or not (can_wait or self._pdbs.permits(budget, len(pods))):
                return BudgetBlocks(pods[0].name, budget.name)
        return None

    def _can_evict_in_turns(self, pods: list[Pod], budget: Budget, is_replaced: bool) -> bool:
        """A PodDisruptionBudget recovers only as the pods that were evicted are replaced."""
        state = self._cluster.state
        shapes = [state.shapes[pod.shape].shape for pod in pods if pod.shape in state.shapes]
        # No room is kept for an expendable pod, unless a new node takes this one's place.
        unreplaced = sum(
            not shape.controller or (not is_replaced and is_expendable(shape, state.settings))
            for shape in shapes
        )
        return unreplaced < max(1, budget.allowed) and not _have_affinity_to_each_other(shapes)

    def _reschedule(self, node: str, node_pods: NodePods) -> NoRoom | PodBlocks | None:
        simulation, pod_counts = self.simulation, PodCounts()
        state, snapshot = self._cluster.state, self._cluster.snapshot
        replacements = [
            (pod, snapshot.replacement_of(state, pod, pod_class, (), self._moving_bytes))
            for pod, pod_class in node_pods
            if pod_class.reschedulable and not is_expendable(pod_class.shape, state.settings)
        ]
        for pod, pod_class in replacements:
            if pod_class.storage.unavailable:
                return NoRoom(pod.name)
            pod_counts[pod_class] = pod_counts.get(pod_class, 0) + 1
        savepoint = simulation.savepoint()
        if node in snapshot.node_infos:
            simulation.drain(node)
        if unplaced := simulation.schedule_all(simulation.with_received(node, pod_counts)):
            simulation.roll_back(savepoint)
            for pod, pod_class in replacements:
                if pod_class in unplaced:
                    is_unknown = simulation.inter_pod.is_too_broad(pod_class)
                    return (
                        PodBlocks(pod.name, PodRule.UNMODELLED) if is_unknown else NoRoom(pod.name)
                    )
            return NoRoom("")
        return None


def _have_affinity_to_each_other(shapes: list[Shape]) -> bool:
    """Such pods cannot be evicted in turns: the first would have to rejoin the rest."""
    return any(
        matches(term.selector, other.labels)
        for index, shape in enumerate(shapes)
        for term in shape.affinity
        for other in (*shapes[:index], *shapes[index + 1 :])
    )
