"""Keeps one task for each group and each open removal, and wakes those that an event concerns."""

import asyncio
from collections.abc import Coroutine
from typing import Any, NoReturn

from events.base import GroupFact
from events.entries import Entry
from events.observations import GroupsChanged, MachinesChanged, NodesChanged, PodsChanged
from services.actuator.bulletin import Bulletin
from services.actuator.checks import Checks
from services.actuator.counts import Count, is_steered
from services.actuator.crier import Crier
from services.actuator.heir import Heir
from services.actuator.herald import Herald
from services.actuator.pauses import unless_hands_off
from services.actuator.provisioner import keep_groups
from services.actuator.removal import Remover
from services.actuator.reports import Reports
from services.actuator.status import StatusKeeper
from services.actuator.sweeper import Sweeper
from services.actuator.workloads import keep_workloads
from services.kube.client import Kube
from services.kube.objects import Meta
from services.providers.protocol import Provider
from services.runtime.alarm import Alarm
from services.runtime.leading import Term
from services.runtime.tasks import race, stop
from services.scheduling import Snapshot


class Actuator:
    def __init__(
        self,
        term: Term,
        kube: Kube,
        provider: Provider,
        namespace: str = "kube-system",
        reports: Reports | None = None,
    ) -> None:
        self._term = term
        self._kube = kube
        self._provider = provider
        self._namespace = namespace
        self._sweeper = Sweeper(term, kube, provider)
        self._herald = Herald(term, kube)
        self._crier = Crier(term, kube)
        self._heir = Heir(term, kube, provider, namespace)
        reports = reports or Reports()
        status = (
            StatusKeeper(term, kube, namespace, reports.status_map) if reports.status_map else None
        )
        self._bulletin = Bulletin(term, kube, status) if reports.bulletins else None
        self._reporters = [each for each in (status, self._bulletin) if each]
        self._snapshot = Snapshot()
        self._counts: dict[str, Count] = {}
        self._removers: dict[str, Remover] = {}
        self._tasks: dict[object, asyncio.Task[object]] = {}
        self._changed = Alarm()

    async def run(self) -> None:
        try:
            with self._term.follower.listening(self._notice):
                the_rest = unless_hands_off(self._term, self._run_the_rest)
                await race(self._supervise(), self._sweeper.run(), the_rest)
        finally:
            await stop(*self._tasks.values())

    async def _run_the_rest(self) -> None:
        """The writers that do not wind down by themselves when told to keep their hands off."""
        await race(
            self._herald.run(),
            self._crier.run(),
            self._heir.run(),
            *(each.run() for each in self._reporters),
            keep_workloads(self._term, self._kube),
            keep_groups(self._term, self._provider, self._kube),
        )

    async def _supervise(self) -> NoReturn:
        while True:
            self._reap()
            for group, intent in self._term.state.intents.items():
                if (count := self._counts.get(group)) is None:
                    count = self._counts[group] = Count(self._term, self._provider, group)
                    self._start(count, count.keep())
                for name, removal in intent.removals.items():
                    if name not in self._removers:
                        checks = Checks(
                            self._term, self._kube, self._provider, removal.request, self._snapshot
                        )
                        remover = self._removers[name] = Remover(checks, count, self._evicted)
                        self._start(remover, remover.run())
            await self._changed.wait()

    def _evicted(self, pod: Meta) -> None:
        if self._bulletin:
            self._bulletin.evicted(pod)

    def _start(self, owner: object, work: Coroutine[Any, Any, object]) -> None:
        self._tasks[owner] = asyncio.create_task(work)
        self._tasks[owner].add_done_callback(lambda _: self._changed.ring())

    def _reap(self) -> None:
        """A task that failed, by a lost lease or by a bug, ends the term."""
        for owner, task in list(self._tasks.items()):
            if task.done():
                del self._tasks[owner]
                task.result()
        self._removers = {
            name: each for name, each in self._removers.items() if each in self._tasks
        }

    def _notice(self, entry: Entry | None) -> None:
        if entry is None:
            return
        for part in (self._sweeper, self._herald, self._crier, self._heir, *self._reporters):
            part.notice(entry)
        groups: list[str] = []
        match event := entry.event:
            case GroupFact():
                groups = [event.group]
                self._changed.ring()
            case GroupsChanged():
                groups = [group.name for group in event.seen]
            case MachinesChanged() | NodesChanged() | PodsChanged():
                groups = [
                    name for name, each in self._term.state.groups.items() if is_steered(each)
                ]
        for group in groups:
            if count := self._counts.get(group):
                count.changed.ring()
        for remover in self._removers.values():
            remover.changed.ring()
