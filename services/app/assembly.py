"""Puts services together from parts. A simulation hands in parts of its own."""

import asyncio
import random
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from events.notifications import NotificationsSwitched
from events.settings import Policies, PoliciesChanged, Settings, SettingsChanged
from events.traces import TracesExported
from services import decider, roller_coordinator
from services.actuator.hints.permission import keep_right_logged
from services.actuator.lease import KubeLease
from services.actuator.outage.memory_store import MemoryStore, memory_key
from services.actuator.pauses import keep_annotation_logged, log_annotation
from services.actuator.reports import Reports
from services.actuator.service import Actuator
from services.actuator.takeover.handover import start_afresh
from services.actuator.takeover.monitor import AutoscalerMonitor, OwnIdentity, tell_of_lease_holder
from services.actuator.takeover.shadow import Shadow
from services.app.grow_only import GrowOnlyMode
from services.common.roles import Role
from services.common.run_options import check_mode
from services.common.tasks import race
from services.history.cost.recorder import CostRecorder
from services.kube.client import Kube
from services.kube.objects import NAMESPACES, Object
from services.providers.protocol import Provider
from services.runtime.deciding import keep_deciding
from services.runtime.follower import Follower
from services.runtime.leading import LeaderElector, LeaderSession, Service
from services.runtime.pace import Pace
from services.runtime.upkeep import expecting_confirmations, keep_checkpoints
from services.watcher.service import Watcher
from store.errors import DatabaseDown


@dataclass(frozen=True)
class Clients:
    """The clients of Kubernetes and of the provider. Only the watcher and the actuator use them."""

    kube: Kube
    provider: Provider
    open_provider: Callable[[], AbstractAsyncContextManager[Provider]]
    """Opens a second provider with the same flags, for the grow-only mode."""


@dataclass(frozen=True)
class Assembly:
    """The four services of one process, with the log, clients and settings that they share."""

    follower: Follower
    identity: str
    """Unique to this process."""
    rng: random.Random
    clients: Clients | None = None
    settings: Settings = field(default_factory=Settings)
    """The decider logs these, and every service then goes by the log."""
    policies: Callable[[Policies], Policies] | None = None
    """Reads the settings file, given its last good version. The roller logs what it says."""
    pace: Pace = field(default_factory=Pace)
    lease: str | None = "kube-system/cluster-autoscaler"
    """The Kubernetes Lease. None if there is no election."""
    namespace: str = "kube-system"
    """Where the priority expander's ConfigMap is, and the ConfigMap that outlasts a SQL outage."""
    alone: bool = False
    """Whether every earlier leader on this log is known to be dead."""
    retention: timedelta = timedelta(days=7)
    reports: Reports = field(default_factory=Reports)
    order_file: Path | None = None
    """Where commands copy their orders, beside a SQLite file."""
    notifier: Service | None = None
    tracer: Service | None = None
    """The notifier and the tracer only report from the log. They run where the roller leads."""

    async def run(self, roles: Sequence[Role]) -> None:
        """Until cancelled. Raises if the cluster cannot be used at the start."""
        log_id = await self.check_log()
        services = {Role.WATCHER: self._watch, Role.DECIDER: self._decide, Role.ROLLER: self._roll}

        def lead(role: Role) -> Coroutine[Any, Any, object]:
            if role is not Role.ACTUATOR:
                return self._lead(role, services[role], alone=self.alone)
            if self.settings.shadow:
                return self._lead(role, self._shadow, alone=self.alone)
            if self.lease is None:
                return self._write_to_the_world(alone=self.alone)
            # The Kubernetes Lease's last holder has stopped, so its SQL lease is taken at once.
            lease = self._kube_lease(self.lease, log_id)
            return lease.lead(lambda: self._write_to_the_world(lease, alone=True))

        await race(self.follower.run(self.pace.poll_s), *map(lead, roles))

    async def check_log(self) -> str:
        """Refuse a log of another cluster or mode. Returns the log's id, or "" if SQL is down."""
        with suppress(DatabaseDown):
            log_id = await self._bind()
            await self.follower.catch_up()
            self._check_mode()
            return log_id
        return ""

    async def _lead(self, role: Role, service: Service, *, alone: bool) -> NoReturn:
        async def checked(session: LeaderSession) -> None:
            # Checked for each session: the database may have been down at start-up, or replaced.
            self._check_mode()
            if role in (Role.WATCHER, Role.ACTUATOR):
                await self._bind()
            await service(session)

        elector = LeaderElector(self.follower, self.identity, self.pace, self.rng)
        await elector.lead(role.value, checked, alone=alone)

    async def _write_to_the_world(self, lease: KubeLease | None = None, *, alone: bool) -> NoReturn:
        clients = self._clients
        memory_store = MemoryStore(
            clients.kube, memory_key(self.namespace, self.lease), self.order_file
        )
        grow_only = GrowOnlyMode(
            self.follower,
            memory_store,
            clients.kube,
            clients.open_provider,
            self._whereabouts,
            self.settings,
            self.pace,
            self.rng,
        )
        act = partial(self._act, memory_store, lease)
        await grow_only.stand_in_for(lambda: self._lead(Role.ACTUATOR, act, alone=alone))

    def _kube_lease(self, key: str, log_id: str) -> KubeLease:
        identity = f"{self.identity}@{log_id}"
        dead_self = f"@{log_id}" if self.alone and log_id else None
        kube, tell = self._clients.kube, partial(tell_of_lease_holder, self.follower, key)
        return KubeLease(kube, key, identity, self.follower.now, self.pace, dead_self, tell)

    @property
    def _whereabouts(self) -> OwnIdentity:
        return OwnIdentity(self.namespace, self.lease, self.identity)

    @property
    def _clients(self) -> Clients:
        assert self.clients is not None
        return self.clients

    def _check_mode(self) -> None:
        check_mode(self.follower.state, self.follower.log.cluster, shadow=self.settings.shadow)

    async def _bind(self) -> str:
        if self.clients is None:
            return ""
        system = await self._clients.kube.get(NAMESPACES.path("kube-system"), Object)
        return await self.follower.log.bind(system.metadata.uid)

    async def _watch(self, session: LeaderSession) -> None:
        watcher = Watcher(session, self._clients.kube, self._clients.provider, self.namespace)
        costs = CostRecorder(session.follower.log)
        with expecting_confirmations(session):
            await race(
                watcher.run(),
                costs.run(self.pace.meter_s),
                keep_checkpoints(session, self.retention, costs.before_pruning),
            )

    async def _decide(self, session: LeaderSession) -> None:
        if session.state.settings != self.settings:
            await session.append(SettingsChanged(self.settings))
        await keep_deciding(session, decider.Decider().decide, decider.LOGIC)

    async def _roll(self, session: LeaderSession) -> None:
        await self._log_policies(session)
        await self._end_unused_reports(session)
        roller = roller_coordinator.Roller()
        rolling = keep_deciding(session, roller.decide, roller_coordinator.LOGIC, roller.is_quick)
        beside = self._keep_policies if self.policies else None, self.notifier, self.tracer
        await race(rolling, *(service(session) for service in beside if service))

    async def _end_unused_reports(self, session: LeaderSession) -> None:
        """Logs that notifications or traces are off, so that no backlog builds up meanwhile."""
        if session.state.notifications.is_on and not self.notifier:
            await session.append(NotificationsSwitched(False))
        if session.state.traced_until and not self.tracer:
            await session.append(TracesExported(None))

    async def _keep_policies(self, session: LeaderSession) -> None:
        while True:
            await asyncio.sleep(self.pace.poll_s)
            await self._log_policies(session)

    async def _log_policies(self, session: LeaderSession) -> None:
        policies = self.policies(session.state.policies) if self.policies else Policies()
        if policies != session.state.policies:
            await session.append(PoliciesChanged(policies))

    async def _act(
        self, memory_store: MemoryStore, lease: KubeLease | None, session: LeaderSession
    ) -> None:
        kube, provider = self._clients.kube, self._clients.provider
        await memory_store.recover(session)
        session = replace(session, recall_orders=partial(memory_store.recall_orders, session))
        succeeded = bool(lease and lease.follows_other_autoscaler)
        if lease and succeeded:
            await start_afresh(session)
            lease.follows_other_autoscaler = False
        await log_annotation(session, kube)

        async def act() -> None:
            # Its parts start from the state, and would miss what is logged before they run.
            await Actuator(session, kube, provider, self.namespace, self.reports).run()

        await race(
            AutoscalerMonitor(session, kube, self._whereabouts, succeeded).guard(act),
            keep_annotation_logged(session, kube),
            keep_right_logged(session, kube),
            memory_store.keep(session),
        )

    async def _shadow(self, session: LeaderSession) -> None:
        await race(Shadow(session).run(), keep_annotation_logged(session, self._clients.kube))
