"""Conditional writes that retry, since most conflicts are only with a controller's status write."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from services.kube.client import Conflict, NotFound
from services.providers.clusterapi.api import POOL
from services.providers.clusterapi.group_objects import GroupObjects, read_objects
from services.providers.clusterapi.marks import MARK, MOST_TRIES
from services.providers.clusterapi.wire import Scalable
from services.providers.options import OWN_PREFIX


async def write_if(
    read: GroupObjects,
    is_allowed: Callable[[GroupObjects], bool],
    write: Callable[[GroupObjects], Awaitable[object]],
    *,
    reread: bool = False,
) -> bool:
    """Whether `write` landed. After each conflict the group is read and judged again."""
    for attempt in range(MOST_TRIES):
        objects = await read_objects(read.api, read.name) if attempt or reread else read
        if objects is None or is_edited(read, objects.owner) or not is_allowed(objects):
            break
        with suppress(Conflict, NotFound):
            await write(objects)
            return True
    return False


def is_edited(read: GroupObjects, owner: Scalable) -> bool:
    """Whether someone has changed what the group should be, such as its count or its bounds."""

    def settings(group: Scalable) -> object:
        meta, prefixes = group.metadata, (OWN_PREFIX, read.api.key(""))
        annotations = {
            k: v for k, v in meta.annotations.items() if k.startswith(prefixes) and k != MARK
        }
        # A pool lists its instances in its spec, so its generation moves with each of them.
        spec = (group.count, group.spec.template) if read.kind == POOL else meta.generation
        return meta.uid, spec, annotations

    return settings(owner) != settings(read.owner)
