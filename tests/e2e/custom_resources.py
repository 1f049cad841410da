"""CRDs that a test installs while Tidemark runs. They are deleted again afterwards."""

import asyncio
import os
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import yaml

from services.kube.client import NotFound
from services.kube.objects import Object
from services.sandbox.crds import CRDS, schemaless_crd
from tests.e2e.harness import PATIENCE_S


def crd_of(resource, kind, scope):
    """The project's own, if TIDEMARK_TEST_OPTIONAL_CRDS names a folder of GROUP_PLURAL.yaml."""
    if folder := os.environ.get("TIDEMARK_TEST_OPTIONAL_CRDS"):
        name = f"{resource.api_version.partition('/')[0]}_{resource.plural}.yaml"
        return yaml.safe_load(Path(folder, name).read_text())
    crd = schemaless_crd(resource, kind, {"status": {}})
    crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for a test"}
    crd["spec"]["scope"] = scope
    return crd


@asynccontextmanager
async def installed(kube, resource, kind, scope="Namespaced"):
    """Gives a function that creates an object of the kind, and returns its path."""

    async def create(name, spec):
        inside = "default/" if scope == "Namespaced" else ""
        meta = {"name": name}
        body = {"apiVersion": resource.api_version, "kind": kind, "metadata": meta, "spec": spec}
        await kube.create(resource.path(inside), body)
        return resource.path(inside + name)

    path = CRDS.path((await kube.create(CRDS.path(), crd_of(resource, kind, scope))).name)
    try:
        await answers(lambda: kube.list(resource.path(), Object), lambda listed: listed == [])
        yield create
    finally:
        await kube.delete(path)
        await answers(lambda: kube.find(path, Object), lambda found: found is None)


async def answers(ask, is_awaited):
    async with asyncio.timeout(PATIENCE_S):
        while True:
            with suppress(NotFound):
                if is_awaited(answer := await ask()):
                    return answer
            await asyncio.sleep(0.1)
