"""Keeps a foreign roller, which lowers a group's count, from taking a busy machine."""

from events.cluster import Node
from events.groups import Group, MachinePhase
from events.state import State
from services.actuator.sizing.accounting import keep_arrivals
from services.cluster.ownership import needs_drain, node_of
from services.cluster.rollers import marked_by_handler
from services.cluster.state import ClusterState, ClusterStateCache
from services.common.clock import Clock
from services.providers.protocol import Aim, Provider
from services.runtime.leading import LeaderSession


class Steering:
    """Tells the provider which of one group's machines are busy, so that it can protect them."""

    def __init__(self, session: LeaderSession, provider: Provider, group: str) -> None:
        self._session, self._provider, self._group = session, provider, group
        self._cache = ClusterStateCache()
        self._done: tuple[Group, Aim] | None = None
        """The last group and aim that left the provider nothing to do."""

    async def steer(self) -> bool:
        """Whether the provider had something to do, and so should be asked again."""
        state = self._session.state
        group, intent = state.groups.get(self._group), state.intents.get(self._group)
        if group is None or intent is None:
            return False
        rolled = bool(intent.holds and marked_by_handler(state, self._group))
        if not (rolled or is_steered(group)):
            return False
        if intent.unsettled or state.orders.is_hands_off(group):
            return False
        if group.protected and group.count == intent.count:
            # A count below the protected machines would take one as soon as its protection ends.
            await keep_arrivals(self._session, self._group, _protected(state, group))
        cluster = ClusterState(state, Clock(self._session.now()), self._cache)
        aim = Aim(intent.count, _busy_machines(cluster, self._group), rolled)
        if (group, aim) != self._done and await self._provider.steer(group, aim):
            return True
        self._done = (group, aim)
        return False


def is_steered(group: Group) -> bool:
    return group.foreign_roller is not None or group.protected is not None


def _protected(state: State, group: Group) -> int:
    """How many machines a lower count cannot take, as Tidemark or an operator protects them."""
    machines = state.machines_in[group.name].values()
    kept = {m.name for m in machines if m.protection and m.phase is not MachinePhase.GOING}
    return len(kept.union(group.protected or ()))


def _busy_machines(cluster: ClusterState, group: str) -> frozenset[str]:
    """The machines that have a pod which must move, or a local volume with data."""
    state = cluster.state

    def is_busy(node: Node) -> bool:
        has_pods = needs_drain(state, node.name)
        return has_pods or cluster.local_volume_of(node, going=()) is not None

    return frozenset(
        machine.name
        for machine in state.machines_in[group].values()
        if machine.phase is MachinePhase.RUNNING
        and not machine.protection
        and (node := node_of(state, machine))
        and is_busy(node)
    )
