"""Deleting one Machine, and only that one.

Annotating a Machine and lowering the count, as Cluster Autoscaler does, lets the MachineSet pick
the victim from a cache that may not hold the annotation yet. Here the Machine is deleted first,
and a finalizer keeps it in its set until the set has seen the lower count. A set that has one
Machine too many always picks one that is already being deleted.

Every step can be found again from the marks, so any process can finish what another began.
Where a variant of Cluster API needs other steps, they are in `variant_deletions`.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import structlog

from events.groups import VetoKind
from events.ledger import Write
from services.common.errors import Unavailable
from services.kube.client import Conflict, Denied, NotFound
from services.kube.objects import Meta
from services.providers.clusterapi.api import MACHINE, POOL, Api
from services.providers.clusterapi.conflicts import write_if
from services.providers.clusterapi.failures import failure_of
from services.providers.clusterapi.family import Family, read_family
from services.providers.clusterapi.marks import (
    KEPT,
    LOWERED,
    MARK,
    MOST_TRIES,
    hold,
    release,
    touch,
)
from services.providers.clusterapi.selection import Selection
from services.providers.clusterapi.vetoes import machine_veto, vetoes
from services.providers.clusterapi.wire import WireMachine
from services.providers.protocol import Deletion

CONTROLLERS_PATIENCE_S = 30
"""On a busy management cluster, a count can take 10 s to reach its MachineSet."""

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
        """Unless what the deletion was judged on has changed since it was `read`."""
        if await write_if(read, partial(self._may_go, read), self._hold):
            await write_if(read, partial(self._may_go_on, read), self._delete, reread=True)

    async def finish(self) -> Deletion:
        for _ in range(MOST_TRIES):
            with suppress(Conflict, NotFound):
                return await self._finish()
        raise Unavailable(f"{self.group} or its Machine {self.name} keeps changing")

    @property
    def _path(self) -> str:
        return self.api.path(MACHINE, self.name)

    def _machine(self, family: Family) -> WireMachine | None:
        machine = family.machine(self.name)
        return machine if machine and machine.metadata.uid == self.uid else None

    def _meta(self, family: Family) -> Meta:
        machine = self._machine(family)
        assert machine is not None
        return machine.metadata

    def _may_go(self, read: Family, family: Family) -> bool:
        def progress(machine: WireMachine) -> object:
            has_failed = bool(failure_of(machine, self.now()))
            return machine.spec.provider_id, machine.status.node_ref, has_failed

        before, machine = self._machine(read), self._machine(family)
        if before is None or machine is None or machine.metadata.deletion_timestamp:
            return False
        is_same = progress(machine) == progress(before)
        return is_same and not machine_veto(family, machine) and self._is_calm(family)

    def _may_go_on(self, read: Family, family: Family) -> bool:
        """Not once another process has let the Machine go."""
        return self._is_held(family) and self._may_go(read, family)

    async def _hold(self, family: Family) -> None:
        await hold(self.api, self._meta(family), self.write.id)

    async def _delete(self, family: Family) -> None:
        await self._delete_as_read(self._meta(family))

    async def _delete_as_read(self, machine: Meta) -> None:
        same = {"uid": self.uid, "resourceVersion": machine.resource_version}
        await self.api.kube.delete(self._path, {"preconditions": same})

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
        machine = await self.api.find(MACHINE, self.name, WireMachine)
        return machine if machine and machine.metadata.uid == self.uid else None

    async def _spare(self, machine: Meta) -> None:
        # Either write changes the Machine's version, so a frozen leader's late one cannot land.
        if MARK not in machine.annotations:
            with suppress(Denied):  # And so would that leader's be.
                machine = await touch(self.api, machine, self.write.id)
        await release(self.api, machine)

    async def _lower(self) -> bool:
        family = await self._await(lambda family: self._outcome(family) or self._is_noticed(family))
        if family is None:
            return False
        if not self._outcome(family):
            if self._may_lower(family):
                await self._write(family, self.write.after, LOWERED)
            else:
                await self._write(family, family.owner.count, KEPT)
        # Once the Machine is let go, its set has seen the count or the count has been put back.
        family = await self._await(lambda family: not self._is_unseen(family))
        if family and self._is_unseen(family) and family.owner.count == self.write.after:
            # Seen later, the lower count would cost another Machine, or this one's replacement.
            return not await self._write(family, self.write.before, KEPT)
        return family is not None and self._outcome(family) == LOWERED

    def _may_lower(self, family: Family) -> bool:
        return (
            self._is_held(family)
            and self._is_noticed(family)
            and self._is_calm(family)
            and family.owner.count == self.write.before
            and len(family.alive) <= self.write.after
            and self._is_within_bounds(family)
            # A pool counts instances. Once this one has ended, its replacement may be on its way.
            and not (family.kind == POOL and self._meta(family).finalizers == (MARK,))
        )

    async def _write(self, family: Family, count: int, outcome: str) -> bool:
        try:
            await self._send(family, count, outcome)
        except Denied as denial:
            logger.warning("the count stays", group=self.group, why=str(denial))
            return False
        return True

    async def _send(self, family: Family, count: int, outcome: str) -> None:
        """The id goes in the same update as the count, so a lost answer never lowers it twice."""
        change = {"metadata": self._mark(outcome), "spec": {"replicas": count}}
        version = family.owner.metadata.resource_version
        await self.api.kube.patch(family.path, change, version=version)

    def _mark(self, outcome: str) -> dict[str, object]:
        return {"annotations": {MARK: f"{self.write.id} {outcome}"}}

    def _outcome(self, family: Family) -> str:
        write, _, outcome = family.owner.metadata.annotations.get(MARK, "").partition(" ")
        return outcome if write == self.write.id else ""

    def _is_held(self, family: Family) -> bool:
        machine = self._machine(family)
        return machine is not None and MARK in machine.metadata.finalizers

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
