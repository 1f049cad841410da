"""Finds every marked target in the cluster, with no help from a log or an HPA."""

from collections.abc import Collection
from typing import NamedTuple

from events.workloads import Ref
from services.common.errors import Unavailable
from services.kube.client import Denied, Kube, NotFound
from services.kube.discovery import api_groups
from services.kube.objects import Object
from services.kube.workloads.kinds import Kinds, Served
from services.kube.workloads.marks import LABEL


class FoundTargets(NamedTuple):
    found: list[Ref]
    missed: dict[str, Unavailable]
    """The API groups that may hold more."""


async def find_marked(kube: Kube, kinds: Kinds, only: Collection[str] = ()) -> FoundTargets:
    """In these API groups, or in all. One that is down, or one broken kind, hides only its own."""
    search = FoundTargets([], {})
    for group, versions in (await api_groups(kube)).items():
        try:
            scalable = await kinds.scalable(group, versions) if group in only or not only else []
        except Unavailable as error:
            search.missed[group] = error
            continue
        for served in scalable:
            await _look(kube, served, search)
    return search


async def _look(kube: Kube, served: Served, search: FoundTargets) -> None:
    try:
        items = await kube.list(served.resource.path(), Object, {"labelSelector": LABEL})
    except Unavailable as error:
        # Most custom kinds are closed to Tidemark, which puts to sleep only what it can list.
        if served.group == "apps" or not isinstance(error, Denied | NotFound):
            search.missed[served.group] = error
    else:
        metas = (each.metadata for each in items)
        search.found.extend(Ref(served.group, served.kind, m.namespace, m.name) for m in metas)
