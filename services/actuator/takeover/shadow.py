"""Shadow mode: Tidemark decides beside another autoscaler, and writes nothing.

Raised floors and requested removals stay in the intents, and are never carried out. When the real
count changes, or a request is out of date, the group is adopted anew at its real count, and the
decider requests again whatever it still wants. No write is logged, so none can be contested.
"""

from datetime import timedelta
from typing import NoReturn

from events.entries import Event
from events.groups import MachinePhase
from events.intents import GroupAdopted, GroupReleased, RemovalRequested
from events.ledger import Intent
from events.pod_roles import must_move
from events.state import State
from services.cluster.ownership import node_of
from services.common.clock import Clock
from services.common.retries import Backoff
from services.common.tasks import Alarm
from services.runtime.leading import LeaderSession
from store.errors import Conflict

SHORTEST_REQUEST = timedelta(seconds=10)
"""Growth can be for pods that are not pending yet, and must not be requested anew without end."""
LONGEST_REQUEST = timedelta(minutes=30)


class Shadow:
    """Stands in for the actuator. It has no client, so it cannot write to the world."""

    def __init__(self, session: LeaderSession) -> None:
        self._session = session

    async def run(self) -> NoReturn:
        session, changed, backoff = self._session, Alarm(), Backoff(self._session.rng, longest_s=2)
        with session.follower.listening(lambda _: changed.ring()):
            while True:
                try:
                    if events := follow(session.state, Clock(session.now())):
                        await session.append(*events)
                    backoff.reset()
                except Conflict:
                    await backoff.wait()
                await changed.wait()


def follow(state: State, clock: Clock) -> list[Event]:
    intents = {name: each for name, each in state.intents.items() if name in state.groups}
    moved = {name for name, each in intents.items() if each.count != state.groups[name].count}
    has_grown = any(state.groups[name].count > intents[name].count for name in moved)
    events: list[Event] = []
    for name, intent in intents.items():
        # The other autoscaler may have met the same demand from another group.
        lapsed = intent.floor > intent.count and (has_grown or _has_lapsed(state, name, clock))
        if name in moved or lapsed or _is_any_overtaken(state, intent):
            events += [GroupReleased(name), GroupAdopted(name, state.groups[name].count)]
    return events


def _has_lapsed(state: State, group: str, clock: Clock) -> bool:
    """Growth for pods lapses once none of them is pending. Any other lapses after a time."""
    record = state.verdicts.of(group)
    if record.promise and record.promise.at == record.raised_at:
        is_awaited = any(pod.shape in record.promise.pods for pod in state.pods_on[""].values())
        return not (is_awaited or clock.within(SHORTEST_REQUEST, record.raised_at))
    return not clock.within(LONGEST_REQUEST, record.raised_at)


def _is_any_overtaken(state: State, intent: Intent) -> bool:
    return any(_is_overtaken(state, removal.request) for removal in intent.removals.values())


def _is_overtaken(state: State, request: RemovalRequested) -> bool:
    machine = state.machines.get(request.machine)
    if machine is None or machine.phase is MachinePhase.GOING:
        return True
    if not request.node:
        return node_of(state, machine) is not None
    pods = state.pods_on[request.node].values()
    return any(pod.name not in request.pods and must_move(state.shape_of(pod)) for pod in pods)
