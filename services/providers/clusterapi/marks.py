"""The marks that a removal puts on Cluster API's objects, and clearing those left behind."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from services.common.errors import Unavailable
from services.kube.client import Conflict, NotFound
from services.kube.objects import Meta, Object
from services.providers.clusterapi.api import DEPLOYMENT, MACHINE, SCALABLE, Api
from services.providers.clusterapi.selection import Selection
from services.providers.clusterapi.wire import Scalable

MARK = "tidemark.dev/removal"
"""A Machine's finalizer, and the annotation that holds the removal's id there and on its group."""
TAKEN_LABEL = "tidemark.dev/removal-label"
"""A label that a removal took off a Machine, as key=value, so that any process can put it back."""
LOWERED, KEPT = "lowered", "kept"
MOST_TRIES = 8
"""For a write that conflicts. A controller writes an object's status at most once a second."""

IsOpen = Callable[[str], Awaitable[bool]]


class GroupMark(NamedTuple):
    """What the annotation `MARK` says on a group: which write set its count, and for whom."""

    write: str
    outcome: str = ""
    machines: tuple[str, ...] = ()
    """Named only by a batch."""

    def __str__(self) -> str:
        return " ".join((self.write, self.outcome, *self.machines))


def parse_group_mark(text: str) -> GroupMark:
    write, outcome, *machines = [*text.split(), "", ""]
    return GroupMark(write, outcome, tuple(filter(None, machines)))


async def mark_machine(api: Api, machine: Meta, write: str, take_label: str = "") -> None:
    # A MachinePool's provider and OpenShift pick the victim, guided only by this annotation.
    delete_key = api.key("delete-machine")
    annotations = {MARK: write, delete_key: machine.annotations.get(delete_key) or write}
    marks: dict[str, object] = {"finalizers": [*_others(machine), MARK], "annotations": annotations}
    if take_label:
        annotations[TAKEN_LABEL] = f"{take_label}={machine.labels[take_label]}"
        marks["labels"] = {take_label: None}
    await _patch(api, MACHINE, machine, marks)


async def touch(api: Api, machine: Meta, write: str) -> Meta:
    """Change the Machine's version, with a mark that no controller acts on."""
    return await _patch(api, MACHINE, machine, {"annotations": {MARK: write}})


async def unmark_machine(api: Api, machine: Meta) -> None:
    if MARK not in (*machine.finalizers, *machine.annotations):
        return
    annotations: dict[str, None] = {MARK: None}
    marks: dict[str, object] = {"finalizers": _others(machine), "annotations": annotations}
    delete_key = api.key("delete-machine")
    is_ours = machine.annotations.get(delete_key) == machine.annotations.get(MARK)
    if is_ours and not machine.deletion_timestamp:
        annotations[delete_key] = None
    if taken := machine.annotations.get(TAKEN_LABEL):
        key, _, value = taken.partition("=")
        annotations[TAKEN_LABEL], marks["labels"] = None, {key: value}
    await _patch(api, MACHINE, machine, marks)


async def tidy_group(api: Api, group: str, is_open: IsOpen) -> None:
    kind, _, key = group.partition("/")
    for _ in range(MOST_TRIES):
        with suppress(Conflict):
            if found := await api.find(kind, key, Object):
                await _tidy(api, kind, found.metadata, is_open)
            return
    raise Unavailable(f"{group} keeps changing")


async def tidy_all(api: Api, selection: Selection, is_open: IsOpen) -> None:
    """Another cluster's Tidemark may share the namespace, and its groups' marks are its own."""
    failures = []
    for namespace in selection.namespaces:
        foreign: set[tuple[str, str]] = set()
        for kind in (each for each in (*SCALABLE, MACHINE) if each in api.resources):
            for each in await api.list(kind, f"{namespace}/", Scalable):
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
            await unmark_machine(api, meta)
        else:
            await _patch(api, kind, meta, {"annotations": {MARK: None}})


async def _patch(api: Api, kind: str, meta: Meta, change: Mapping[str, object]) -> Meta:
    path = api.path(kind, meta.key)
    return await api.kube.patch(path, {"metadata": change}, version=meta.resource_version)


def _others(machine: Meta) -> list[str]:
    return [each for each in machine.finalizers if each != MARK]
