"""The provider protocol, on a management cluster."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import NoReturn

from events.groups import Group, Machine, Origin, Veto, VetoKind
from events.ledger import Write
from services.kube.client import Conflict, Denied, NotFound
from services.providers.clusterapi import marks
from services.providers.clusterapi.api import MACHINE, POOL, Api, discover
from services.providers.clusterapi.creation import Creation
from services.providers.clusterapi.deletion import MachineDeletion
from services.providers.clusterapi.family import Family, read_family
from services.providers.clusterapi.groups import group_of, machines_of
from services.providers.clusterapi.mirror import Mirror
from services.providers.clusterapi.selection import Selection
from services.providers.clusterapi.wire import InfrastructureStatus, Scalable, WireMachine
from services.providers.protocol import (
    Aim,
    Deletion,
    Inventory,
    IsWanted,
    Reading,
    Refused,
    Surroundings,
)

MOST_TRIES = 5

_GO_TIME = re.compile(r"\d{4}-\d\d-\d\d [\d:.]+ [+-]\d{4} ")
"""Cluster Autoscaler's value for the annotation. A person's is left alone."""


@asynccontextmanager
async def connect(around: Surroundings) -> AsyncIterator["ClusterApi"]:
    selection = Selection(around.nodes, around.discovery)
    async with AsyncExitStack() as stack:
        management = around.workload
        if around.cloud_config or around.cloud_config_authoritative:
            management = await stack.enter_async_context(around.connect(around.cloud_config))
        yield ClusterApi(await discover(management), selection, around)


@dataclass(frozen=True)
class FamilyReading(Reading):
    family: Family = field(kw_only=True)


class ClusterApi:
    lag_s = 0.0

    def __init__(self, api: Api, selection: Selection, around: Surroundings) -> None:
        self._api = api
        self._selection = selection
        self._around = around
        self._mirror: Mirror | None = None

    async def watch(self, inventory: Inventory) -> NoReturn:
        self._mirror = Mirror(self._api, self._selection, self._around, inventory)
        try:
            while True:
                await self._mirror.run()
        finally:
            self._mirror = None

    def current_at(self) -> float | None:
        return self._mirror.current_at() if self._mirror else None

    async def read(self, group: str) -> Reading | None:
        family = await read_family(self._api, group)
        with suppress(ValueError):  # The watcher is the one to report a malformed group.
            if family and (bounds := self._selection.bounds(self._api, family)):
                found = group_of(family, bounds, InfrastructureStatus(), self._around.now())
                return FamilyReading(found, machines_of(family), family.owner.writer, family=family)
        return None

    async def veto(self, reading: Reading, machine: Machine) -> Veto | None:
        found, paused = _family(reading).machine(machine.name), self._api.key("paused")
        if found and paused in found.metadata.annotations:
            return Veto(VetoKind.PROTECTED, f"Machine {machine.name} has the annotation {paused}")
        return min(reading.group.vetoes, key=lambda v: v.kind is VetoKind.SETTLING, default=None)

    async def resize(self, reading: Reading, write: Write) -> bool:
        family = _family(reading)
        if write.after > write.before:
            return await self._grow(family, write.after)
        # A pool's provider may be launching a machine right now, and would then pick any victim.
        is_safe = (
            family.kind != POOL
            and not reading.group.vetoes
            and len(family.alive) <= write.after
            and not any(map(self._goes_first, family.alive))
        )
        return is_safe and await self._set_count(family.path, family.owner, write.after)

    async def resized(self, group: str, write: Write) -> bool:
        family = await read_family(self._api, group)
        return family is not None and family.owner.count == write.after

    async def delete(self, reading: Reading, machine: Machine, write: Write) -> Deletion:
        deletion = self._deletion(reading.group.name, machine.name, machine.uid, write)
        try:
            await deletion.begin(_family(reading))
        except Denied as denial:
            if await deletion.finish() is Deletion.SPARED:
                raise Refused(str(denial)) from None
        return await deletion.finish()

    async def deleted(self, group: str, machine: str, uid: str, write: Write) -> Deletion:
        return await self._deletion(group, machine, uid, write).finish()

    async def steer(self, group: Group, aim: Aim) -> bool:
        """Cluster API's rollouts keep no count of their own, so no group here has a keeper."""
        return False

    async def tidy(self, is_open: marks.IsOpen, group: str | None) -> None:
        if group:
            await marks.tidy_group(self._api, group, is_open)
        else:
            await marks.tidy_all(self._api, self._selection, is_open)

    async def pardon(self, reading: Reading, machine: Machine) -> None:
        """Take off the mark that Cluster Autoscaler put on a Machine that it never deleted."""
        found, doomed = _family(reading).machine(machine.name), self._api.key("delete-machine")
        if found and _GO_TIME.match(found.metadata.annotations.get(doomed, "")):
            meta, change = found.metadata, {"metadata": {"annotations": {doomed: None}}}
            path = self._api.path(MACHINE, meta.key)
            await self._api.kube.patch(path, change, version=meta.resource_version)

    async def create_group(self, origin: Origin, max_size: int, most: int) -> None:
        await Creation(self._api, self._selection).create(origin, max_size, most)

    async def delete_group(self, group: str, is_wanted: IsWanted) -> None:
        await Creation(self._api, self._selection).delete(group, self._around.now(), is_wanted)

    def _deletion(self, group: str, machine: str, uid: str, write: Write) -> MachineDeletion:
        now = self._around.now
        return MachineDeletion(self._api, now, self._selection, group, machine, uid, write)

    def _goes_first(self, machine: WireMachine) -> bool:
        """Whether a set would delete this Machine before one that it made a moment ago."""
        status = machine.status
        is_unhealthy = status.says("NodeHealthy", "False") or status.says(
            "HealthCheckSucceeded", "False"
        )
        is_doomed = self._api.key("delete-machine") in machine.metadata.annotations
        return status.node_ref is not None and (is_unhealthy or is_doomed or bool(status.failure))

    async def _grow(self, family: Family, count: int) -> bool:
        """A busy group's status changes all the time. Only a new spec or bounds stop growth."""
        owner: Scalable | None = family.owner
        read = family.owner.metadata
        for _ in range(MOST_TRIES):
            if owner is None or owner.metadata.generation != read.generation:
                break
            if owner.metadata.annotations != read.annotations:
                break
            if await self._set_count(family.path, owner, count):
                return True
            owner = await self._api.kube.find(family.path, Scalable)
        return False

    async def _set_count(self, path: str, read: Scalable, count: int) -> bool:
        try:
            change = {"spec": {"replicas": count}}
            await self._api.kube.patch(path, change, version=read.metadata.resource_version)
        except (Conflict, NotFound):
            return False
        except Denied as denial:
            raise Refused(str(denial)) from None
        return True


def _family(reading: Reading) -> Family:
    assert isinstance(reading, FamilyReading)
    return reading.family
