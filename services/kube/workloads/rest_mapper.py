"""Finds the resource that serves a kind, and whether that kind can be scaled."""

import asyncio
from typing import NamedTuple
from urllib.parse import quote

from events.workloads import Ref
from services.kube.client import Kube
from services.kube.discovery import api_resources, api_versions
from services.kube.objects import Resource

REMEMBER_S = 25


class RestMapping(NamedTuple):
    """The resource that serves one kind."""

    group: str
    kind: str
    resource: Resource
    scales: bool
    """Whether the resource is namespaced and has a scale subresource."""

    def path(self, ref: Ref) -> str:
        return self.resource.path(f"{ref.namespace}/{quote(ref.name, safe='')}")


class RestMapper:
    """Maps kinds to resources through API discovery, and caches the answers."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._known: dict[tuple[str, str], RestMapping] = {}
        self._asked_at: dict[str, float] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def find(self, ref: Ref) -> RestMapping | None:
        """Looks in every API version, as the HPA does. Only built-in kinds are cached for good."""
        key = ref.group, ref.kind
        async with self._locks.setdefault(ref.group, asyncio.Lock()):
            known, now = self._known.get(key), asyncio.get_running_loop().time()
            is_due = now - self._asked_at.get(ref.group, -REMEMBER_S) >= REMEMBER_S
            if is_due and not (known and known.scales and ref.group == "apps"):
                await self._learn(ref.group, await api_versions(self._kube, ref.group))
                self._asked_at[ref.group] = now
        return self._known.get(key)

    async def scalable(self, group: str, versions: list[str]) -> list[RestMapping]:
        await self._learn(group, versions)
        return [each for each in self._known.values() if each.scales and each.group == group]

    async def _learn(self, group: str, versions: list[str]) -> None:
        # A metrics API lists every metric as a resource, and none of them scales.
        for version in () if group.endswith("metrics.k8s.io") else reversed(versions):
            listed = await api_resources(self._kube, version)
            names = {each.name for each in listed}
            for each in (each for each in listed if "/" not in each.name):
                scales = each.namespaced and f"{each.name}/scale" in names
                mapping = RestMapping(group, each.kind, Resource(version, each.name), scales)
                self._known[group, each.kind] = mapping
