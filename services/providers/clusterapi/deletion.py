"""Deleting one Machine, and only that one.

Annotating a Machine and lowering the count, as Cluster Autoscaler does, lets the MachineSet pick
the victim from a cache that may not hold the annotation yet. Here the Machine is deleted first,
and a finalizer keeps it in its set until the set has seen the lower count. A set that has one
Machine too many always picks one that is already being deleted.

Every step can be found again from the marks, so any process can finish what another began.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import structlog

from events.groups import VetoKind
from events.ledger import Write
from services.errors import Unavailable
from services.kube.client import Conflict, Denied, NotFound
from services.kube.objects import Meta
from services.providers.clusterapi.api import MACHINE, Api
from services.providers.clusterapi.family import Family, read_family
from services.providers.clusterapi.marks import KEPT, LOWERED, MARK, hold, release
from services.providers.clusterapi.selection import Selection
from services.providers.clusterapi.vetoes import vetoes
from services.providers.clusterapi.wire import WireMachine
from services.providers.protocol import Deletion

CONTROLLERS_PATIENCE_S = 10
MOST_TRIES = 8

logger = structlog.get_logger()


@dataclass(frozen=True)
class MachineDeletion:
    api: Api
    now: Callable[[], datetime]
    selection: Selection
    group: str
    name: str
    uid: str
    write: Write

    async def begin(self, read: Family) -> None:
        """Unless the Machine, or its group's spec, has changed since it was `read`."""
        machine = read.machine(self.name)
        assert machine is not None
        with suppress(Conflict, NotFound):
            held = await hold(self.api, machine.metadata, self.write.id)
            family = await read_family(self.api, self.group)
            generation = read.owner.metadata.generation
            if family and family.owner.metadata.generation == generation and self._is_calm(family):
                same = {"uid": self.uid, "resourceVersion": held.resource_version}
                await self.api.kube.delete(self._path, {"preconditions": same})

    async def finish(self) -> Deletion:
        for _ in range(MOST_TRIES):
            with suppress(Conflict, NotFound):
                return await self._finish()
        raise Unavailable(f"{self.group} or its Machine {self.name} keeps changing")

    @property
    def _path(self) -> str:
        return self.api.path(MACHINE, self.name)

    async def _finish(self) -> Deletion:
        machine = await self._find()
        if machine and not machine.metadata.deletion_timestamp:
            await self._spare(machine.metadata)
            return Deletion.SPARED
        lowered = self.write.after < self.write.before and await self._lower()
        if machine := await self._find():
            await release(self.api, machine.metadata)
        return Deletion.LOWERED if lowered else Deletion.REPLACED

    async def _find(self) -> WireMachine | None:
        machine = await self.api.kube.find(self._path, WireMachine)
        return machine if machine and machine.metadata.uid == self.uid else None

    async def _spare(self, machine: Meta) -> None:
        # Either write changes the Machine's version, so a frozen leader's late one cannot land.
        if MARK not in machine.annotations:
            with suppress(Denied):  # And so would that leader's be.
                machine = await hold(self.api, machine, self.write.id)
        await release(self.api, machine)

    async def _lower(self) -> bool:
        family = await self._await(lambda family: self._outcome(family) or self._is_noticed(family))
        if family is None:
            return False
        if not self._outcome(family):
            await self._write(family, *self._verdict(family))
        # Once the Machine is let go, its set has seen the count or the count has been put back.
        family = await self._await(lambda family: not self._is_unseen(family))
        if family and self._is_unseen(family) and family.owner.count == self.write.after:
            # Seen later, the lower count would cost another Machine, or this one's replacement.
            return not await self._write(family, self.write.before, KEPT)
        return family is not None and self._outcome(family) == LOWERED

    def _verdict(self, family: Family) -> tuple[int, str]:
        is_safe = (
            self._is_held(family)
            and self._is_noticed(family)
            and self._is_calm(family)
            and family.owner.count == self.write.before
            and len(family.alive) <= self.write.after
            and self._is_within_bounds(family)
        )
        return (self.write.after, LOWERED) if is_safe else (family.owner.count, KEPT)

    async def _write(self, family: Family, count: int, outcome: str) -> bool:
        """The id goes in the same update as the count, so a lost answer never lowers it twice."""
        change = {
            "metadata": {"annotations": {MARK: f"{self.write.id} {outcome}"}},
            "spec": {"replicas": count},
        }
        try:
            await self.api.kube.patch(
                family.path, change, version=family.owner.metadata.resource_version
            )
        except Denied as denial:
            logger.warning("the count stays", group=self.group, why=str(denial))
            return False
        return True

    def _outcome(self, family: Family) -> str:
        write, _, outcome = family.owner.metadata.annotations.get(MARK, "").partition(" ")
        return outcome if write == self.write.id else ""

    def _is_held(self, family: Family) -> bool:
        machine = family.machine(self.name)
        return (
            machine is not None
            and machine.metadata.uid == self.uid
            and MARK in machine.metadata.finalizers
        )

    def _is_noticed(self, family: Family) -> bool:
        """Whether the cache that Cluster API's controllers share knows of the deletion."""
        machine = family.machine(self.name)
        return (
            machine is None
            or machine.status.phase == "Deleting"
            or machine.metadata.finalizers == (MARK,)
        )

    def _is_within_bounds(self, family: Family) -> bool:
        """Bounds are annotations, so an edit of them leaves the generation as it was."""
        with suppress(ValueError):
            if bounds := self.selection.bounds(self.api, family):
                return bounds[0] <= self.write.after
        return False

    def _is_calm(self, family: Family) -> bool:
        return all(veto.kind is VetoKind.SETTLING for veto in vetoes(family, self.now()))

    def _is_unseen(self, family: Family) -> bool:
        """Whether the count was lowered, and the Machine's set has yet to act on that."""
        if self._outcome(family) != LOWERED or not self._is_held(family):
            return False
        is_split = not family.sets or sum(each.count for each in family.sets) == family.owner.count
        is_rolling = any(veto.kind is VetoKind.ROLLOUT for veto in vetoes(family, self.now()))
        return not (family.is_observed and (is_split or is_rolling))

    async def _await(self, is_done: Callable[[Family], object]) -> Family | None:
        clock = asyncio.get_running_loop().time
        deadline, pause_s = clock() + CONTROLLERS_PATIENCE_S, 0.05
        while True:
            family = await read_family(self.api, self.group)
            if family is None or is_done(family) or clock() >= deadline:
                return family
            await asyncio.sleep(pause_s)
            pause_s = min(pause_s * 2, 1)
