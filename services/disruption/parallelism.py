"""One budget of removals at a time, shared by scale-down and rolls."""

from events.groups import Machine
from events.intents import RemovalRequested
from events.ledger import Stage
from events.pod_roles import must_move
from events.reasons import RemovalReason
from events.state import State


class Parallelism:
    """How many more removals and drains may start. Decider and roller share these limits."""

    def __init__(self, state: State) -> None:
        self._state = state
        # A shadow's removals never end, so they must not count.
        removals = [] if state.settings.shadow else state.removals()
        draining = [each.request.node for each in removals if each.stage < Stage.DRAINED]
        self._removals = state.settings.max_scale_down_parallelism - len(removals)
        self._drains = state.settings.max_drain_parallelism - sum(map(self._needs_drain, draining))

    def allows(self, node: str) -> bool:
        """`node` is empty for a machine that has none."""
        return self._removals > 0 and (self._drains > 0 or not self._needs_drain(node))

    def request(
        self, name: str, machine: Machine, node: str, payer: str, reason: RemovalReason
    ) -> RemovalRequested:
        """Count one more removal, and return the event that requests it."""
        self._removals -= 1
        self._drains -= self._needs_drain(node)
        pods = tuple(self._state.pods_on[node]) if node else ()
        return RemovalRequested(
            machine.group, name, machine.name, machine.uid, node, payer, reason, pods
        )

    def _needs_drain(self, node: str) -> bool:
        pods = self._state.pods_on[node].values() if node else ()
        return any(must_move(self._state.shape_of(pod)) for pod in pods)
