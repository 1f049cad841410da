"""May these nodes be drained? All are tried together, so no two count on the same room."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property

from events.cluster import Budget, Pod, PodPhase
from events.groups import Machine, MachinePhase
from events.pod_roles import is_expendable
from events.reasons import (
    BudgetBlocks,
    LocalVolume,
    NodeNeverSeen,
    NoRoom,
    Obstacle,
    PodBlocks,
    Protected,
)
from events.shapes import Shape
from events.state import State
from events.storage import Volume
from services.cluster.membership import may_serve_elsewhere
from services.common.clock import Clock
from services.disruption.blockers import firm_blocker, soft_blocker
from services.disruption.budgets import PdbTracker
from services.scheduling.local_volumes import LocalVolumes
from services.scheduling.matching import Terms, matches, selects
from services.scheduling.pod_classes import PodClass
from services.scheduling.readiness import is_up
from services.scheduling.simulation import PodCounts, Simulation
from services.scheduling.snapshot import Snapshot

Residents = list[tuple[Pod, PodClass]]


def obstacle_to_drain(
    state: State,
    node_name: str,
    pods: Sequence[tuple[Pod, Shape]],
    now: datetime,
    *,
    replacing: bool,
    snapshot: Snapshot | None = None,
) -> Obstacle | None:
    """Why a node with these pods may not be drained, beside every other open removal.

    A caller that asks often should keep a `snapshot`, which is otherwise built each time.
    """
    snapshot = (snapshot or Snapshot()).refresh(state)
    residents = [(pod, snapshot.class_of(state, pod, shape)) for pod, shape in pods]
    guests = [pod_class for _, pod_class in residents]
    drains = DrainSimulation(state, snapshot, Clock(now), sparing=node_name, guests=guests)
    return drains.add(node_name, replacing=replacing, residents=residents)


def obstacle_of_machine(
    state: State, machine: Machine, volumes: Iterable[Volume] | None = None
) -> Obstacle | None:
    """What keeps one machine, with or without a node, whatever its pods are.

    `volumes` are those just read from the API, if not the log's.
    """
    if machine.protection:
        return Protected(machine.protection)
    if (node := state.node_of(machine) or state.lost_nodes.get(machine.name)) is None:
        return NodeNeverSeen(machine.name) if may_serve_elsewhere(state, machine) else None

    def is_reached_elsewhere(terms: Terms) -> bool:
        going = {node.name, *departing_nodes(state)}
        others = (other for other in state.nodes.values() if other.name not in going)
        return any(selects(terms, other) and is_up(other, state.settings) for other in others)

    local_volumes = LocalVolumes(state.volumes.values() if volumes is None else volumes)
    return local_volumes.keeping(state, node, is_reached_elsewhere)


def departing_nodes(state: State) -> list[str]:
    """The nodes that are being removed, by Tidemark or by anyone else."""
    going = [each for each in state.machines.values() if each.phase is MachinePhase.GOING]
    names = [removal.request.node for removal in state.removals()]
    names += [node.name for node in map(state.node_of, going) if node]
    return [name for name in dict.fromkeys(names) if name in state.nodes]


class DrainSimulation:
    """Starts from the drains that are under way. Each that is added then counts for the next."""

    def __init__(
        self,
        state: State,
        snapshot: Snapshot,
        clock: Clock,
        *,
        sparing: str = "",
        guests: Collection[PodClass] = (),
        preference: Mapping[str, int] | None = None,
        closed: Collection[str] = (),
    ) -> None:
        """`preference` says which nodes should take pods last: those with the lowest numbers."""
        self._state, self._snapshot, self._clock = state, snapshot.refresh(state), clock
        self._pdbs = PdbTracker(state.budgets.values())
        self._harmless: set[PodClass] = set()
        """Kinds with no rule and no budget, as most are, whose pods need no second look."""
        self.simulation = Simulation(state, snapshot, guests)
        if preference:
            self.simulation.grid.prefer_last(preference)
        for node in (sparing, *closed):
            self.simulation.close(node)
        departing = [node for node in departing_nodes(state) if node != sparing]
        self.simulation.make_way(departing)
        for node in departing:
            self._spend(self._budgeted(self._residents(node)))

    def add(
        self, node: str, *, replacing: bool, residents: Residents | None = None
    ) -> Obstacle | None:
        """Count the node as drained too, unless something stands in the way."""
        residents = self._residents(node) if residents is None else residents
        doubtful = [each for each in residents if each[1] not in self._harmless]
        self._harmless.update(
            pod_class for pod, pod_class in doubtful if self._is_harmless(pod, pod_class)
        )
        budgeted = self._budgeted(doubtful)
        obstacle = (
            self._obstacle_of_node(node)
            or self._blocker(doubtful, replacing)
            or self._spent_budget(budgeted, replacing)
            or self._rehouse(node, residents)
        )
        if obstacle is None:
            self._spend(budgeted)
        return obstacle

    def firm_obstacle(self, node: str) -> Obstacle | None:
        """What would keep the node even from a roll, however much room there were."""
        return self._obstacle_of_node(node) or self._blocker(self._residents(node), replacing=True)

    def receives_pods(self, node: str) -> bool:
        return bool(self.simulation.received.get(self._snapshot.table.row_of[node]))

    def _obstacle_of_node(self, name: str) -> Protected | LocalVolume | None:
        """As `obstacle_of_machine`, but quick, and after the drains that were added."""
        if name not in self._state.nodes:
            return None
        if protection := self._protections.get(name):
            return Protected(protection)
        table, grid = self._snapshot.table, self.simulation.grid

        def is_reached_elsewhere(terms: Terms) -> bool:
            staying = ~grid.tainted & (self._snapshot.fullness() > 0)
            staying[table.row_of[name]] = False
            return bool((table.matching(terms) & staying).any())

        node = self._state.nodes[name]
        return self._snapshot.local_volumes.keeping(self._state, node, is_reached_elsewhere)

    @cached_property
    def _protections(self) -> dict[str, str]:
        protected = (machine for machine in self._state.machines.values() if machine.protection)
        return {
            node.name: each.protection for each in protected if (node := self._state.node_of(each))
        }

    def _residents(self, node: str) -> Residents:
        state, class_of = self._state, self._snapshot.class_of
        return [(pod, class_of(state, pod)) for pod in state.pods_on[node].values()]

    def _is_harmless(self, pod: Pod, pod_class: PodClass) -> bool:
        # A system pod's rule goes by its age.
        if self._pdbs.may_single_out(pod_class.shape) or (
            pod_class.moves and pod_class.shape.namespace == "kube-system"
        ):
            return False
        return not (
            self._pdbs.covering(pod, pod_class.shape)
            or self._blocker([(pod, pod_class)], replacing=False)
        )

    def _blocker(self, residents: Residents, replacing: bool) -> PodBlocks | None:
        settings = self._state.settings
        for pod, pod_class in residents:
            budgets = len(self._pdbs.covering(pod, pod_class.shape))
            rule = firm_blocker(pod_class, budgets, settings)
            if rule is None and not replacing:
                rule = soft_blocker(pod, pod_class, budgets, settings, self._clock)
            if rule:
                return PodBlocks(pod.name, rule)
        return None

    def _budgeted(self, residents: Residents) -> dict[Budget, list[Pod]]:
        budgeted: dict[Budget, list[Pod]] = {}
        for pod, pod_class in residents if self._state.budgets else ():
            if pod_class.moves and pod.phase is PodPhase.BOUND:
                for budget in self._pdbs.covering(pod, pod_class.shape):
                    budgeted.setdefault(budget, []).append(pod)
        return budgeted

    def _spent_budget(self, budgeted: dict[Budget, list[Pod]], replacing: bool) -> Obstacle | None:
        for budget, pods in budgeted.items():
            # A roll can wait for a budget to recover, but not in a queue behind another drain.
            can_wait = replacing and self._pdbs.is_untouched(budget)
            is_stuck = len(pods) > budget.allowed and not self._can_take_turns(
                pods, budget, replacing
            )
            if is_stuck or not (can_wait or self._pdbs.permit(budget, len(pods))):
                return BudgetBlocks(pods[0].name, budget.name)
        return None

    def _can_take_turns(self, pods: list[Pod], budget: Budget, replacing: bool) -> bool:
        """A budget recovers only as the pods that were evicted are replaced."""
        shapes = [
            self._state.shapes[pod.shape].shape for pod in pods if pod.shape in self._state.shapes
        ]
        # No room is kept for an expendable pod, unless a new node takes this one's place.
        unreplaced = sum(
            not shape.controller or (not replacing and is_expendable(shape, self._state.settings))
            for shape in shapes
        )
        return unreplaced < max(1, budget.allowed) and not _cling_together(shapes)

    def _spend(self, budgeted: dict[Budget, list[Pod]]) -> None:
        for budget, pods in budgeted.items():
            self._pdbs.spend(budget, len(pods))

    def _rehouse(self, node: str, residents: Residents) -> NoRoom | None:
        pod_counts: PodCounts = {}
        for pod, pod_class in residents:
            if pod_class.moves and not is_expendable(pod_class.shape, self._state.settings):
                if pod_class.storage.unavailable:
                    return NoRoom(pod.name)
                pod_counts[pod_class] = pod_counts.get(pod_class, 0) + 1
        mark = self.simulation.mark()
        if node in self._snapshot.node_infos:
            self.simulation.drain(node)
        if homeless := self.simulation.settle_all(self.simulation.with_guests(node, pod_counts)):
            self.simulation.roll_back(mark)
            return NoRoom(
                next((pod.name for pod, pod_class in residents if pod_class in homeless), "")
            )
        return None


def _cling_together(shapes: list[Shape]) -> bool:
    """Evicted in turns, the first could only rejoin the rest on the node that is draining."""
    return any(
        matches(term.selector, other.labels)
        for index, shape in enumerate(shapes)
        for term in shape.affinity
        for other in (*shapes[:index], *shapes[index + 1 :])
    )
