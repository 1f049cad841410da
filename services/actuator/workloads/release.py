"""Wakes everything that Tidemark put to sleep, with no log and no running Tidemark."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from events.workloads import Ref
from services.actuator.workloads import writes
from services.actuator.workloads.hpa_reporter import WireHpaStatus, set_condition
from services.common.errors import Unavailable
from services.kube.client import Conflict, Denied, Kube
from services.kube.workloads.hpas import HPAS, OPT_IN, WireHpa
from services.kube.workloads.marks import LABEL, find_marked, read_mark
from services.kube.workloads.rest_mapper import RestMapper
from services.kube.workloads.targets import ATTEMPTS, read_target


@dataclass
class ReleaseReport:
    """What was done and what failed, as sentences for the operator."""

    done: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


async def wake_all(kube: Kube) -> ReleaseReport:
    """A workload, kind or API group that is broken keeps no other workload asleep."""
    mapper, outcome = RestMapper(kube), ReleaseReport()
    least, (marked, missed) = await _minimums(kube), await find_marked(kube, mapper)
    for group, cause in missed.items():
        (outcome.failed if group == "apps" else outcome.done).append(
            f"The API group {group or 'core'} was not searched for sleepers, since {cause}. "
            f"Look there yourself for the label {LABEL}."
        )
    for ref in dict.fromkeys([*marked, *least]):
        try:
            if replicas := await _wake(kube, mapper, ref, least.get(ref)):
                outcome.done.append(f"Woke {ref.whole} to {replicas}.")
        except Unavailable as error:
            outcome.failed.append(
                f"{ref.whole} may still be asleep, since {error}. Scale it up yourself."
            )
    try:
        await _clear_conditions(kube)
    except Unavailable as error:
        outcome.failed.append(f"The conditions on HPAs: not released, as {error}.")
    return outcome


async def _minimums(kube: Kube) -> dict[Ref, int]:
    """The `minReplicas` of each annotated HPA, by target. A target may have lost its label."""
    try:
        hpas = await kube.list(HPAS.path(), WireHpa)
    except Denied:
        return {}
    return {
        each.spec.scale_target_ref.within(each.metadata.namespace): max(1, each.spec.min_replicas)
        for each in hpas
        if OPT_IN in each.metadata.annotations
    }


async def _wake(kube: Kube, mapper: RestMapper, ref: Ref, least: int | None) -> int:
    """Returns the size that the target woke to, or 0 if it was not asleep."""
    mapping = await mapper.find(ref)
    for _ in range(ATTEMPTS):
        if not (mapping and mapping.scales and (target := await read_target(kube, mapping, ref))):
            return 0
        replicas = (least or read_mark(target.meta).replicas) if target.is_asleep else 0
        with suppress(Conflict):
            if replicas:
                await writes.wake(kube, target, replicas)
            elif target.is_marked:
                await writes.unmark(kube, target)
            return replicas
    raise Unavailable("it keeps changing")


async def _clear_conditions(kube: Kube) -> None:
    with suppress(Denied):
        for listed in await kube.list(HPAS.path(), WireHpaStatus):
            for _ in range(ATTEMPTS if listed.ours else 0):
                with suppress(Conflict):
                    if hpa := await kube.find(HPAS.path(listed.metadata.key), WireHpaStatus):
                        await set_condition(kube, hpa, None, datetime.now(UTC))
                    break
