"""The pace of removals: how many run at once."""

from events.groups import Machine
from events.intents import RemovalRequested
from events.ledger import Stage
from events.pod_roles import must_move
from events.reasons import RemovalReason
from events.state import State
from services.cluster.ownership import node_of
from services.common.caching import cached_property

Workload = tuple[str, ...]
"""A namespace and one label. Pods that share any of these may be replicas of each other."""


class Parallelism:
    """Which removals may start beside those under way. Decider and roller share these limits."""

    def __init__(self, state: State) -> None:
        self._state, self._settings = state, state.settings
        self._open: list[str] = []
        """The node, or else the machine, of each removal that has yet to reach its deletion."""
        self._drains_of: dict[Workload, list[str]] = {}
        self._drains_in: dict[str, list[str]] = {}
        """By group."""
        # A shadow's removals never end, so they must not count.
        for each in [] if state.settings.shadow else state.removals():
            request = each.request
            if each.stage < Stage.DELETING:
                self._count(request.group, request.machine, request.node, each.stage)

    def allows(self, node: str) -> bool:
        """`node` is empty for a machine that has none."""
        return not self.ahead_of(node)

    def ahead_of(self, node: str) -> list[str]:
        """The removals that the node's own must wait for."""
        slots, most = (
            self._settings.max_scale_down_parallelism,
            self._settings.max_drain_parallelism,
        )
        if len(self._open) >= slots:
            return self._open
        workloads = self._workloads_on(node) if self._drains_of else {}
        for workload in workloads:
            if len(drains := self._drains_of.get(workload, [])) >= most:
                return drains
        # Drains can wait for minutes, so one group's leave half of the slots to everything else.
        for group, drains in self._drains_in.items() if workloads else ():
            if len(drains) >= max(most, slots // 2) and self._group_of.get(node) == group:
                return drains
        return []

    @cached_property
    def _group_of(self) -> dict[str, str]:
        nodes = ((node_of(self._state, each), each.group) for each in self._state.machines.values())
        return {node.name: group for node, group in nodes if node}

    def _workloads_on(self, node: str) -> dict[Workload, None]:
        pods = self._state.pods_on[node].values() if node else ()
        shapes = [shape for shape in map(self._state.shape_of, pods) if must_move(shape)]
        if shapes and not self._settings.drain_parallelism_per_workload:
            return {(): None}
        return {
            (shape.namespace, *label): None
            for shape in shapes
            for label in shape.labels.items() or [()]
        }

    def _count(self, group: str, machine: str, node: str, stage: Stage) -> None:
        self._open.append(node or machine)
        workloads = self._workloads_on(node) if stage < Stage.DRAINED else {}
        for workload in workloads:
            self._drains_of.setdefault(workload, []).append(node)
        if workloads:
            self._drains_in.setdefault(group, []).append(node)

    def request(
        self, name: str, machine: Machine, node: str, payer: str, reason: RemovalReason
    ) -> RemovalRequested:
        """Count one more removal, and return the event that requests it."""
        self._count(machine.group, machine.name, node, Stage.REQUESTED)
        pods = tuple(self._state.pods_on[node]) if node else ()
        return RemovalRequested(
            machine.group, name, machine.name, machine.uid, node, payer, reason, pods
        )
