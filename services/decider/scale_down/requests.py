"""What every removal that the decider asks for has to pass."""

from collections.abc import Iterable
from datetime import timedelta

from events.groups import Machine
from events.intents import RemovalRequested
from events.reasons import RemovalReason
from events.state import State
from services.cluster.groups import GroupState
from services.cluster.rollers import is_contested
from services.cluster.state import ClusterState
from services.cluster.timers import running_delays
from services.disruption.parallelism import Parallelism

POSTPONEMENT = timedelta(seconds=2)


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


def is_free_to_shrink(cluster: ClusterState, group: GroupState) -> bool:
    return not (
        group.intent.holds
        or group.spec.vetoes
        or cluster.state.orders.pause_on(group.spec)
        or is_contested(group.intent, cluster.clock)
    )


def that_may_shrink(
    cluster: ClusterState, group_states: Iterable[GroupState], *, after_add: bool = True
) -> list[GroupState]:
    def is_delayed(by: Iterable[GroupState]) -> bool:
        groups = (group.name for group in by)
        return any(running_delays(cluster.state, groups, cluster.clock, after_add=after_add))

    free = [group for group in group_states if is_free_to_shrink(cluster, group)]
    if cluster.state.settings.scale_down_delay_type_local:
        return [group for group in free if not is_delayed([group])]
    return [] if not free or is_delayed(cluster.groups) else free


def is_backed_off(cluster: ClusterState, machine: Machine, postponed_too: bool = True) -> bool:
    """Whether a removal of this machine was given up a short while ago."""
    record = cluster.state.verdicts.machines.get(machine.name)
    if record is None or record.uid != machine.uid:
        return False
    if record.postponed:
        return postponed_too and cluster.clock.within(POSTPONEMENT, record.aborted_at)
    wait = cluster.state.settings.unremovable_node_recheck_timeout
    return cluster.clock.within(wait, record.aborted_at)


def in_drain_backoff(cluster: ClusterState, group: GroupState) -> bool:
    until = cluster.state.drain_history.backoff_ends_at(group.name)
    return until is not None and not cluster.clock.reached(until)
