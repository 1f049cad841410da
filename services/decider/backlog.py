"""Which pending pods one decision has steps for. The others are left to later decisions.

Pods that are new to the decider have a budget of their own, so that no number of pods that wait for
their nodes, or that can get none, delays a new one.
"""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from functools import cached_property

from events.cluster import Pod
from events.gangs import GangRef
from services.cluster.groups import GroupState
from services.cluster.state import ClusterState
from services.decider.steps import UNBOUNDED, StepBudget, await_turn, in_turn
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import Simulation

PodsByClass = dict[PodClass, list[Pod]]

ALWAYS_TAKEN = 10
"""So many of the newest pod classes go first, whatever their priority."""
STEPS_A_CLASS = 40
STEPS_AN_EXPRESSION = 30
STEPS_FOR_FILTERS = 200
"""To set up a class's inter-pod filters, in each of the decision's simulations."""
STEPS_FOR_DEVICES = 30
"""To allocate one pod's claims on the node that was found for it."""
SEARCHES_A_POD = 3
"""A pod with inter-pod filters is tried on the old nodes, on the new ones, and on its own."""
STEPS_A_GANG = 1500
"""Each gang is a packing problem of its own."""
LARGEST_WHOLE_GANG = 2000
"""A gang with more pending pods than this may be split over decisions, and so bought in parts."""


class Backlog:
    """Splits the pending pods into those that are `taken` and those that are `deferred`."""

    def __init__(
        self,
        cluster: ClusterState,
        pods: PodsByClass,
        budget: StepBudget,
        gangs: Container[GangRef | None],
    ) -> None:
        self._cluster, self._pods, self._gangs = cluster, pods, gangs
        self._estimator = _StepEstimator(cluster, pods, gangs)
        self.taken = pods
        self.deferred: list[Pod] = []
        self.reserved = Counter[str]()
        """By group, how many of the nodes on their way are kept for deferred pods."""
        self.on_reserved: dict[str, Counter[str]] = {}
        """By group and by shape, the pods that those nodes are kept for."""
        self._waiting: set[str] = set()
        if budget is not UNBOUNDED and not self._estimator.is_within(min(budget)):
            self._split(budget)

    def _split(self, budget: StepBudget) -> None:
        self._keep_nodes_for_waiting(budget.waiting_pods)
        judged = self._cluster.state.verdicts.unplaceable
        new, unplaceable = PodsByClass(), PodsByClass()
        for pod_class, pods in self._pods.items():
            for pod in pods:
                if pod.name not in self._waiting:
                    tier = unplaceable if pod.subject in judged else new
                    tier.setdefault(pod_class, []).append(pod)
        left = self._left_over(_most_urgent_first(new), budget.new_pods)
        others = in_turn([*left, *unplaceable.items()], self._cluster.clock)
        # New pods that are left over take their turn too, since those before them may stay new.
        if skipped := self._left_over(others, budget.unplaceable_pods):
            await_turn(self._cluster.clock)
            self.deferred += [pod for _, pods in self._less_begun_gangs(skipped) for pod in pods]
        if names := {pod.name for pod in self.deferred}:
            kept = ((c, [p for p in pods if p.name not in names]) for c, pods in self._pods.items())
            self.taken = {pod_class: pods for pod_class, pods in kept if pods}

    def _less_begun_gangs(
        self, skipped: list[tuple[PodClass, list[Pod]]]
    ) -> list[tuple[PodClass, list[Pod]]]:
        """A gang is taken whole, even if the steps run out in the middle of it."""
        if not self._gangs:
            return skipped
        sizes, left = Counter[GangRef | None](), Counter[GangRef | None]()
        for counts, classes in ((sizes, self._pods.items()), (left, skipped)):
            for pod_class, pods in classes:
                if pod_class.shape.gang in self._gangs:
                    counts[pod_class.shape.gang] += len(pods)
        begun = {gang for gang, count in left.items() if count < sizes[gang] <= LARGEST_WHOLE_GANG}
        return [each for each in skipped if each[0].shape.gang not in begun]

    def _keep_nodes_for_waiting(self, steps: int) -> None:
        """A purchase is taken or deferred whole, so that the room left for others is known."""
        for group in self._cluster.groups:
            for pods, nodes in self._purchases_of(group):
                if (cost := self._estimator.cost_of_all(pods, steps)) <= steps:
                    steps -= cost
                    continue
                deferred = [pod for each in pods.values() for pod in each]
                self.deferred += deferred
                self.reserved[group.name] += nodes
                self.on_reserved.setdefault(group.name, Counter()).update(p.shape for p in deferred)

    def _purchases_of(self, group: GroupState) -> Iterator[tuple[PodsByClass, int]]:
        """The pods that wait for the group's next nodes, and their share of them. Latest first."""
        state, clock = self._cluster.state, self._cluster.clock
        upcoming = group.upcoming
        if not (promise := group.standing_promise(clock) if upcoming else None):
            return
        for purchase in reversed(state.purchases.by_group.get(group.name, ())):
            # Machines arrive in about the order in which they were added.
            upcoming -= (machines := min(upcoming, purchase.machines))
            most, found, count = -(-purchase.size * machines // purchase.machines), PodsByClass(), 0
            for shape, wanted in purchase.pods.items():
                for pod_class, pod in (
                    self._by_shape.get(shape, ()) if shape in promise.pods else ()
                ):
                    if not wanted or count == most:
                        break
                    if pod.created <= promise.newest and pod.name not in self._waiting:
                        self._waiting.add(pod.name)
                        found.setdefault(pod_class, []).append(pod)
                        wanted, count = wanted - 1, count + 1
            if found:
                yield found, min(machines, -(-count * purchase.machines // purchase.size))

    @cached_property
    def _by_shape(self) -> dict[str, list[tuple[PodClass, Pod]]]:
        return by_shape(self._pods)

    def _left_over(
        self, queue: list[tuple[PodClass, list[Pod]]], steps: int
    ) -> list[tuple[PodClass, list[Pod]]]:
        """The end of the queue that the steps do not reach. One pod is always taken."""
        for place, (pod_class, pods) in enumerate(queue):
            once, each = self._estimator.cost_of(pod_class)
            if once + each * len(pods) > steps:
                count = (steps - once) // each if each else 0
                count = max(count, 0 if place else 1 if each else len(pods))
                return [*([(pod_class, pods[count:])] if pods[count:] else ()), *queue[place + 1 :]]
            steps -= once + each * len(pods)
        return []


class _StepEstimator:
    """What it would cost to find room for pending pods, worked out before any is placed."""

    def __init__(
        self, cluster: ClusterState, pods: PodsByClass, gangs: Container[GangRef | None]
    ) -> None:
        self._cluster, self._pods, self._gangs = cluster, pods, gangs
        self._placements: set[object] = set()
        self._selectors: set[object] = set()
        self._costs: dict[PodClass, tuple[int, int]] = {}

    def is_within(self, steps: int) -> bool:
        return (
            sum(map(len, self._pods.values())) <= 1 or self.cost_of_all(self._pods, steps) <= steps
        )

    def cost_of_all(self, pods: PodsByClass, most: int) -> int:
        """Stops counting once the cost is above `most`."""
        total = 0
        for pod_class, members in pods.items():
            once, each = self.cost_of(pod_class)
            if (total := total + once + each * len(members)) > most:
                break
        return total

    def cost_of(self, pod_class: PodClass) -> tuple[int, int]:
        """The steps for the class, and for each of its pods. Plain pods are placed in bulk."""
        if (cost := self._costs.get(pod_class)) is None:
            simulation, groups = self._simulation, len(self._cluster.state.groups)
            before, once, each = simulation.steps, STEPS_A_CLASS + groups // 8, 0
            if pod_class.shape.gang in self._gangs:
                once += STEPS_A_GANG
            if pod_class.placement not in self._placements:
                self._placements.add(pod_class.placement)
                once += STEPS_A_CLASS + groups + STEPS_AN_EXPRESSION * pod_class.placement.size
            if simulation.inter_pod.apply_to(pod_class):
                once += STEPS_FOR_FILTERS
                each = SEARCHES_A_POD * simulation.steps_a_search(pod_class, self._rows) + groups
            elif pod_class.claims:
                each = simulation.steps_a_search(pod_class, self._rows) + STEPS_FOR_DEVICES
            else:
                once += simulation.steps_a_search(pod_class, len(self._cluster.state.nodes))
            if claims := pod_class.claims:
                simulation.charge_for_devices(pod_class)
                for selector in () if claims.problem else claims.ask.selectors - self._selectors:
                    self._selectors.add(selector)
                    once += selector.steps * self._unbuilt_devices
            cost = self._costs[pod_class] = once + simulation.steps - before, each
        return cost

    @cached_property
    def _simulation(self) -> Simulation:
        return Simulation(self._cluster.state, self._cluster.snapshot, self._pods)

    @cached_property
    def _unbuilt_devices(self) -> int:
        """Selectors are also tried on the devices of groups that have no node."""
        empty = (group for group in self._cluster.groups if not group.ready)
        return sum(len(pool.devices) for group in empty for pool in group.template.devices)

    @cached_property
    def _rows(self) -> int:
        """As many nodes as there could come to be."""
        return len(self._cluster.state.nodes) + sum(map(len, self._pods.values()))


def _most_urgent_first(pods: PodsByClass) -> list[tuple[PodClass, list[Pod]]]:
    """A few of the newest, then by priority, and pods without rules before those with some."""
    newest = sorted(pods.items(), key=lambda each: each[1][-1].created, reverse=True)
    rest = sorted(newest[ALWAYS_TAKEN:], key=lambda e: (-e[0].shape.priority, bool(e[0].selected)))
    return sorted(newest[:ALWAYS_TAKEN], key=lambda each: bool(each[0].selected)) + rest


def by_shape(pods: PodsByClass) -> dict[str, list[tuple[PodClass, Pod]]]:
    found: dict[str, list[tuple[PodClass, Pod]]] = {}
    for pod_class, members in pods.items():
        for pod in members:
            found.setdefault(pod.shape, []).append((pod_class, pod))
    return found


def subjects(pods: Iterable[Pod]) -> list[str]:
    return list(dict.fromkeys(pod.subject for pod in pods))
