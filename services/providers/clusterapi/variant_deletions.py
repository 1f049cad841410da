"""The steps of a deletion that differ on Rancher, on OpenShift and in an Azure pool."""

import asyncio
from functools import partial

from events.ledger import Write
from services.common.errors import Unavailable
from services.kube.objects import Meta
from services.providers.clusterapi import variants
from services.providers.clusterapi.conflicts import write_if
from services.providers.clusterapi.deletion import CONTROLLERS_PATIENCE_S, MachineDeletion
from services.providers.clusterapi.group_objects import GroupObjects, read_objects
from services.providers.clusterapi.marks import KEPT, LOWERED, MARK, TAKEN_LABEL, mark_machine
from services.providers.clusterapi.variants import Variant, count_path, variant_of
from services.providers.protocol import Deletion

LOWERING = "lowering-after-generation-"
UNCONFIRMED_WAIT_S = 3
"""The wait for an OpenShift MachineSet's cache, if no label can show what the set has seen."""


def deletion_for(objects: GroupObjects | None, write: Write) -> type[MachineDeletion]:
    match objects and variant_of(objects):
        case Variant.RANCHER:
            return RancherDeletion
        case Variant.AZURE_POOL:
            return AzurePoolDeletion
        case Variant.OPENSHIFT if write.after < write.before:
            return OpenShiftDeletion
        case _:
            return MachineDeletion


class RancherDeletion(MachineDeletion):
    """A deletion on Rancher, whose count is written through the scale subresource.

    That write carries no annotation, so the mark goes first and records the generation. A later
    generation with the lower count then shows that the write landed.
    """

    async def _send(self, objects: GroupObjects, count: int, outcome: str) -> None:
        meta, patch = objects.owner.metadata, self.api.kube.patch
        scale = partial(patch, count_path(objects), {"spec": {"replicas": count}})
        if outcome == LOWERED:
            mark = {"metadata": self._mark(f"{LOWERING}{meta.generation}")}
            marked = await patch(objects.path, mark, version=meta.resource_version)
            await scale(version=marked.resource_version)
            return
        # Rancher's webhook may have taken the lower count from a write that then conflicted.
        version = meta.resource_version
        if self._marked_at(objects):
            version = (await scale(version=version)).resource_version
        await patch(objects.path, {"metadata": self._mark(outcome)}, version=version)

    def _outcome(self, objects: GroupObjects) -> str:
        if not self._marked_at(objects):
            return super()._outcome(objects)
        has_landed = self._has_moved_on(objects) and objects.owner.count == self.write.after
        return LOWERED if has_landed else ""

    def _may_lower(self, objects: GroupObjects) -> bool:
        return not self._has_moved_on(objects) and super()._may_lower(objects)

    def _marked_at(self, objects: GroupObjects) -> str:
        return super()._outcome(objects).partition(LOWERING)[2]

    def _has_moved_on(self, objects: GroupObjects) -> bool:
        return self._marked_at(objects) not in ("", str(objects.owner.metadata.generation))


class AzurePoolDeletion(MachineDeletion):
    """A deletion in an AzureMachinePool, where the annotation is the point of no return.

    The Azure provider copies delete-machine, and deletes the instance even if it is taken off.
    """

    async def begin(self, read: GroupObjects) -> None:
        await write_if(read, partial(self._may_go, read), self._mark_machine, reread=True)

    async def _finish(self) -> Deletion:
        if machine := await self._find():
            meta = machine.metadata
            has_finalizer = MARK in meta.finalizers and meta.annotations.get(MARK) == self.write.id
            if has_finalizer and not meta.deletion_timestamp:
                await self._delete_as_read(meta)
        return await super()._finish()


class OpenShiftDeletion(MachineDeletion):
    """A deletion on OpenShift, where a Machine is annotated and the lower count deletes it.

    A Machine that is deleted directly would be replaced at once.

    The set must see the annotation before the count, or it picks by its policy. So the update that
    annotates the Machine also takes one of its template's labels off, and the set's status then
    shows one fully labelled replica fewer. The point of no return is the count.
    """

    async def begin(self, read: GroupObjects) -> None:
        if not await write_if(read, partial(self._may_go, read), self._mark_machine):
            return
        held = await self._await(self._is_noticed)
        if held and self.is_held(held) and TAKEN_LABEL not in self._meta(held).annotations:
            await asyncio.sleep(UNCONFIRMED_WAIT_S)
        await write_if(read, partial(self._may_go_on, read), self._commit, reread=True)

    async def _mark_machine(self, objects: GroupObjects) -> None:
        machine = self._machine(objects)
        assert machine is not None
        await mark_machine(
            self.api, machine.metadata, self.write.id, variants.spare_label(objects, machine)
        )

    async def _commit(self, objects: GroupObjects) -> None:
        if self._is_noticed(objects) and len(objects.alive) <= self.write.before:
            await self._send(objects, self.write.after, LOWERED)
        else:
            # The Machine cannot be spared: a lagging MachineSet may still see its annotation.
            await self._delete(objects)

    async def _spare(self, machine: Meta) -> None:
        await super()._spare(machine)
        if MARK in machine.annotations:
            # A lagging set may yet see this annotation, and spend the next lower count on it.
            await asyncio.sleep(CONTROLLERS_PATIENCE_S)

    def _is_noticed(self, objects: GroupObjects) -> bool:
        return not self.is_held(objects) or variants.has_counted(objects)

    async def _finish(self) -> Deletion:
        objects = await read_objects(self.api, self.group)
        if objects and not self._outcome(objects):
            # This changes the set's version, so a frozen leader's lower count cannot land.
            await self._write(objects, objects.owner.count, KEPT)
        elif objects and self._outcome(objects) == LOWERED:
            await self._await_deletion()
        return await super()._finish()

    async def _await_deletion(self) -> None:
        objects = await self._await(lambda objects: objects.is_observed)
        if objects and not objects.is_observed:
            # A Machine deleted now would be replaced, and the lower count would delete another.
            raise Unavailable(f"OpenShift has yet to act on the lower count of {self.group}")
        # The set may have picked a failed Machine that has no node, or its count was raised again.
        if (machine := await self._find()) and not machine.metadata.deletion_timestamp:
            await self._delete_as_read(machine.metadata)

    async def lower(self) -> bool:
        objects = await read_objects(self.api, self.group)
        return objects is not None and self._outcome(objects) == LOWERED
