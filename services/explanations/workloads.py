"""Where a workload stands, and why it slept or woke, in words."""

from collections.abc import Sequence
from typing import NamedTuple, assert_never

from events import workloads as told
from events.state import State
from events.workload_lives import WorkloadLife
from events.workloads import (
    Loss,
    LossKind,
    SleepRefusal,
    SleepRefusalKind,
    SleepRules,
    WakeReason,
    Workload,
    WorkloadPhase,
)
from services.common.clock import Clock
from services.common.times import format_duration

OPT_OUT = "remove the annotation tidemark.dev/scale-to-zero"

_UNFIT = {
    SleepRefusalKind.NO_SIGNAL: (
        "its only metrics ({detail}) have no value without pods",
        f"Add an Object or External metric, or {OPT_OUT}.",
    ),
    SleepRefusalKind.BAD_METRIC: (
        "a metric cannot be asked for: {detail}",
        "Mend the HPA's metrics.",
    ),
    SleepRefusalKind.BAD_ANNOTATION: ("it has a bad annotation, {detail}", "Mend or remove it."),
    SleepRefusalKind.SHARED: ("the HPA {detail} has the same target", "Keep one of the two."),
    SleepRefusalKind.NO_TARGET: ("its target does not exist", "Create it, or mend scaleTargetRef."),
    SleepRefusalKind.NO_SCALE: (
        "the cluster serves no such kind with a scale subresource",
        "Check the kind and apiVersion in scaleTargetRef.",
    ),
    SleepRefusalKind.NO_SELECTOR: (
        "its target's scale subresource gives no selector, without which the HPA cannot take over",
        "Set labelSelectorPath in the CustomResourceDefinition.",
    ),
    SleepRefusalKind.DELETES_VOLUMES: (
        "at zero, Kubernetes would delete all of its target's volumes",
        "Set persistentVolumeClaimRetentionPolicy.whenScaled to Retain.",
    ),
    SleepRefusalKind.FORBIDDEN: (
        "Tidemark may not read its target",
        "Grant get, list, watch and patch on that kind, and get and patch on its scale.",
    ),
}


class ScaleToZeroStatus(NamedTuple):
    """A workload's scale-to-zero status, as its HPA's condition shows it.

    It names no moment, so that the condition is rewritten only when the facts change.
    """

    reason: str
    situation: str
    fix: str = ""
    is_trouble: bool = False

    @property
    def message(self) -> str:
        return f"{self.situation} {self.fix}".rstrip()


def scale_to_zero_status(state: State, workload: Workload, clock: Clock) -> ScaleToZeroStatus:
    rules, life, name = workload.rules, state.workload_lives.of[workload.name], workload.name
    if life.refused:
        verb = "wake" if workload.phase is WorkloadPhase.ASLEEP else "sleep"
        fix = "Check Tidemark's RBAC (in the chart, workloads.enabled) and admission policies."
        return ScaleToZeroStatus(
            "WriteRefused", f"{name} cannot {verb}: {life.refused}.", fix, True
        )
    if rules is None:
        return ScaleToZeroStatus("OptedOut", f"No HPA lets {name} sleep any more.")
    if rules.refusal:
        cause, fix = explain_unfit(rules.refusal)
        hpa = f"{workload.target.namespace}/{rules.hpa}"
        meanwhile = " It stays awake." if workload.phase is WorkloadPhase.AWAKE else ""
        return ScaleToZeroStatus(
            "Refused", f"HPA {hpa} cannot scale to zero: {cause}.{meanwhile}", fix, True
        )
    return _left_alone(workload, rules) or _managed(state, workload, rules, life, clock)


def _left_alone(workload: Workload, rules: SleepRules) -> ScaleToZeroStatus | None:
    name = workload.name
    if workload.phase is WorkloadPhase.OFF:
        situation = (
            f"{name} was set to zero by {workload.writer or 'someone else'}, so it stays there."
        )
        return ScaleToZeroStatus("SetToZero", situation, "Scale it up to let it sleep and wake.")
    if rules.paused:
        situation = f"{name} is paused: Tidemark neither wakes it nor puts it to sleep."
        return ScaleToZeroStatus(
            "Paused", situation, "Remove the annotation tidemark.dev/paused to go on."
        )
    if not rules.are_ours:
        return ScaleToZeroStatus(
            "LeftToHPA", f"The HPA scales {name} to zero itself. Tidemark only records."
        )
    return None


def _managed(
    state: State, workload: Workload, rules: SleepRules, life: WorkloadLife, clock: Clock
) -> ScaleToZeroStatus:
    name, is_asleep = workload.name, workload.phase is WorkloadPhase.ASLEEP
    if life.lost_since:
        losses = state.readings[name].losses.items()
        causes = "; ".join(f"{label} {explain_loss(loss)}" for label, loss in losses)
        meanwhile = _while_metric_is_lost(rules) if is_asleep else "does not sleep meanwhile"
        fix = "Check the metric's name and selector, and the adapter that serves it."
        return ScaleToZeroStatus(
            "MetricLost", f"The metric {causes}. {name} {meanwhile}.", fix, True
        )
    if is_asleep:
        return ScaleToZeroStatus("Asleep", f"{name} is asleep, and wakes when a metric is active.")
    if life.resets and life.contested_until and not clock.reached(life.contested_until):
        return ScaleToZeroStatus(
            "Contested",
            f"{life.resets.by or 'Another writer'} has undone {life.resets.count} sleeps of "
            f"{name}, so Tidemark leaves it awake for an hour.",
            "Take spec.replicas out of its manifest, or have that tool ignore the field.",
            True,
        )
    idle = format_duration(rules.idle_time)
    return ScaleToZeroStatus(
        "Awake", f"{name} is awake, and sleeps once its metrics are idle for {idle}."
    )


def _while_metric_is_lost(rules: SleepRules) -> str:
    if rules.wake_after_loss is None:
        return "stays asleep, as its annotation asks"
    return f"is asleep, and wakes once that has lasted {format_duration(rules.wake_after_loss)}"


def explain_unfit(refusal: SleepRefusal) -> tuple[str, str]:
    cause, fix = _UNFIT[refusal.why]
    return cause.format(detail=refusal.detail), fix


def explain_loss(loss: Loss) -> str:
    what = {
        LossKind.FAILED: "cannot be read",
        LossKind.EMPTY: "has no value",
        LossKind.STALE: "is stale",
    }
    return what[loss.why] + (f" ({loss.detail})" if loss.detail else "")


def amount(milli: int) -> str:
    return f"{milli // 1000}.{milli % 1000:03}".rstrip("0").rstrip(".")


def explain_sleep(sleep: told.WorkloadSlept) -> str:
    return (
        "was scaled to zero by its HPA" if sleep.by_hpa else "went to sleep, with its metrics idle"
    )


def explain_wake(reasons: Sequence[WakeReason]) -> str:
    return " and ".join(map(_wake_reason, reasons))


def _wake_reason(reason: WakeReason) -> str:
    match reason:
        case told.MetricActive():
            value, threshold = amount(reason.value_milli), amount(reason.activation_milli)
            return f"{reason.metric} was {value}, above {threshold}"
        case told.MetricLost():
            return f"{reason.metric} {explain_loss(reason.loss)}, and there may be work"
        case told.OptedOut():
            return "its HPA was deleted or opted out"
        case told.StoodAside(refusal=refusal):
            cause = explain_unfit(refusal)[0] if refusal else "its minimum is now 0"
            return f"Tidemark is leaving it to its HPA: {cause}"
        case told.ScaledUp(by=by):
            known = {
                told.HPA_CONTROLLER: "its HPA scaled it up",
                told.TIDEMARK: "Tidemark woke it outside this log",
            }
            return known.get(by) or f"{by or 'someone else'} scaled it up"
        case told.LostSight():
            return "it was deleted, or is no longer Tidemark's to wake"
        case _:
            assert_never(reason)
