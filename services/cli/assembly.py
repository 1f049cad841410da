"""Puts services together from parts. A simulation hands in parts of its own."""

import asyncio
import random
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from events.rolls import Policies, PoliciesChanged
from events.settings import Settings, SettingsChanged
from services import decider, roller_coordinator
from services.actuator.lease import KubeLease
from services.actuator.service import Actuator
from services.actuator.shadow import Shadow
from services.kube.client import Kube
from services.kube.objects import NAMESPACES, Object
from services.providers.protocol import Provider
from services.roles import Role
from services.runtime.deciding import keep_deciding
from services.runtime.follower import Follower
from services.runtime.leading import Candidate, Term
from services.runtime.pace import Pace
from services.runtime.tasks import race
from services.runtime.upkeep import keep_checkpoints
from services.watcher.service import Watcher


@dataclass(frozen=True)
class World:
    """Only the watcher and the actuator have one."""

    kube: Kube
    provider: Provider


@dataclass(frozen=True)
class Assembly:
    follower: Follower
    identity: str
    """Unique to this process."""
    rng: random.Random
    world: World | None = None
    settings: Settings = field(default_factory=Settings)
    """The decider logs these, and every service then goes by the log."""
    policies: Callable[[Policies], Policies] | None = None
    """Reads the settings file, given its last good version. The roller logs what it says."""
    pace: Pace = field(default_factory=Pace)
    lease: str | None = "kube-system/cluster-autoscaler"
    """The Kubernetes Lease. None if there is no election."""
    namespace: str = "kube-system"
    """Where the priority expander's ConfigMap is."""
    alone: bool = False
    """Whether whoever led before on this log is known to be dead."""
    retention: timedelta = timedelta(days=7)
    shadow: bool = False
    """Whether to decide and record only, with no Lease and no write to the world."""

    async def run(self, roles: Sequence[Role]) -> None:
        """Until cancelled. Raises if the database or the cluster cannot be used at the start."""
        log_id = await self.bind()
        await self.follower.catch_up()
        candidate = Candidate(self.follower, self.identity, self.pace, self.rng)
        services = {
            Role.WATCHER: self._watch,
            Role.DECIDER: self._decide,
            Role.ROLLER: self._roll,
            Role.ACTUATOR: self._act,
        }

        def lead(role: Role) -> Coroutine[Any, Any, object]:
            if role is not Role.ACTUATOR or self.lease is None or self.shadow:
                return candidate.lead(role.value, services[role], alone=self.alone)
            # Whoever held the Lease before has stopped, so its lease in SQL need not run out too.
            lease = self._kube_lease(self.lease, log_id)
            return lease.lead(lambda: candidate.lead(role.value, self._act, alone=True))

        await race(self.follower.run(self.pace.poll_s), *map(lead, roles))

    def _kube_lease(self, key: str, log_id: str) -> KubeLease:
        identity, dead_self = f"{self.identity}@{log_id}", f"@{log_id}" if self.alone else None
        return KubeLease(self._world.kube, key, identity, self.follower.now, self.pace, dead_self)

    @property
    def _world(self) -> World:
        assert self.world is not None
        return self.world

    async def bind(self) -> str:
        """The log's id. Asked again for each term, since the database may have been replaced."""
        if self.world is None:
            return ""
        system = await self._world.kube.get(NAMESPACES.path("kube-system"), Object)
        return await self.follower.log.bind(system.metadata.uid)

    async def _watch(self, term: Term) -> None:
        await self.bind()
        watcher = Watcher(term, self._world.kube, self._world.provider, self.namespace)
        await race(watcher.run(), keep_checkpoints(term, self.retention))

    async def _decide(self, term: Term) -> None:
        if term.state.settings != self.settings:
            await term.append(SettingsChanged(self.settings))
        await keep_deciding(term, decider.Decider().decide, decider.LOGIC)

    async def _roll(self, term: Term) -> None:
        await self._log_policies(term)
        rolling = keep_deciding(term, roller_coordinator.Roller().decide, roller_coordinator.LOGIC)
        await (race(rolling, self._keep_policies(term)) if self.policies else rolling)

    async def _keep_policies(self, term: Term) -> None:
        while True:
            await asyncio.sleep(self.pace.poll_s)
            await self._log_policies(term)

    async def _log_policies(self, term: Term) -> None:
        policies = self.policies(term.state.policies) if self.policies else Policies()
        if policies != term.state.policies:
            await term.append(PoliciesChanged(policies))

    async def _act(self, term: Term) -> None:
        await self.bind()
        if self.shadow:
            await Shadow(term).run()
        else:
            await Actuator(term, self._world.kube, self._world.provider, self.namespace).run()
