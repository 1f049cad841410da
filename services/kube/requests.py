"""What a pod takes of a node, counted as the scheduler counts it."""

from collections import Counter
from collections.abc import Mapping

from services.kube.pod_specs import Container, ContainerStatus, PodSpec, PodStatus, Resources
from services.kube.quantities import Quantity, parse_resources


def effective_requests(spec: PodSpec, status: PodStatus) -> dict[str, int]:
    total = _of_containers(spec, status)
    for name, amount in _of_pod(spec.resources or Resources(), total).items():
        total[name] = amount
    total += _amounts(spec.overhead)
    return dict(sorted(total.items()))


def unsized(spec: PodSpec) -> dict[str, int]:
    """For each resource that a LimitRange can default, how many running containers ask for none."""
    running = (*spec.containers, *(each for each in spec.init_containers if each.is_sidecar))
    asked = [_asked(container) for container in running]
    defaulted = ("cpu", "memory", "ephemeral-storage")
    return dict(Counter(name for each in asked for name in defaulted if name not in each))


def _of_containers(spec: PodSpec, status: PodStatus) -> Counter[str]:
    held = {
        each.name: each for each in (*status.container_statuses, *status.init_container_statuses)
    }
    infeasible = status.has("PodResizePending", "Infeasible")
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for init in spec.init_containers:
        if init.is_sidecar:
            running += _resized(init, held.get(init.name), infeasible)
        else:
            peak |= running + _asked(init)
    for container in spec.containers:
        running += _resized(container, held.get(container.name), infeasible)
    return running | peak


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


def _resized(container: Container, held: ContainerStatus | None, infeasible: bool) -> Counter[str]:
    """While a resize is under way, a container takes the larger of its two sizes."""
    if held is None or held.resources is None:
        return _asked(container)
    actual = _amounts(held.resources.requests) | _amounts(held.allocated_resources)
    return actual if infeasible else actual | _asked(container)


def _amounts(quantities: Mapping[str, Quantity]) -> Counter[str]:
    return Counter(parse_resources(quantities))
