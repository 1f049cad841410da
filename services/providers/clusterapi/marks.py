"""The marks that a removal puts on Cluster API's objects, and clearing those left behind."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from services.errors import Unavailable
from services.kube.client import NotFound
from services.kube.objects import Meta, Object
from services.providers.clusterapi.api import DEPLOYMENT, MACHINE, SCALABLE, Api
from services.providers.clusterapi.selection import Selection
from services.providers.clusterapi.wire import Scalable

MARK = "tidemark.dev/removal"
"""A Machine's finalizer, and the annotation that holds the removal's id there and on its group."""
LOWERED, KEPT = "lowered", "kept"

IsOpen = Callable[[str], Awaitable[bool]]


async def hold(api: Api, machine: Meta, write: str) -> Meta:
    # A MachinePool's provider picks its own victim, and can be guided only by this annotation.
    delete_key = api.key("delete-machine")
    marks = {
        "finalizers": [*_others(machine), MARK],
        "annotations": {MARK: write, delete_key: machine.annotations.get(delete_key, write)},
    }
    path = api.path(MACHINE, machine.key)
    return await api.kube.patch(path, {"metadata": marks}, version=machine.resource_version)


async def release(api: Api, machine: Meta) -> None:
    if MARK not in (*machine.finalizers, *machine.annotations):
        return
    notes: dict[str, None] = {MARK: None}
    delete_key = api.key("delete-machine")
    is_ours = machine.annotations.get(delete_key) == machine.annotations.get(MARK)
    if is_ours and not machine.deletion_timestamp:
        notes[delete_key] = None
    change = {"metadata": {"finalizers": _others(machine), "annotations": notes}}
    await api.kube.patch(api.path(MACHINE, machine.key), change, version=machine.resource_version)


async def tidy_group(api: Api, group: str, is_open: IsOpen) -> None:
    kind, _, key = group.partition("/")
    if found := await api.kube.find(api.path(kind, key), Object):
        await _tidy(api, kind, found.metadata, is_open)


async def tidy_all(api: Api, selection: Selection, is_open: IsOpen) -> None:
    """Another cluster's Tidemark may share the namespace, and its groups' marks are its own."""
    failures = []
    for namespace in selection.namespaces:
        foreign: set[tuple[str, str]] = set()
        for kind in (each for each in (*SCALABLE, MACHINE) if each in api.resources):
            for each in await api.kube.list(api.path(kind, f"{namespace}/"), Scalable):
                meta = each.metadata
                owners = {(by.kind, f"{meta.namespace}/{by.name}") for by in meta.owner_references}
                is_group = kind != MACHINE and not meta.owner(DEPLOYMENT)
                is_ours = selection.covers(api, kind, each) if is_group else not owners & foreign
                if not is_ours:
                    foreign.add((kind, meta.key))
                    continue
                try:
                    await _tidy(api, kind, meta, is_open)
                except Unavailable as error:
                    failures.append(error)
    if failures:
        raise failures[0]


async def _tidy(api: Api, kind: str, meta: Meta, is_open: IsOpen) -> None:
    # A MachineSet has a copy of its MachineDeployment's mark, and keeps it once it is superseded.
    if MARK not in (*meta.annotations, *meta.finalizers):
        return
    if await is_open(meta.annotations.get(MARK, "").partition(" ")[0]):
        return
    with suppress(NotFound):
        if kind == MACHINE:
            await release(api, meta)
        else:
            change = {"metadata": {"annotations": {MARK: None}}}
            await api.kube.patch(api.path(kind, meta.key), change, version=meta.resource_version)


def _others(machine: Meta) -> list[str]:
    return [each for each in machine.finalizers if each != MARK]
