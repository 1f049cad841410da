"""Finds every marked target in the cluster, with no help from a log or an HPA."""

from events.workloads import Ref
from services.kube.client import Denied, Kube, NotFound
from services.kube.objects import Object
from services.kube.workloads.kinds import Kinds
from services.kube.workloads.marks import LABEL


async def find_marked(kube: Kube, kinds: Kinds) -> list[Ref]:
    found = []
    for served in await kinds.scalable():
        try:
            items = await kube.list(served.resource.path(), Object, {"labelSelector": LABEL})
        except (Denied, NotFound):
            continue  # Tidemark puts to sleep only what it can list.
        metas = (each.metadata for each in items)
        found += [Ref(served.group, served.kind, each.namespace, each.name) for each in metas]
    return found
