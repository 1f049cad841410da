"""Keeps one task for each group and each open removal, and wakes those that an event concerns."""

import asyncio
from collections.abc import Coroutine
from typing import Any, NoReturn

from events.base import GroupFact
from events.entries import Entry
from events.observations import GroupsChanged, MachinesChanged, NodesChanged, PodsChanged
from services.actuator.checks import Checks
from services.actuator.counts import Count, is_steered
from services.actuator.crier import Crier
from services.actuator.herald import Herald
from services.actuator.provisioner import keep_groups
from services.actuator.removal import Remover
from services.actuator.reports import Reports
from services.actuator.sweeper import Sweeper
from services.actuator.workloads import keep_workloads
from services.kube.client import Kube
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
        self._snapshot = Snapshot()
        self._counts: dict[str, Count] = {}
        self._removers: dict[str, Remover] = {}
        self._tasks: dict[object, asyncio.Task[object]] = {}
        self._changed = Alarm()

    async def run(self) -> None:
        try:
            with self._term.follower.listening(self._notice):
                await race(
                    self._supervise(),
                    self._sweeper.run(),
                    self._herald.run(),
                    self._crier.run(),
                    keep_workloads(self._term, self._kube),
                    keep_groups(self._term, self._provider),
                )
        finally:
            await stop(*self._tasks.values())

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
                        remover = self._removers[name] = Remover(checks, count)
                        self._start(remover, remover.run())
            await self._changed.wait()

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
        self._sweeper.notice(entry)
        self._herald.notice(entry)
        self._crier.notice(entry)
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
