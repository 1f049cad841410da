"""Writes each ProvisioningRequest's conditions, as the log says they should be."""

import asyncio
from datetime import datetime
from typing import NoReturn

import structlog

from events.entries import Entry
from events.observations import ApisChanged
from events.provisioning_requests import REQUESTS_API, RequestEvent
from events.workloads import TIDEMARK
from services.actuator.requests.conditions import Condition, conditions_of
from services.common.clock import Clock
from services.common.errors import Unavailable
from services.common.tasks import Alarm
from services.kube.client import Conflict, Kube, NotFound
from services.kube.optional import PROVISIONING_REQUESTS
from services.kube.provisioning_requests import WireCondition, WireProvisioningRequest
from services.runtime.leading import LeaderSession

PAUSE_S = 0.02
"""The pause between two writes."""
RETRY_S = 5
MOST_AT_ONCE = 20

Answer = tuple[str, tuple[Condition, ...]]
"""A request's uid, and its conditions."""

logger = structlog.get_logger()


class RequestReporter:
    """Keeps the requests' conditions in step with the log. A new leader checks them all."""

    def __init__(self, session: LeaderSession, kube: Kube) -> None:
        self._session, self._kube = session, kube
        self._changed = Alarm()
        self._written: dict[str, Answer] = {}
        self._retry_at: dict[str, float] = {}
        """A request whose status cannot be written must not keep the others waiting."""

    async def run(self) -> NoReturn:
        with self._session.follower.listening(self._notice):
            while True:
                clock = Clock(self._session.now())
                if due := self._due(clock):
                    for name in due[:MOST_AT_ONCE]:
                        await self._try(name)
                    continue
                waits: list[float] = [RETRY_S] if self._retry_at else []
                waits += [(clock.wake_at - clock.now).total_seconds()] if clock.wake_at else []
                await self._changed.wait(min(waits, default=None))

    def _notice(self, entry: Entry | None) -> None:
        if entry is None or isinstance(entry.event, RequestEvent | ApisChanged):
            self._changed.ring()

    def _due(self, clock: Clock) -> list[str]:
        """The latest news first, since a job may be waiting for it."""
        lives, now = self._session.state.request_lives.of, asyncio.get_running_loop().time()
        self._written = {name: each for name, each in self._written.items() if name in lives}
        self._retry_at = {name: at for name, at in self._retry_at.items() if now < at}
        due = (
            name
            for name in lives
            if name not in self._retry_at
            if (answer := self._answer(name, clock)) and answer != self._written.get(name)
        )
        return sorted(due, key=lambda name: lives[name].changed_at, reverse=True)

    def _answer(self, name: str, clock: Clock) -> Answer | None:
        state = self._session.state
        request, life = state.provisioning_requests.get(name), state.request_lives.of.get(name)
        if request is None or life is None or request.uid != life.uid:
            return None
        return life.uid, tuple(conditions_of(state, request, life, clock))

    async def _try(self, name: str) -> None:
        try:
            await self._write(name)
        except Conflict:
            pass  # It is still due, and is read again.
        except Unavailable as error:
            if not isinstance(error, NotFound):
                logger.warning("cannot answer a request", request=name, error=str(error))
            self._retry_at[name] = asyncio.get_running_loop().time() + RETRY_S
        await asyncio.sleep(PAUSE_S)

    async def _write(self, name: str) -> None:
        api = self._session.state.apis.get(REQUESTS_API)
        version = (api and api.version) or PROVISIONING_REQUESTS.versions[0]
        path = PROVISIONING_REQUESTS.at(version).path(name)
        wire, now = await self._kube.get(path, WireProvisioningRequest), self._session.now()
        if (answer := self._answer(name, Clock(now))) is None:
            return
        uid, wanted = answer
        conditions = merged(wire, wanted, now)
        if wire.metadata.uid == uid and conditions != (wire.status.conditions or ()):
            change, seen = {"status": {"conditions": conditions}}, wire.metadata.resource_version
            await self._kube.patch(f"{path}/status", change, version=seen, manager=TIDEMARK)
        self._written[name] = answer


def merged(
    wire: WireProvisioningRequest, wanted: tuple[Condition, ...], now: datetime
) -> tuple[WireCondition, ...]:
    """A true condition is final, whoever wrote it: Kueue may have acted on it already."""
    conditions = {each.type: each for each in wire.status.conditions or ()}
    if any(map(wire.true_since, ("Failed", "BookingExpired", "CapacityRevoked"))):
        return tuple(conditions.values())
    for each in wanted:
        old = conditions.get(each.type)
        # Kueue would evict the running job on a late Failed, as from a restored log.
        if not wire.true_since("Provisioned" if each.type == "Failed" else each.type):
            is_same = old is not None and old.status == each.status
            since = old.last_transition_time if old and is_same else now.replace(microsecond=0)
            conditions[each.type] = WireCondition(*each, since, wire.metadata.generation)
    return tuple(conditions.values())
