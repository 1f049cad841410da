"""Discovery: where a kind is served, and which kinds can be scaled."""

import asyncio
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

from events.workloads import Ref
from services.kube.client import Kube, NotFound
from services.kube.objects import Resource, Wire

REMEMBER_S = 25


class _Version(Wire):
    group_version: str = ""


class _Group(Wire):
    name: str = ""
    versions: tuple[_Version, ...] = ()
    """The preferred one is first."""


class _Groups(Wire):
    groups: tuple[_Group, ...] = ()


class _Resource(Wire):
    name: str = ""
    kind: str = ""
    namespaced: bool = True


class _Resources(Wire):
    resources: tuple[_Resource, ...] | None = None


class Served(NamedTuple):
    group: str
    kind: str
    resource: Resource
    scales: bool
    """Whether it is namespaced and has a scale subresource."""

    def path(self, ref: Ref) -> str:
        return self.resource.path(f"{ref.namespace}/{quote(ref.name, safe='')}")


class Kinds:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._known: dict[tuple[str, str], Served] = {}
        self._asked_at: dict[str, float] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def find(self, ref: Ref) -> Served | None:
        """In any version, as the HPA does. Only the built-in kinds are known for good."""
        key = ref.group, ref.kind
        async with self._locks.setdefault(ref.group, asyncio.Lock()):
            known, now = self._known.get(key), asyncio.get_running_loop().time()
            is_due = now - self._asked_at.get(ref.group, -REMEMBER_S) >= REMEMBER_S
            if is_due and not (known and known.scales and ref.group == "apps"):
                await self._learn(ref.group, await self.versions(ref.group))
                self._asked_at[ref.group] = now
        return self._known.get(key)

    async def versions(self, group: str) -> list[str]:
        if not group:
            return ["v1"]
        found = await self._kube.find(f"/apis/{group}", _Group)
        return [each.group_version for each in found.versions] if found else []

    async def groups(self) -> dict[str, list[str]]:
        """Each with its versions."""
        listed = (await self._kube.get("/apis", _Groups)).groups
        return {"": ["v1"]} | {g.name: [each.group_version for each in g.versions] for g in listed}

    async def scalable(self, group: str, versions: list[str]) -> list[Served]:
        await self._learn(group, versions)
        return [each for each in self._known.values() if each.scales and each.group == group]

    async def _learn(self, group: str, versions: list[str]) -> None:
        # A metrics API lists every metric as a resource, and none of them scales.
        for version in () if group.endswith("metrics.k8s.io") else reversed(versions):
            with suppress(NotFound):
                root = "/apis" if group else "/api"
                listed = (await self._kube.get(f"{root}/{version}", _Resources)).resources or ()
                names = {each.name for each in listed}
                for each in (each for each in listed if "/" not in each.name):
                    scales = each.namespaced and f"{each.name}/scale" in names
                    served = Served(group, each.kind, Resource(version, each.name), scales)
                    self._known[group, each.kind] = served
