"""The steps of a deletion that differ on Rancher, on OpenShift and in an Azure pool."""

import asyncio
from functools import partial

from events.ledger import Write
from services.common.errors import Unavailable
from services.providers.clusterapi import openshift
from services.providers.clusterapi.conflicts import write_if
from services.providers.clusterapi.deletion import MachineDeletion
from services.providers.clusterapi.family import Family, read_family
from services.providers.clusterapi.marks import KEPT, LOWERED, MARK, TAKEN_LABEL, hold
from services.providers.clusterapi.variants import Variant, count_path, variant_of
from services.providers.protocol import Deletion

LOWERING = "lowering-after-generation-"
UNCONFIRMED_WAIT_S = 3
"""For an OpenShift MachineSet's cache, where the set cannot be made to show what it has seen."""


def deletion_for(family: Family | None, write: Write) -> type[MachineDeletion]:
    match family and variant_of(family):
        case Variant.RANCHER:
            return RancherDeletion
        case Variant.AZURE_POOL:
            return AzurePoolDeletion
        case Variant.OPENSHIFT if write.after < write.before:
            return OpenShiftDeletion
        case _:
            return MachineDeletion


class RancherDeletion(MachineDeletion):
    """The scale subresource carries no annotation, so the mark goes first, with the generation.

    A later generation that has the lower count then shows that the write landed.
    """

    async def _send(self, family: Family, count: int, outcome: str) -> None:
        meta, patch = family.owner.metadata, self.api.kube.patch
        scale = partial(patch, count_path(family), {"spec": {"replicas": count}})
        if outcome == LOWERED:
            mark = {"metadata": self._mark(f"{LOWERING}{meta.generation}")}
            marked = await patch(family.path, mark, version=meta.resource_version)
            await scale(version=marked.resource_version)
            return
        # Rancher's webhook may have taken the lower count from a write that then conflicted.
        version = meta.resource_version
        if self._marked_at(family):
            version = (await scale(version=version)).resource_version
        await patch(family.path, {"metadata": self._mark(outcome)}, version=version)

    def _outcome(self, family: Family) -> str:
        if not self._marked_at(family):
            return super()._outcome(family)
        has_landed = self._has_moved_on(family) and family.owner.count == self.write.after
        return LOWERED if has_landed else ""

    def _may_lower(self, family: Family) -> bool:
        return not self._has_moved_on(family) and super()._may_lower(family)

    def _marked_at(self, family: Family) -> str:
        return super()._outcome(family).partition(LOWERING)[2]

    def _has_moved_on(self, family: Family) -> bool:
        return self._marked_at(family) not in ("", str(family.owner.metadata.generation))


class AzurePoolDeletion(MachineDeletion):
    """The point of no return is the annotation: the provider copies it, and then acts on it."""

    async def begin(self, read: Family) -> None:
        await write_if(read, partial(self._may_go, read), self._hold, reread=True)

    async def _finish(self) -> Deletion:
        if machine := await self._find():
            meta = machine.metadata
            is_held = MARK in meta.finalizers and meta.annotations.get(MARK) == self.write.id
            if is_held and not meta.deletion_timestamp:
                await self._delete_as_read(meta)
        return await super()._finish()


class OpenShiftDeletion(MachineDeletion):
    """A deleted Machine is replaced at once, so it is annotated, and the lower count deletes it.

    The set must see the annotation before the count, or it picks by its policy. So the update that
    annotates the Machine also takes one of its template's labels off, and the set's status then
    shows one fully labelled replica fewer. The point of no return is the count.
    """

    async def begin(self, read: Family) -> None:
        if not await write_if(read, partial(self._may_go, read), self._hold):
            return
        held = await self._await(self._is_noticed)
        if held and self._is_held(held) and TAKEN_LABEL not in self._meta(held).annotations:
            await asyncio.sleep(UNCONFIRMED_WAIT_S)
        await write_if(read, partial(self._may_go_on, read), self._commit, reread=True)

    async def _hold(self, family: Family) -> None:
        machine = self._machine(family)
        assert machine is not None
        await hold(
            self.api, machine.metadata, self.write.id, openshift.spare_label(family, machine)
        )

    async def _commit(self, family: Family) -> None:
        if self._is_noticed(family) and len(family.alive) <= self.write.before:
            await self._send(family, self.write.after, LOWERED)
        else:
            # Were it spared, a set that is far behind could yet see its annotation, and pick it.
            await self._delete(family)

    def _is_noticed(self, family: Family) -> bool:
        return not self._is_held(family) or openshift.has_counted(family)

    async def _finish(self) -> Deletion:
        family = await read_family(self.api, self.group)
        if family and not self._outcome(family):
            # This changes the set's version, so a frozen leader's lower count cannot land.
            await self._write(family, family.owner.count, KEPT)
        elif family and self._outcome(family) == LOWERED:
            await self._see_through()
        return await super()._finish()

    async def _see_through(self) -> None:
        family = await self._await(lambda family: family.is_observed)
        if family and not family.is_observed:
            # Deleted now, it would be replaced, and the lower count would then cost another.
            raise Unavailable(f"OpenShift has yet to act on the lower count of {self.group}")
        # The set may have picked a failed Machine that has no node, or its count was raised again.
        if (machine := await self._find()) and not machine.metadata.deletion_timestamp:
            await self._delete_as_read(machine.metadata)

    async def _lower(self) -> bool:
        family = await read_family(self.api, self.group)
        return family is not None and self._outcome(family) == LOWERED
