"""What a pod takes of a node, as the scheduler counts it, and what admission adds to that."""

from collections import Counter
from collections.abc import Mapping

import msgspec

from events.cluster import AddedRequests
from services.kube.objects import Object, Resource, Wire
from services.kube.pod_specs import Container, ContainerStatus, PodSpec, PodStatus, Resources
from services.kube.quantities import Quantity, parse_resources


def effective_requests(spec: PodSpec, status: PodStatus) -> dict[str, int]:
    total = _of_containers(spec, status)
    if spec.resources:
        asked = _of_pod(spec.resources, total)
        taken = _resized(Counter(asked), status, status.is_resize_infeasible)
        for name in asked:
            total[name] = taken[name]
    if spec.overhead:
        total += _amounts(spec.overhead)
    return {name: amount for name, amount in sorted(total.items()) if amount > 0}


def unsized(spec: PodSpec) -> dict[str, int]:
    """For each resource that a LimitRange can default, how many running containers ask for none."""
    asked = [_asked(container) for container in spec.running_containers]
    defaulted = ("cpu", "memory", "ephemeral-storage")
    every = [*asked, *map(_asked, spec.init_containers)]
    return {
        name: sum(name not in each for each in asked)
        for name in defaulted
        if any(name not in each for each in every)
    }


def _of_containers(spec: PodSpec, status: PodStatus) -> Counter[str]:
    held = {
        each.name: each for each in (*status.container_statuses, *status.init_container_statuses)
    }
    infeasible = status.is_resize_infeasible
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for init in spec.init_containers:
        if init.is_sidecar:
            running += _resized(_asked(init), held.get(init.name), infeasible)
        else:
            peak |= running + _asked(init)
    for container in spec.containers:
        running += _resized(_asked(container), held.get(container.name), infeasible)
    return running | peak if peak else running


def _of_pod(resources: Resources, of_containers: Counter[str]) -> dict[str, int]:
    limits = {
        name: limit
        for name, limit in resources.limits.items()
        if name not in of_containers or name.startswith("hugepages-")
    }
    return parse_resources({**limits, **resources.requests})


def _asked(container: Container) -> Counter[str]:
    # The API server copies limits to missing requests in a pod, but not in a template.
    resources = container.resources or Resources()
    return _amounts({**resources.limits, **resources.requests})


def _resized(
    asked: Counter[str], held: ContainerStatus | PodStatus | None, infeasible: bool
) -> Counter[str]:
    """While a resize is under way, a container or a pod takes the larger of its two sizes."""
    if held is None or held.resources is None:
        return asked
    actual = _amounts(held.resources.requests) | _amounts(held.allocated_resources)
    return actual if infeasible else actual | asked


def _amounts(quantities: Mapping[str, Quantity]) -> Counter[str]:
    return Counter(parse_resources(quantities))


LIMIT_RANGES = Resource("v1", "limitranges")
RUNTIME_CLASSES = Resource("node.k8s.io/v1", "runtimeclasses")


class _Limit(Wire):
    """An item of a LimitRange's `spec.limits`."""

    type: str = ""
    default_request: dict[str, Quantity] = {}


class _LimitRangeSpec(Wire):
    """A LimitRange's `spec`."""

    limits: tuple[_Limit, ...] | None = None


class WireLimitRange(Object):
    """A LimitRange."""

    spec: _LimitRangeSpec = msgspec.field(default_factory=_LimitRangeSpec)


class _Overhead(Wire):
    """A RuntimeClass' `overhead`."""

    pod_fixed: dict[str, Quantity] = {}


class WireRuntimeClass(Object):
    """A RuntimeClass."""

    overhead: _Overhead = msgspec.field(default_factory=_Overhead)


def limit_range_fact(wire: WireLimitRange) -> AddedRequests:
    limits = (limit for limit in wire.spec.limits or () if limit.type == "Container")
    defaults = {name: amount for each in limits for name, amount in each.default_request.items()}
    return AddedRequests(wire.metadata.key, parse_resources(defaults))


def runtime_class_fact(wire: WireRuntimeClass) -> AddedRequests:
    return AddedRequests(wire.metadata.name, parse_resources(wire.overhead.pod_fixed))
