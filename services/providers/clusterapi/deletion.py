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
from services.providers.clusterapi.group_objects import GroupObjects, read_objects
from services.providers.clusterapi.marks import (
    KEPT,
    LOWERED,
    MARK,
    MOST_TRIES,
    GroupMark,
    mark_machine,
    parse_group_mark,
    touch,
    unmark_machine,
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
    """One deletion of one Machine, with the decrement of its group's count that goes with it."""

    api: Api
    now: Callable[[], datetime]
    selection: Selection
    group: str
    name: str
    uid: str
    write: Write
    batch: tuple["MachineDeletion", ...] = ()
    """If the count falls for several Machines at once, the deletion of each."""

    async def begin(self, read: GroupObjects) -> None:
        """Mark and delete the Machine, unless it or its group has changed since `read`."""
        if await write_if(read, partial(self._may_go, read), self._mark_machine):
            await write_if(read, partial(self._may_go_on, read), self._delete, reread=True)

    async def finish(self) -> Deletion:
        for _ in range(MOST_TRIES):
            with suppress(Conflict, NotFound):
                return await self._finish()
        raise Unavailable(f"{self.group} or its Machine {self.name} keeps changing")

    @property
    def _path(self) -> str:
        return self.api.path(MACHINE, self.name)

    def _machine(self, objects: GroupObjects) -> WireMachine | None:
        machine = objects.machine(self.name)
        return machine if machine and machine.metadata.uid == self.uid else None

    def _meta(self, objects: GroupObjects) -> Meta:
        machine = self._machine(objects)
        assert machine is not None
        return machine.metadata

    def _may_go(self, read: GroupObjects, objects: GroupObjects) -> bool:
        def progress(machine: WireMachine) -> object:
            has_failed = bool(failure_of(machine, self.now()))
            return machine.spec.provider_id, machine.status.node_ref, has_failed

        before, machine = self._machine(read), self._machine(objects)
        if before is None or machine is None or machine.metadata.deletion_timestamp:
            return False
        is_same = progress(machine) == progress(before)
        return is_same and not machine_veto(objects, machine) and self._is_calm(objects)

    def _may_go_on(self, read: GroupObjects, objects: GroupObjects) -> bool:
        """False once another process has taken the finalizer off the Machine."""
        return self.is_held(objects) and self._may_go(read, objects)

    async def _mark_machine(self, objects: GroupObjects) -> None:
        await mark_machine(self.api, self._meta(objects), self.write.id)

    async def _delete(self, objects: GroupObjects) -> None:
        await self._delete_as_read(self._meta(objects))

    async def _delete_as_read(self, machine: Meta) -> None:
        same = {"uid": self.uid, "resourceVersion": machine.resource_version}
        await self.api.kube.delete(self._path, {"preconditions": same})

    async def _finish(self) -> Deletion:
        if await self.spare_unless_going():
            return Deletion.SPARED
        lowered = self.write.after < self.write.before and await self.lower()
        await self.release()
        return Deletion.LOWERED if lowered else Deletion.REPLACED

    async def spare_unless_going(self) -> bool:
        """Whether the Machine stays."""
        machine = await self._find()
        if machine is None or machine.metadata.deletion_timestamp:
            return False
        await self._spare(machine.metadata)
        return True

    async def release(self) -> None:
        """Take the finalizer off. The Machine's controller is writing its status all the while."""
        for _ in range(MOST_TRIES):
            with suppress(Conflict, NotFound):
                if machine := await self._find():
                    await unmark_machine(self.api, machine.metadata)
                return
        raise Unavailable(f"Machine {self.name} keeps changing")

    async def _find(self) -> WireMachine | None:
        machine = await self.api.find(MACHINE, self.name, WireMachine)
        return machine if machine and machine.metadata.uid == self.uid else None

    async def _spare(self, machine: Meta) -> None:
        # Both writes change the resourceVersion, so a frozen leader's late delete cannot land.
        if MARK not in machine.annotations:
            with suppress(Denied):  # Then that leader's write would be denied too.
                machine = await touch(self.api, machine, self.write.id)
        await unmark_machine(self.api, machine)

    async def lower(self) -> bool:
        objects = await self._await(
            lambda objects: self._outcome(objects) or self._are_noticed(objects)
        )
        if objects is None:
            return False
        if not self._outcome(objects):
            if self._may_lower(objects):
                await self._write(objects, self.write.after, LOWERED)
            else:
                await self._write(objects, objects.owner.count, KEPT)
        # The finalizer stays until the MachineSet has seen the count, or the count is put back.
        objects = await self._await(lambda objects: not self._is_unseen(objects))
        if objects and self._is_unseen(objects) and objects.owner.count == self.write.after:
            # If the MachineSet saw the lower count later, it would delete another Machine.
            return not await self._write(objects, self.write.before, KEPT)
        return objects is not None and self._outcome(objects) == LOWERED

    def _may_lower(self, objects: GroupObjects) -> bool:
        return (
            all(each.is_held(objects) for each in self._members)
            and self._are_noticed(objects)
            and self._is_calm(objects)
            and objects.owner.count == self.write.before
            and len(objects.alive) <= self.write.after
            and self._is_within_bounds(objects)
            # A MachinePool may already be replacing an instance that has ended.
            and not (objects.kind == POOL and self._meta(objects).finalizers == (MARK,))
        )

    async def _write(self, objects: GroupObjects, count: int, outcome: str) -> bool:
        try:
            await self._send(objects, count, outcome)
        except Denied as denial:
            logger.warning("the count stays", group=self.group, why=str(denial))
            return False
        return True

    async def _send(self, objects: GroupObjects, count: int, outcome: str) -> None:
        """The write's id goes in the same update as the count, so no retry lowers it twice."""
        change = {"metadata": self._mark(outcome), "spec": {"replicas": count}}
        version = objects.owner.metadata.resource_version
        await self.api.kube.patch(objects.path, change, version=version)

    def _mark(self, outcome: str) -> dict[str, object]:
        mark = GroupMark(self.write.id, outcome, tuple(each.name for each in self.batch))
        return {"annotations": {MARK: str(mark)}}

    def _outcome(self, objects: GroupObjects) -> str:
        mark = parse_group_mark(objects.owner.metadata.annotations.get(MARK, ""))
        return mark.outcome if mark.write == self.write.id else ""

    @property
    def _members(self) -> tuple["MachineDeletion", ...]:
        return self.batch or (self,)

    def _are_noticed(self, objects: GroupObjects) -> bool:
        return all(each._is_noticed(objects) for each in self._members)

    def is_held(self, objects: GroupObjects) -> bool:
        """Whether Tidemark's finalizer is on the Machine."""
        machine = self._machine(objects)
        return machine is not None and MARK in machine.metadata.finalizers

    def _is_noticed(self, objects: GroupObjects) -> bool:
        """Whether the cache that Cluster API's controllers share knows of the deletion."""
        machine = objects.machine(self.name)
        return (
            machine is None
            or machine.status.phase == "Deleting"
            or machine.metadata.finalizers == (MARK,)
        )

    def _is_within_bounds(self, objects: GroupObjects) -> bool:
        """Bounds are annotations, so an edit of them does not show in the generation."""
        with suppress(ValueError):
            if bounds := self.selection.bounds(self.api, objects):
                return bounds[0] <= self.write.after
        return False

    def _is_calm(self, objects: GroupObjects) -> bool:
        return all(veto.kind is VetoKind.SETTLING for veto in vetoes(objects, self.now()))

    def _is_unseen(self, objects: GroupObjects) -> bool:
        """Whether the count was lowered, and the Machine's set has yet to act on that."""
        is_any_held = any(each.is_held(objects) for each in self._members)
        if self._outcome(objects) != LOWERED or not is_any_held:
            return False
        is_split = (
            not objects.sets or sum(each.count for each in objects.sets) == objects.owner.count
        )
        is_rolling = any(veto.kind is VetoKind.ROLLOUT for veto in vetoes(objects, self.now()))
        return not (objects.is_observed and (is_split or is_rolling))

    async def _await(self, is_done: Callable[[GroupObjects], object]) -> GroupObjects | None:
        clock = asyncio.get_running_loop().time
        deadline, pause_s = clock() + CONTROLLERS_PATIENCE_S, 0.05
        while True:
            objects = await read_objects(self.api, self.group)
            if objects is None or is_done(objects) or clock() >= deadline:
                return objects
            await asyncio.sleep(pause_s)
            pause_s = min(pause_s * 2, 1)
