"""What the rolls of all groups share within one decision."""

import sys
from functools import cached_property

from events.intents import RemovalRequested
from events.reasons import RemovalReason
from services.cluster.baseline import baseline
from services.cluster.ownership import owned_nodes
from services.cluster.state import ClusterState
from services.disruption.drains import DrainSimulation
from services.disruption.objections import Moment, machine_objection
from services.disruption.pacing import Parallelism
from services.disruption.rules import Method
from services.roller_coordinator.progress import RollMember


class RollContext:
    """The drains, the parallelism and the cluster's limit that all rolls of a decision share."""

    def __init__(self, cluster: ClusterState) -> None:
        self.cluster, self.state, self.clock = cluster, cluster.state, cluster.clock
        self._ids = 0

    @cached_property
    def drains(self) -> DrainSimulation:
        return DrainSimulation(self.cluster, baseline(self.cluster))

    @cached_property
    def parallelism(self) -> Parallelism:
        return Parallelism(self.state)

    @cached_property
    def nodes_left(self) -> int:
        """How many more machines the cluster's limit allows."""
        state = self.state
        unowned = state.nodes.keys() - owned_nodes(state)
        total = sum(each.desired for each in state.intents.values()) + len(unowned)
        return (state.settings.max_nodes_total or sys.maxsize) - total

    def new_id(self, prefix: str) -> str:
        """Made from the log's last token, so that a replay gives the same id."""
        self._ids += 1
        return f"{prefix}-{self.state.token}-{self._ids}"

    def may_remove(self, member: RollMember) -> bool:
        """Whether the machine's removal may be requested now, provided that its pods can move."""
        is_kept = machine_objection(self.cluster, member.machine, Method.ROLL, Moment.START)
        return not is_kept and self.parallelism.allows(member.node_name)

    def removal(self, member: RollMember, payer: str, reason: RemovalReason) -> RemovalRequested:
        name = self.new_id("old")
        return self.parallelism.request(name, member.machine, member.node_name, payer, reason)
