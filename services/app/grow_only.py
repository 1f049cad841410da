"""The Tidemark that stands in while SQL is down: it only grows and wakes, on a throwaway log."""

import asyncio
import math
import random
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn

import structlog
from msgspec.structs import replace

from events.orders import OutageBegan, OutageEnded
from events.settings import Settings
from services import decider, roller_coordinator
from services.actuator.outage.grow_only import GrowOnly, keep_growing
from services.actuator.outage.memory import OutageMemory
from services.actuator.outage.memory_store import MemoryStore
from services.actuator.takeover.lookout import Lookout, Whereabouts
from services.common.errors import SetupError, Unavailable
from services.common.roles import Role
from services.common.tasks import race
from services.kube.client import Kube
from services.providers.protocol import Provider
from services.runtime.deciding import keep_deciding
from services.runtime.follower import Follower, mark_of
from services.runtime.leading import LeaderElector, LeaderSession, Service
from services.runtime.outage import until_back, until_lost
from services.runtime.pace import Pace
from services.runtime.upkeep import keep_checkpoints
from services.watcher.service import Watcher
from store.bus import LocalBus
from store.log import Log, Signature
from store.scratch import scratch_database

RETENTION = timedelta(minutes=20)
"""It bounds the throwaway log in a long outage."""

logger = structlog.get_logger()


@dataclass(frozen=True)
class GrowOnlyMode:
    follower: Follower
    """Of the real log."""
    memory_store: MemoryStore
    kube: Kube
    open_provider: Callable[[], AbstractAsyncContextManager[Provider]]
    """One of its own: this process' watcher takes up the other as soon as SQL answers."""
    own: Whereabouts
    settings: Settings
    """For when none were ever logged."""
    pace: Pace
    rng: random.Random

    async def stand_in_for(self, actuator: Callable[[], Coroutine[Any, Any, object]]) -> NoReturn:
        """Run the real actuator while SQL takes writes, and this while it does not. Never both."""
        while True:
            await race(actuator(), self._until_needed())
            logger.error("the database is down: only growing and waking until it is back")
            self.follower.growing_only = True
            try:
                await race(self._keep_growing(), until_back(self.follower, self.pace))
            finally:
                self.follower.growing_only = False
            logger.info("the database is back")

    async def _until_needed(self) -> None:
        since = asyncio.get_running_loop().time()
        with suppress(Unavailable):
            if (await self.memory_store.recall()).outage:
                since = -math.inf  # The Lease's last holder has done the waiting.
        await until_lost(self.follower, self.pace, since)

    async def _keep_growing(self) -> NoReturn:
        while True:
            try:
                async with self.open_provider() as provider:
                    await self.memory_store.outwait_growth(provider.lag_s)
                    growing = GrowOnly(provider, self.memory_store.note_growth)
                    await self._run(await self._last_known(), growing)
            except (Unavailable, SetupError) as error:
                logger.warning("cannot grow without the database yet", error=str(error))
                await asyncio.sleep(self.pace.renew_s)

    async def _last_known(self) -> OutageMemory:
        memory = (await self.memory_store.recall()).for_outage(self.follower.state)
        memory = replace(memory, outage=memory.outage or OutageEnded(self.follower.now()))
        await self.memory_store.remember(memory)
        return await self.memory_store.recall()

    async def _run(self, memory: OutageMemory, provider: GrowOnly) -> None:
        with scratch_database(self.follower.now) as database:
            log = Log(database, self.follower.log.cluster, self.rng)
            follower = Follower(log, LocalBus(), self.rng)
            follower.watchdog = self.follower.watchdog
            await follower.catch_up()
            opening = [OutageBegan(), *memory.as_new_log(self.settings)]
            await follower.append(log.draft(opening, Signature("memory"), mark_of(follower.state)))
            candidate = LeaderElector(follower, "grow-only", self.pace, self.rng)
            services = self._services(provider).items()
            await race(*(candidate.lead(role.value, each, alone=True) for role, each in services))

    def _services(self, provider: GrowOnly) -> dict[Role, Service]:
        async def watch(session: LeaderSession) -> None:
            watcher = Watcher(session, self.kube, provider, self.own.namespace)
            await race(watcher.run(), keep_checkpoints(session, RETENTION))

        return {
            Role.WATCHER: watch,
            Role.DECIDER: lambda session: keep_deciding(
                session, decider.Decider().decide, decider.LOGIC
            ),
            # It starts no roll, but holds every group, and ends other writers' claims.
            Role.ROLLER: lambda session: keep_deciding(
                session, roller_coordinator.Roller().decide, roller_coordinator.LOGIC
            ),
            Role.ACTUATOR: lambda session: Lookout(session, self.kube, self.own).guard(
                partial(keep_growing, session, self.kube, provider)
            ),
        }
