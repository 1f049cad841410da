"""What all the rolls of one decision draw on together."""

import sys
from dataclasses import dataclass
from functools import cached_property

from events.groups import Machine
from events.intents import RemovalRequested
from events.reasons import RemovalReason
from events.rolls import Delay, Delayed, Hindrance
from events.state import State
from services.cluster.ownership import may_have_a_node
from services.common.clock import Clock
from services.disruption.drains import DrainSimulation, obstacle_of_machine
from services.disruption.parallelism import Parallelism
from services.roller_coordinator.progress import RollMember
from services.scheduling.snapshot import Snapshot


@dataclass
class RollContext:
    state: State
    clock: Clock
    snapshot: Snapshot
    _ids: int = 0

    @cached_property
    def drains(self) -> DrainSimulation:
        return DrainSimulation(self.state, self.snapshot, self.clock)

    @cached_property
    def parallelism(self) -> Parallelism:
        return Parallelism(self.state)

    @cached_property
    def headroom(self) -> int:
        """How many more machines the cluster's limit allows."""
        state = self.state
        unowned = state.nodes.keys() - state.owned_nodes()
        total = sum(each.desired for each in state.intents.values()) + len(unowned)
        return (state.settings.max_nodes_total or sys.maxsize) - total

    def new_id(self, prefix: str) -> str:
        """From the log's last token, so that replay gives the same one."""
        self._ids += 1
        return f"{prefix}-{self.state.token}-{self._ids}"

    def hindrance_without_node(self, machine: Machine) -> Hindrance | None:
        if may_have_a_node(self.state, machine, self.clock):
            return Delayed(Delay.UNMATCHED, machine.name)
        return obstacle_of_machine(self.state, machine)

    def may_remove(self, member: RollMember) -> bool:
        record = self.state.verdicts.machines.get(member.machine.name)
        wait = self.state.settings.unremovable_node_recheck_timeout
        # A drain that was only postponed says nothing of the node.
        is_backed_off = (
            record and not record.postponed and self.clock.within(wait, record.aborted_at)
        )
        return not is_backed_off and self.parallelism.allows(
            member.node.name if member.node else ""
        )

    def removal(self, member: RollMember, payer: str, reason: RemovalReason) -> RemovalRequested:
        machine, node = member.machine, member.node.name if member.node else ""
        self.parallelism.take(node)
        pods = tuple(self.state.pods_on[node]) if node else ()
        return RemovalRequested(
            machine.group, self.new_id("old"), machine.name, machine.uid, node, payer, reason, pods
        )
