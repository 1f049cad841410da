"""Wakes everything that Tidemark put to sleep, with no log and no running Tidemark."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from events.workloads import Ref
from services.actuator.workloads import writes
from services.actuator.workloads.conditions import Conditioned, set_condition
from services.errors import Unavailable
from services.kube.client import Conflict, Denied, Kube
from services.kube.workloads.hpas import HPAS, OPT_IN, WireHpa
from services.kube.workloads.kinds import Kinds
from services.kube.workloads.marks import read_mark
from services.kube.workloads.strays import find_marked
from services.kube.workloads.targets import read_target


@dataclass
class Released:
    """Sentences for the operator."""

    woken: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


async def wake_all(kube: Kube, *, dry_run: bool = False) -> Released:
    kinds, done = Kinds(kube), Released()
    least = await _minimums(kube)
    for ref in dict.fromkeys([*await find_marked(kube, kinds), *least]):
        try:
            if replicas := await _wake(kube, kinds, ref, least.get(ref), dry_run):
                done.woken.append(
                    f"{'Would wake' if dry_run else 'Woke'} {ref.whole} to {replicas}."
                )
        except Unavailable as error:
            done.failed.append(
                f"{ref.whole} may still be asleep, since {error}. Scale it up yourself."
            )
    if not dry_run:
        await _clear_conditions(kube)
    return done


async def _minimums(kube: Kube) -> dict[Ref, int]:
    """Of the HPAs that Tidemark has dealt with. Their targets may have lost the label."""
    try:
        hpas = await kube.list(HPAS.path(), WireHpa)
    except Denied:
        return {}
    return {
        each.spec.scale_target_ref.within(each.metadata.namespace): max(1, each.spec.min_replicas)
        for each in hpas
        if OPT_IN in each.metadata.annotations
    }


async def _wake(kube: Kube, kinds: Kinds, ref: Ref, least: int | None, dry_run: bool) -> int:
    """Returns the size that it woke to, or 0 if it was not asleep."""
    served = await kinds.find(ref)
    for _ in range(writes.ATTEMPTS):
        if not (served and served.scales and (target := await read_target(kube, served, ref))):
            return 0
        replicas = (least or read_mark(target.meta).replicas) if target.is_asleep else 0
        with suppress(Conflict):
            if replicas and not dry_run:
                await writes.wake(kube, target, replicas)
            elif target.is_marked and not dry_run:
                await writes.unmark(kube, target)
            return replicas
    raise Unavailable("it keeps changing")


async def _clear_conditions(kube: Kube) -> None:
    with suppress(Denied):
        for listed in await kube.list(HPAS.path(), Conditioned):
            for _ in range(writes.ATTEMPTS if listed.ours else 0):
                with suppress(Conflict):
                    if hpa := await kube.find(HPAS.path(listed.metadata.key), Conditioned):
                        await set_condition(kube, hpa, None, datetime.now(UTC))
                    break
