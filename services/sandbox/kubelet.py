"""Stands in for every node's kubelet, so that the real scheduler and Eviction API can work."""

import asyncio
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from services.kube.client import Conflict, Kube, NotFound
from services.kube.objects import NODES, PODS
from services.kube.quantities import parse_resources
from services.sandbox.informer import Informer
from services.sandbox.wire import Json, Pod, timestamp
from services.sandbox.workqueue import WorkQueue

STOP_SECONDS = "sandbox.tidemark.dev/stop-seconds"
"""A pod annotation: how long this pod takes to stop."""


class Kubelet:
    """Runs bound pods after `start_s`, and removes terminating ones after `stop_s`."""

    def __init__(
        self,
        kube: Kube,
        *,
        now: Callable[[], datetime],
        rng: random.Random,
        start_s: float = 0,
        stop_s: float = 0,
        watch_span_s: int = 3600,
    ) -> None:
        self.start_s = start_s
        self.stop_s = stop_s
        self.pods = Informer(kube, PODS, Pod)
        self._kube = kube
        self._now = now
        self._rng = rng
        self._watch_span_s = watch_span_s
        self._due_at: dict[str, tuple[tuple[str, bool], float]] = {}
        self._queue = WorkQueue(self._reconcile)
        self.pods.on_change.append(self._notice)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.pods.run(self._rng, self._watch_span_s))
            tasks.create_task(self._queue.run())

    def _notice(self, pod: Pod) -> None:
        meta = pod.metadata
        stopping = meta.deletion_timestamp is not None
        waiting = pod.spec.node_name and (stopping or pod.status.phase == "Pending")
        if not waiting or meta.key not in self.pods.items:
            self._due_at.pop(meta.key, None)
            return
        step = (meta.uid, stopping)
        if meta.key not in self._due_at or self._due_at[meta.key][0] != step:
            stop_s = float(meta.annotations.get(STOP_SECONDS, self.stop_s))
            delay_s = stop_s if stopping else self.start_s
            self._due_at[meta.key] = step, asyncio.get_running_loop().time() + delay_s
            self._queue.add(meta.key, delay_s)

    async def _reconcile(self, key: str) -> float | None:
        if key not in self._due_at:
            return None
        (uid, stopping), due_at = self._due_at[key]
        if (left_s := due_at - asyncio.get_running_loop().time()) > 0:
            return left_s
        if stopping:
            with suppress(NotFound, Conflict):
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
                await self._kube.delete(PODS.path(key), options)
        else:
            await self._kube.patch(f"{PODS.path(key)}/status", self._running(), version=None)
        return None

    def _running(self) -> Json:
        at = timestamp(self._now())
        conditions = [
            {"type": kind, "status": "True", "lastTransitionTime": at}
            for kind in ("PodScheduled", "Initialized", "ContainersReady", "Ready")
        ]
        return {"status": {"phase": "Running", "startTime": at, "conditions": conditions}}


async def register_node(
    kube: Kube,
    name: str,
    *,
    provider_id: str,
    capacity: Mapping[str, str],
    now: datetime,
    reserved: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    taints: Sequence[Json] = (),
    kubelet_version: str = "",
) -> None:
    """Create a Ready node whose allocatable is `capacity` less `reserved`. It can be repeated."""
    capacity = {"pods": "110", **capacity}
    well_known = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
    }
    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {**well_known, **(labels or {})},
            "annotations": dict(annotations or {}),
        },
        "spec": {"providerID": provider_id, "taints": list(taints)},
        "status": {
            "capacity": capacity,
            "allocatable": _less(capacity, reserved or {}),
            "conditions": _readiness(True, now),
            "nodeInfo": {"kubeletVersion": kubelet_version},
        },
    }
    with suppress(Conflict):
        await kube.create(NODES.path(), node)


async def set_node_ready(kube: Kube, name: str, ready: bool, now: datetime) -> None:
    change = {"status": {"conditions": _readiness(ready, now)}}
    await kube.patch(f"{NODES.path(name)}/status", change, version=None)


def _readiness(ready: bool, now: datetime) -> list[Json]:
    return [
        {
            "type": "Ready",
            "status": str(ready),
            "reason": "KubeletReady" if ready else "KubeletNotReady",
            "lastHeartbeatTime": timestamp(now),
            "lastTransitionTime": timestamp(now),
        }
    ]


def _less(capacity: Mapping[str, str], reserved: Mapping[str, str]) -> dict[str, str]:
    whole = parse_resources(capacity)
    left = {
        name: f"{max(whole[name] - amount, 0)}{'m' if name == 'cpu' else ''}"
        for name, amount in parse_resources(reserved).items()
        if name in whole
    }
    return {**capacity, **left}
