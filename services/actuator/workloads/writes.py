"""The writes to a target. Each is conditional on the version that was read.

A built-in kind takes its count and its mark in one write. Any other is marked before its count
falls and unmarked after it rises, so that no crash leaves a zero without a mark.
"""

from typing import Any

from events.workloads import TIDEMARK
from services.kube.client import Conflict, Kube
from services.kube.workloads.marks import UNMARKED, Mark, marked
from services.kube.workloads.targets import Scale, Target, read_target

ATTEMPTS = 5


async def put_to_sleep(kube: Kube, target: Target, mark: Mark) -> None:
    change = {"metadata": marked(target.ref, mark)}
    if target.is_built_in:
        await _patch(kube, target, change | _count(0))
        return
    await _patch(kube, target, change)
    for _ in range(ATTEMPTS):
        # Its controller may answer the mark with a write of its own.
        scale = await kube.get(f"{target.path}/scale", Scale)
        if scale.spec.replicas != target.replicas:
            break
        try:
            await _scale(kube, target, 0, scale.metadata.resource_version)
            return
        except Conflict:
            continue
    # No count of ours has landed, so the mark must not claim a zero that is someone else's.
    await kube.patch(target.path, {"metadata": UNMARKED}, version=None, manager=TIDEMARK)
    raise Conflict(409, "its count changed as it was being put to sleep")


async def wake(kube: Kube, target: Target, replicas: int) -> None:
    if target.is_built_in:
        await _patch(kube, target, {"metadata": UNMARKED} | _count(replicas))
        return
    await _scale(kube, target, replicas, target.meta.resource_version)
    for _ in range(ATTEMPTS):
        woken = await read_target(kube, target.served, target.ref)
        try:
            if woken and woken.is_marked:
                await unmark(kube, woken)
            return
        except Conflict:
            continue


async def unmark(kube: Kube, target: Target) -> None:
    await _patch(kube, target, {"metadata": UNMARKED})


def _count(replicas: int) -> dict[str, Any]:
    return {"spec": {"replicas": replicas}}


async def _patch(kube: Kube, target: Target, change: dict[str, Any]) -> None:
    await kube.patch(target.path, change, version=target.meta.resource_version, manager=TIDEMARK)


async def _scale(kube: Kube, target: Target, replicas: int, version: str) -> None:
    await kube.patch(f"{target.path}/scale", _count(replicas), version=version, manager=TIDEMARK)
