"""Keeps a taint on the nodes that wait for their Jobs, and on no others.

Scale-up counts on such a node's room. So in any doubt the taint comes off: without a fresh view or
a database, no decision would end the wait for a pod that needs that room.
"""

from contextlib import suppress
from typing import NoReturn

import structlog

from events.cluster import AWAITS_JOBS
from events.entries import Entry
from events.intents import FLOOR, JobWaitStarted, RemovalRequested
from events.observations import FRESH_FOR, NodesChanged
from events.reasons import Unneeded
from services.actuator.removal.checks import GiveUp, RemovalChecks
from services.actuator.taints import add_taint, has_taint, remove_taint
from services.cluster.state import ClusterStateCache
from services.common.errors import Unavailable
from services.common.retries import Backoff
from services.common.tasks import Alarm
from services.kube.client import Conflict, Kube
from services.kube.nodes import WireTaint
from services.providers.protocol import Provider, Refused
from services.runtime.leading import LeaderSession

logger = structlog.get_logger()


class JobWaitTaints:
    """Makes the taints match the log's waits."""

    def __init__(
        self, session: LeaderSession, kube: Kube, provider: Provider, cache: ClusterStateCache
    ) -> None:
        self._session, self._kube, self._provider, self._cache = session, kube, provider, cache
        self._changed = Alarm()
        self._tainted: dict[str, bool] = {}
        """The nodes that may have the taint, and whether a write has shown that they do."""

    async def run(self) -> NoReturn:
        backoff = Backoff(self._session.rng, longest_s=10)
        self._tainted = {n.name: False for n in self._session.state.nodes.values() if n.awaits_jobs}
        with self._session.follower.listening(self._notice):
            while True:
                wanted = self._wanted()
                done = [
                    await self._open(node) for node in list(self._tainted) if node not in wanted
                ]
                lacking = [wait for node, wait in wanted.items() if not self._tainted.get(node)]
                if all([*done, *[await self._close(wait) for wait in lacking]]):
                    backoff.reset()
                    # Neither a deadline nor a view that goes stale comes with an event.
                    await self._changed.wait(FRESH_FOR.total_seconds() / 3 if wanted else None)
                else:
                    await backoff.wait()

    def _notice(self, entry: Entry | None) -> None:
        if entry and isinstance(entry.event, NodesChanged):
            for node in entry.event.seen:
                if node.awaits_jobs != self._tainted.get(node.name, False):
                    self._tainted[node.name] = False
        if self._tainted or self._waits():
            self._changed.ring()

    def _waits(self) -> list[JobWaitStarted]:
        intents = self._session.state.intents.values()
        return [wait for intent in intents for wait in intent.job_waits.values()]

    def _wanted(self) -> dict[str, JobWaitStarted]:
        state, now = self._session.state, self._session.now()
        waits = self._waits() if state.view.is_fresh(now) else []
        return {wait.node: wait for wait in waits if now < wait.until and wait.node in state.nodes}

    async def _open(self, name: str) -> bool:
        del self._tainted[name]
        try:
            await remove_taint(self._kube, name, AWAITS_JOBS)
        except Unavailable as error:
            logger.warning("cannot open a node to new pods again", node=name, error=str(error))
            self._tainted[name] = False
            return False
        return True

    async def _close(self, wait: JobWaitStarted) -> bool:
        """Whatever would veto the node's removal vetoes this taint too."""
        if (machine := self._session.state.machines.get(wait.machine)) is None:
            return True
        request = RemovalRequested(
            wait.group, wait.id, machine.name, machine.uid, wait.node, FLOOR, Unneeded(0)
        )
        checks = RemovalChecks(self._session, self._kube, self._provider, request, self._cache)
        try:
            with suppress(GiveUp, Conflict):
                node = await checks.node(marked=False)
                if not has_taint(node, AWAITS_JOBS):
                    await checks.all_permit()
                    self._tainted[wait.node] = False
                    await add_taint(self._kube, node, WireTaint(AWAITS_JOBS, wait.id, "NoSchedule"))
                self._tainted[wait.node] = True
                return True
        except (Unavailable, Refused) as error:
            logger.warning("cannot close a node to new pods", node=wait.node, error=str(error))
        return False
