"""What every removal that the decider asks for has to pass."""

from collections.abc import Iterable

from events.groups import Machine
from events.intents import RemovalRequested
from events.reasons import RemovalReason
from events.state import State
from services.cluster.groups import GroupState
from services.cluster.state import ClusterState
from services.cluster.timers import running_delays
from services.disruption.objections import (
    Moment,
    group_objection,
)
from services.disruption.parallelism import Parallelism
from services.disruption.rules import EVERY


class RemovalRequests:
    def __init__(self, state: State) -> None:
        self._state = state
        self.parallelism = Parallelism(state)
        self.made: list[RemovalRequested] = []

    def make(self, machine: Machine, node: str, payer: str, reason: RemovalReason) -> None:
        name = f"{self._state.token}-{len(self.made)}"
        pods = tuple(self._state.pods_on[node]) if node else ()
        self.parallelism.take(node)
        self.made.append(
            RemovalRequested(
                machine.group, name, machine.name, machine.uid, node, payer, reason, pods
            )
        )


def that_may_shrink(
    cluster: ClusterState, group_states: Iterable[GroupState], *, after_add: bool = True
) -> list[GroupState]:
    def is_delayed(by: Iterable[GroupState]) -> bool:
        groups = (group.name for group in by)
        return any(running_delays(cluster.state, groups, cluster.clock, after_add=after_add))

    free = [
        group
        for group in group_states
        if not group_objection(cluster, group.spec, EVERY, Moment.START)
    ]
    if cluster.state.settings.scale_down_delay_type_local:
        return [group for group in free if not is_delayed([group])]
    return [] if not free or is_delayed(cluster.groups) else free
