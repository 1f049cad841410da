"""From a HorizontalPodAutoscaler and its annotations to the rules that it asks for."""

import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from events.workloads import Metric, Ref, SleepRefusal, SleepRefusalKind, SleepRules
from services.common.parsing import parse_switch
from services.common.times import parse_duration
from services.kube.objects import Condition, Object, Resource, Wire
from services.kube.quantities import Quantity, parse_quantity
from services.kube.selectors import LabelSelector, format_selector, label_selector

T = TypeVar("T")

HPAS = Resource("autoscaling/v2", "horizontalpodautoscalers")
OPT_IN = "tidemark.dev/scale-to-zero"
PAUSED = "tidemark.dev/paused"
IDLE_TIME = "tidemark.dev/idle-time"
ACTIVATION = "tidemark.dev/activation-threshold"
MAX_AGE = "tidemark.dev/metric-max-age"
WAKE_AFTER_LOSS = "tidemark.dev/wake-after-metric-loss"
MOST_METRICS = 20
LONGEST_QUERY = 1000

_GROUP = re.compile(r"([a-z0-9][a-z0-9.-]{0,252})/[^/]+")


class _Reference(Wire):
    """A CrossVersionObjectReference."""

    api_version: str = ""
    kind: str = ""
    name: str = ""

    def within(self, namespace: str) -> Ref:
        group = _GROUP.fullmatch(self.api_version)
        return Ref(group[1] if group else "", self.kind[:63], namespace, self.name[:253])


class _Identifier(Wire):
    """A MetricIdentifier."""

    name: str = ""
    selector: LabelSelector | None = None


class _Target(Wire):
    """A MetricTarget."""

    type: str = ""
    value: Quantity | None = None
    average_value: Quantity | None = None


class _Source(Wire):
    """A metric's source, of any type."""

    name: str = ""
    metric: _Identifier = msgspec.field(default_factory=_Identifier)
    target: _Target = msgspec.field(default_factory=_Target)
    described_object: _Reference | None = None


class _MetricSpec(Wire):
    """An item of an HPA's `spec.metrics`."""

    object: _Source | None = None
    external: _Source | None = None
    pods: _Source | None = None
    resource: _Source | None = None
    container_resource: _Source | None = None


class _ScaleDown(Wire):
    """An HPA's `spec.behavior.scaleDown`."""

    stabilization_window_seconds: int | None = None


class _Behavior(Wire):
    """An HPA's `spec.behavior`."""

    scale_down: _ScaleDown = msgspec.field(default_factory=_ScaleDown)


class _Spec(Wire):
    """An HPA's `spec`."""

    scale_target_ref: _Reference = msgspec.field(default_factory=_Reference)
    min_replicas: int = 1
    max_replicas: int = 1
    metrics: tuple[_MetricSpec, ...] | None = None
    behavior: _Behavior = msgspec.field(default_factory=_Behavior)


class _Status(Wire):
    """An HPA's `status`."""

    conditions: tuple[Condition, ...] | None = None


class WireHpa(Object):
    """A HorizontalPodAutoscaler."""

    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


class Hpa(NamedTuple):
    """What Tidemark keeps of a HorizontalPodAutoscaler."""

    name: str
    target: Ref
    rules: SleepRules | None
    """None unless the HPA has opted in to scale-to-zero."""
    owns_zero: bool = False
    """Whether the HPA would raise its target from zero itself."""


class _Refused(Exception):
    """The HPA has opted in, but cannot be used as it is written."""

    def __init__(self, why: SleepRefusalKind, detail: str) -> None:
        self.refusal = SleepRefusal(why, detail[:300])


def read_hpa(wire: WireHpa) -> Hpa:
    meta, spec = wire.metadata, wire.spec
    is_disabled = any(each.reason == "ScalingDisabled" for each in wire.status.conditions or ())
    rules = None if meta.deletion_timestamp else _rules(wire)
    owns_zero = spec.min_replicas == 0 and not is_disabled
    return Hpa(meta.name, spec.scale_target_ref.within(meta.namespace), rules, owns_zero)


def _rules(wire: WireHpa) -> SleepRules | None:
    spec = wire.spec
    rules = SleepRules(wire.metadata.name, (), spec.min_replicas, spec.max_replicas)
    try:
        if not _annotated(wire, OPT_IN, parse_switch, False):
            return None
        # Read first, so that a slip in another annotation does not end a pause.
        rules = replace(rules, paused=_annotated(wire, PAUSED, _is_pause, False))
        return replace(rules, **_options(wire, rules)) if spec.min_replicas else rules
    except _Refused as refused:
        return replace(rules, refusal=refused.refusal)


def _options(wire: WireHpa, default: SleepRules) -> dict[str, Any]:
    window_s = wire.spec.behavior.scale_down.stabilization_window_seconds
    metrics = _metrics(wire)
    return {
        "metrics": _annotated(wire, ACTIVATION, lambda text: _activated(metrics, text), metrics),
        "idle_time": _annotated(wire, IDLE_TIME, _duration, default.idle_time),
        "max_age": _annotated(wire, MAX_AGE, _duration, default.max_age),
        "wake_after_loss": _annotated(
            wire, WAKE_AFTER_LOSS, _duration_or_never, default.wake_after_loss
        ),
        "window": default.window if window_s is None else timedelta(seconds=window_s),
    }


def _annotated(wire: WireHpa, key: str, parse: Callable[[str], T], default: T) -> T:
    try:
        return (
            parse(wire.metadata.annotations[key]) if key in wire.metadata.annotations else default
        )
    except ValueError as error:
        raise _Refused(SleepRefusalKind.BAD_ANNOTATION, f"{key}: {error}") from None


def _is_pause(text: str) -> bool:
    """As on a group, the annotation may give a reason, and any unknown text pauses too."""
    try:
        return parse_switch(text.partition(":")[0])
    except ValueError:
        return True


def _duration(text: str) -> timedelta:
    if (duration := parse_duration(text)) < timedelta(seconds=1):
        raise ValueError(f"{text[:40]!r} is shorter than 1s")
    return duration


def _duration_or_never(text: str) -> timedelta | None:
    return None if text.strip().lower() == "never" else _duration(text)


def _metrics(wire: WireHpa) -> tuple[Metric, ...]:
    specs = wire.spec.metrics or ()
    sources = [source for each in specs if (source := each.object or each.external)]
    if not sources:
        others = (each.pods or each.resource or each.container_resource for each in specs)
        names = ", ".join(each.name or each.metric.name for each in others if each)
        raise _Refused(SleepRefusalKind.NO_SIGNAL, names or "cpu")
    if len(sources) > MOST_METRICS:
        raise _Refused(SleepRefusalKind.BAD_METRIC, f"it has more than {MOST_METRICS} to be polled")
    return tuple(_metric(source, wire.metadata.namespace) for source in sources)


def _metric(source: _Source, namespace: str) -> Metric:
    name, subject, target = source.metric.name, source.described_object, source.target
    # Only an Object metric may state both, and then the HPA goes by its type.
    is_value = target.type == "Value" and target.value is not None
    try:
        selector = format_selector(label_selector(source.metric.selector) or ())
        if len(name + selector) > LONGEST_QUERY:
            raise ValueError(f"its name and selector are over {LONGEST_QUERY} characters")
        per_replica = 0 if is_value else max(0, parse_quantity(target.average_value or 0, 1000))
    except ValueError as error:
        raise _Refused(SleepRefusalKind.BAD_METRIC, f"{name[:100]}: {error}") from None
    return Metric(name, selector, subject.within(namespace) if subject else None, per_replica)


def _activated(metrics: tuple[Metric, ...], text: str) -> tuple[Metric, ...]:
    """Reads "5", "jobs=5,lag=100", or both, where the bare number is for the other metrics."""
    thresholds = {}
    for part in text.split(","):
        name, _, amount = (each.strip() for each in part.rpartition("="))
        if name and all(metric.name != name for metric in metrics):
            raise ValueError(f"the HPA has no Object or External metric {name[:100]!r}")
        thresholds[name] = parse_quantity(amount, 1000)
        if thresholds[name] < 0:
            raise ValueError(f"{amount[:40]!r} is negative")
    default = thresholds.get("", 0)
    return tuple(replace(m, activation_milli=thresholds.get(m.name, default)) for m in metrics)
