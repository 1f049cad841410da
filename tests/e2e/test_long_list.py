"""A list that outlasts the history of a real API server."""

import asyncio
import itertools
import random

import pytest

from services.common.tasks import race
from services.kube import client
from services.kube.client import Kube
from services.kube.http import connect
from services.kube.objects import PODS, Object
from services.kube.watch import Cache, Watch
from services.sandbox import control_plane, manifests
from tests.e2e.harness import eventually

SHORT_HISTORY = ["--etcd-compaction-interval=500ms", "--watch-cache-sizes=pods#0"]
"""The watch cache keeps 75 s whatever is asked. Without it, watches go by etcd's history too."""
AT_ONCE = {"gracePeriodSeconds": 0}


@pytest.fixture
async def kube(monkeypatch):
    usual = control_plane._api_flags
    monkeypatch.setattr(control_plane, "_api_flags", lambda *ports: usual(*ports) + SHORT_HISTORY)
    with control_plane.control_plane(schedules=False) as kubeconfig:
        async with connect(str(kubeconfig)) as connected:
            yield connected


class SlowList:
    """Holds each list's second page until its token has expired. Pods change meanwhile."""

    def __init__(self, kube):
        self._kube, self.watch = kube, kube.transport.watch
        self._pages, self._rounds = 0, itertools.count()

    async def request(self, method, path, query, body):
        send = self._kube.transport.request
        self._pages = self._pages + 1 if "continue" in query else 1
        if self._pages == 2:
            await self._change_pods(next(self._rounds))
            while (await send(method, path, query, body)).status != 410:
                await asyncio.sleep(0.1)
        return await send(method, path, query, body)

    async def _change_pods(self, number):
        """On the page that has been read, and on those to come."""
        for prefix in "az":
            await manifests.create(self._kube, manifests.pod(f"{prefix}-new-{number}"))
            await touch(self._kube, f"{prefix}-changed", number)
            if number == 0:
                await self._kube.delete(PODS.path(f"default/{prefix}-deleted"), AT_ONCE)


async def touch(kube, name, number):
    change = {"metadata": {"labels": {"touched": str(number)}}}
    await kube.patch(PODS.path(f"default/{name}"), change, version=None)


def versions(pods):
    metas = (pod.metadata for pod in pods)
    return {meta.name: meta.resource_version for meta in metas if meta.name != "busy"}


async def test_a_list_that_outlasts_the_servers_history_becomes_a_watch(kube, monkeypatch):
    async def keep_busy():
        for number in itertools.count():
            await touch(kube, "busy", number)
            await asyncio.sleep(0.05)

    for name in ("busy", *(f"{p}-{fate}" for p in "az" for fate in ("changed", "deleted", "same"))):
        await manifests.create(kube, manifests.pod(name))
    cache = Cache(lambda _: None)
    watch = Watch(Kube(SlowList(kube)), PODS.path(), Object, cache, random.Random(0), span_s=1)

    with monkeypatch.context() as small_pages:
        small_pages.setattr(client, "PAGE_SIZE", 3)
        await race(keep_busy(), watch.run(), eventually(lambda: watch.current_at))

    assert versions(cache.items.values()) == versions(await kube.list(PODS.path(), Object))
    assert {"a-new-0", "z-new-0"} <= versions(cache.items.values()).keys()
