"""The writes to a target. Each is conditional on the version that was read.

A target is marked before its count falls, and unmarked as it rises or after, so that no crash
leaves a zero without a mark.
"""

from contextlib import suppress
from typing import Any

from events.workloads import TIDEMARK
from services.kube.client import Conflict, Denied, Kube
from services.kube.workloads.marks import MARKER, UNMARKED, SleepAnnotation, marked
from services.kube.workloads.targets import ATTEMPTS, Target, read_target


async def put_to_sleep(kube: Kube, target: Target, mark: SleepAnnotation) -> None:
    change = {"metadata": marked(target.ref, mark)}
    await _patch(kube, target, change, MARKER)
    for _ in range(ATTEMPTS):
        # The target's controller may answer the mark with a write of its own.
        now = await read_target(kube, target.mapping, target.ref)
        if now is None or now.meta.uid != target.meta.uid:
            break
        with suppress(Conflict):
            if now.replicas != target.replicas or now.deletes_volumes:
                await unmark(kube, now)  # The mark must not stay on someone else's zero.
                break
            if now.is_built_in:
                await _patch(kube, now, change | _count(0))
            else:
                await _scale(kube, now, 0)
            return
    raise Conflict(409, "it changed as it was being put to sleep")


async def wake(kube: Kube, target: Target, replicas: int) -> None:
    if target.is_built_in:
        # A webhook may get this combined write refused. The scale subresource is then tried.
        with suppress(Denied):
            await _patch(kube, target, {"metadata": UNMARKED} | _count(replicas))
            return
    await _scale(kube, target, replicas)
    for _ in range(ATTEMPTS):
        woken = await read_target(kube, target.mapping, target.ref)
        with suppress(Conflict):
            if woken and woken.is_marked:
                await unmark(kube, woken)
            return


async def unmark(kube: Kube, target: Target) -> None:
    await _patch(kube, target, {"metadata": UNMARKED})


def _count(replicas: int) -> dict[str, Any]:
    return {"spec": {"replicas": replicas}}


async def _patch(kube: Kube, target: Target, change: dict[str, Any], by: str = TIDEMARK) -> None:
    await kube.patch(target.path, change, version=target.meta.resource_version, manager=by)


async def _scale(kube: Kube, target: Target, replicas: int) -> None:
    path, version = f"{target.path}/scale", target.meta.resource_version
    await kube.patch(path, _count(replicas), version=version, manager=TIDEMARK)
