"""Creates and deletes whole MachineDeployments. It reads the API server, never a cache."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from events.groups import Origin
from services.common.errors import Unavailable
from services.kube.client import Conflict, Denied, NotFound
from services.providers.clusterapi import vetoes
from services.providers.clusterapi.api import DEPLOYMENT, Api, served
from services.providers.clusterapi.catalogue import templates_for
from services.providers.clusterapi.group_objects import GroupObjects, read_objects
from services.providers.clusterapi.marks import MOST_TRIES
from services.providers.clusterapi.new_deployment import CATALOGUE, NewDeployment
from services.providers.clusterapi.origin import origin_of
from services.providers.clusterapi.selection import Selection
from services.providers.clusterapi.wire import Infrastructure, Scalable
from services.providers.options import own_tags
from services.providers.protocol import IsWanted, Refused


@dataclass(frozen=True)
class GroupProvisioner:
    """Creates a MachineDeployment from a base group, and deletes an empty one that it created."""

    api: Api
    selection: Selection

    async def create(self, origin: Origin, max_size: int, max_groups: int) -> None:
        try:
            new, spec = await self._new_deployment(origin)
            if not await self._exists(new, max_groups):
                place = self.api.path(DEPLOYMENT, f"{new.base.metadata.namespace}/")
                await self.api.kube.create(place, new.manifest(spec, max_size))
        except Denied as denial:
            raise Refused(str(denial)) from None

    async def delete(self, group: str, now: datetime, is_wanted: IsWanted) -> None:
        for _ in range(MOST_TRIES):
            with suppress(Conflict, NotFound):
                return await self._delete_as_read(group, now, is_wanted)
        raise Refused("it changed each time that it was to be deleted")

    async def _delete_as_read(self, group: str, now: datetime, is_wanted: IsWanted) -> None:
        objects = await read_objects(self.api, group)
        if objects is None or objects.owner.metadata.deletion_timestamp:
            return
        if objection := self._objection(objects, now):
            raise Refused(objection)
        if not await is_wanted(own_tags(objects.owner.metadata.annotations)):
            raise Refused("it is needed again, or removals have been halted")
        # The resourceVersion covers the group's count, its bounds and, by its status, its Machines.
        meta = objects.owner.metadata
        unchanged = {"uid": meta.uid, "resourceVersion": meta.resource_version}
        try:
            await self.api.kube.delete(objects.path, {"preconditions": unchanged})
        except Denied as denial:
            raise Refused(str(denial)) from None

    def _objection(self, objects: GroupObjects, now: datetime) -> str:
        if origin_of(objects.kind, objects.owner.metadata) is None:
            return "Tidemark did not create it"
        if (bounds := self._bounds(objects)) is None:
            return "it is no longer Tidemark's to size"
        if bounds[0]:
            return f"it has a minimum size of {bounds[0]}"
        counted = (each.count or each.status.replicas for each in (objects.owner, *objects.sets))
        if objects.machines or any(counted):
            return "it has machines, or has been asked for some"
        return next((veto.detail for veto in vetoes.vetoes(objects, now)), "")

    def _bounds(self, objects: GroupObjects) -> tuple[int, int] | None:
        try:
            return self.selection.bounds(self.api, objects)
        except ValueError:
            return None

    async def _new_deployment(self, origin: Origin) -> tuple[NewDeployment, dict[str, Any]]:
        objects = await read_objects(self.api, origin.base)
        if objects is None or self._bounds(objects) is None:
            raise Refused(f"its base, {origin.base}, is gone or is no longer Tidemark's to size")
        if paused := vetoes.pause_reason(objects):
            raise Refused(paused)
        template = await self._template(objects, origin.machine_type)
        whole = await self.api.kube.get(objects.path, dict[str, Any])
        base = msgspec.convert(whole, Scalable)
        if base.metadata.generation != objects.owner.metadata.generation:
            raise Unavailable(f"{origin.base} changed while it was being read")
        return NewDeployment(self.api, self.selection, base, template.metadata), whole["spec"]

    async def _template(self, objects: GroupObjects, name: str) -> Infrastructure:
        reference = objects.owner.spec.template.spec.infrastructure_ref
        resource = (await served(self.api.kube, reference.group)).get(reference.kind)
        key = f"{objects.owner.metadata.namespace}/{name}"
        found = await self.api.kube.find(resource.path(key), Infrastructure) if resource else None
        if found is None or not templates_for(objects, [found]):
            raise Refused(f"{reference.kind} {key} is gone, or has lost its label {CATALOGUE}")
        return found

    async def _exists(self, new: NewDeployment, max_groups: int) -> bool:
        """Also enforces `max_groups`, since the log may not show the newest groups yet."""
        everyone = [
            each
            for namespace in self.selection.namespaces
            for each in await self.api.kube.list(
                self.api.path(DEPLOYMENT, f"{namespace}/"), Scalable
            )
        ]
        ours = [each for each in everyone if self._is_ours(each)]
        key = f"{new.base.metadata.namespace}/{new.name}"
        if namesake := next((each for each in everyone if each.metadata.key == key), None):
            if namesake.metadata.deletion_timestamp:
                raise Unavailable(f"the last {DEPLOYMENT} {key} is still being deleted")
            if namesake not in ours:
                raise Refused(f"{DEPLOYMENT} {key} exists, and is not Tidemark's")
            if self._bounds(GroupObjects(self.api, DEPLOYMENT, namesake, (), (), None)) is None:
                raise Refused(f"{DEPLOYMENT} {key} exists, and its maximum size is 0 or malformed")
            return True
        if sum(not each.metadata.deletion_timestamp for each in ours) >= max_groups:
            raise Refused(f"--max-autoprovisioned-node-group-count allows only {max_groups}")
        return False

    def _is_ours(self, owner: Scalable) -> bool:
        is_created = origin_of(DEPLOYMENT, owner.metadata) is not None
        return is_created and self.selection.covers(self.api, DEPLOYMENT, owner)
