"""After a deletion: did this machine go, and only this one?"""

import asyncio
from collections.abc import Iterable
from datetime import timedelta
from functools import partial

import structlog

from events.groups import Machine, MachinePhase
from events.ledger import Removal
from events.outcomes import RemovalFinished
from services.actuator.removal import marks
from services.actuator.removal.checks import RemovalChecks
from services.common.tasks import Alarm
from services.providers.protocol import lag_of

VERIFY_WITHIN = timedelta(minutes=15)
NODE_IS_TAKEN_OVER_AFTER = timedelta(minutes=1)
"""A cloud may make a new machine under the old name, whose kubelet then finds the old Node. Until
Kubernetes has missed the old kubelet's heartbeats, that Node can wrongly show as Ready."""

logger = structlog.get_logger()


class Verifier:
    """Waits for a deleted machine to go, and reports any other that went with it."""

    def __init__(self, checks: RemovalChecks, changed: Alarm) -> None:
        self._session, self._provider = checks.session, checks.provider
        self._request, self._changed = checks.request, changed
        # After a restart, the machines in the log are all that there is to compare with.
        self.expect(self._session.state.machines_in[self._request.group].values())

    def expect(self, machines: Iterable[Machine]) -> None:
        """Note the machines before the deletion. All that no removal names should stay."""
        self._staying = _alive(machines) - self._named()

    async def verify(self, removal: Removal) -> RemovalFinished:
        collateral = await self._collateral()
        deadline, is_there = removal.since + VERIFY_WITHIN, partial(self._is_still_there, removal)
        while is_there() and (left := deadline - self._session.now()) > timedelta(0):
            await self._changed.wait(min(left, NODE_IS_TAKEN_OVER_AFTER / 6).total_seconds())
        request = self._request
        return RemovalFinished(request.group, request.id, not is_there(), collateral)

    async def _collateral(self) -> tuple[str, ...]:
        staying = self._staying - self._named()
        await asyncio.sleep(lag_of(self._provider, self._request.group))
        reading = await self._provider.read(self._request.group)
        lost = sorted(staying - self._named() - _alive(reading.machines)) if reading else []
        if lost:
            logger.error("other machines went too", removal=self._request.id, machines=lost)
        return tuple(lost)

    def _named(self) -> set[str]:
        return {each.request.machine for each in self._session.state.removals()}

    def _is_still_there(self, removal: Removal) -> bool:
        state, request = self._session.state, self._request
        machine, node = state.machines.get(request.machine), state.nodes.get(request.node)
        if machine and machine.uid == request.machine_uid:
            return True
        if node is None:
            return False
        if marks.removal_in(node.taints) != request.id:
            # It is another machine's node, or the watch lags and has yet to show the taint.
            seen_until = state.view.confirmed.get("nodes")
            return seen_until is None or seen_until < removal.since
        listed_at = state.machine_seen_at.get(request.machine)
        return listed_at is None or self._session.now() < listed_at + NODE_IS_TAKEN_OVER_AFTER


def _alive(machines: Iterable[Machine]) -> set[str]:
    return {each.name for each in machines if each.phase is not MachinePhase.GOING}
