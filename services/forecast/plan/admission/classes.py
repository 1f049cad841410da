"""The Priority, RuntimeClass and DefaultTolerationSeconds plugins."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from services.forecast.plan.admission import Refused
from services.forecast.plan.admission.resources import amounts
from services.forecast.plan.specs import PlannedSpec, PlannedToleration
from services.kube.objects import Meta, Object, Resource, Wire
from services.kube.quantities import Quantity

PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "priorityclasses")
_BRIEFLY_TOLERATED = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class PriorityClass(Object):
    """A PriorityClass."""

    value: int = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


SYSTEM_CLASSES = {
    name: PriorityClass(Meta(name), value=value)
    for name, value in (
        ("system-cluster-critical", 2 * 10**9),
        ("system-node-critical", 2 * 10**9 + 1000),
    )
}


class Overhead(Wire):
    """A RuntimeClass' `overhead`."""

    pod_fixed: dict[str, Quantity] = {}


class Scheduling(Wire):
    """A RuntimeClass' `scheduling`."""

    node_selector: dict[str, str] = {}
    tolerations: tuple[PlannedToleration, ...] = ()


class RuntimeClass(Object):
    """A RuntimeClass."""

    overhead: Overhead = msgspec.field(default_factory=Overhead)
    scheduling: Scheduling = msgspec.field(default_factory=Scheduling)


def global_default(classes: Iterable[PriorityClass]) -> PriorityClass | None:
    """The API server refuses a second default. If a race left several, the lowest counts."""
    defaults = [each for each in classes if each.global_default]
    stored = [each for each in defaults if each.metadata.uid]
    return min(stored or defaults[:1], key=lambda each: each.value, default=None)


def with_priority(spec: PlannedSpec, given: PriorityClass) -> PlannedSpec:
    value, policy = given.value, given.preemption_policy
    if spec.priority not in (0, value):
        raise Refused(f"its priority must be left out, since its PriorityClass makes it {value}")
    if spec.preemption_policy not in ("", policy):
        raise Refused(f"its preemptionPolicy must be {policy}, unless its PriorityClass differs")
    name = given.metadata.name
    return replace(spec, priority_class_name=name, priority=value, preemption_policy=policy)


def with_runtime(spec: PlannedSpec, runtime: RuntimeClass) -> PlannedSpec:
    overhead, scheduling = runtime.overhead.pod_fixed, runtime.scheduling
    if spec.overhead and amounts(spec.overhead) != amounts(overhead):
        raise Refused("its overhead must be left out, since only a RuntimeClass may set that")
    for key, value in scheduling.node_selector.items():
        if spec.node_selector.get(key, value) != value:
            name = runtime.metadata.name
            raise Refused(f"its nodeSelector conflicts with {key}={value} of RuntimeClass {name}")
    more = (each for each in scheduling.tolerations if each not in spec.tolerations)
    return replace(
        spec,
        overhead=overhead,
        node_selector=spec.node_selector | scheduling.node_selector,
        tolerations=(*spec.tolerations, *more),
    )


def with_default_tolerations(spec: PlannedSpec) -> PlannedSpec:
    keys = {each.key for each in spec.tolerations if each.effect in ("", "NoExecute")}
    more = (
        PlannedToleration(key, "Exists", effect="NoExecute", toleration_seconds=300)
        for key in _BRIEFLY_TOLERATED
        if not keys & {key, ""}
    )
    return replace(spec, tolerations=(*spec.tolerations, *more))
