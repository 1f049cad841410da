"""A pod's requests and limits: how the API server fills them in, and how it adds them up."""

from collections.abc import Callable, Mapping
from typing import Literal

from msgspec.structs import replace

from services.forecast.plan.specs import PlannedSpec
from services.kube.pod_specs import Resources
from services.kube.quantities import Quantity, parse_quantity

Amounts = dict[str, int]
"""In thousandths, for every resource. A stated zero differs from no amount."""
Side = Literal["requests", "limits"]


def amounts(quantities: Mapping[str, Quantity]) -> Amounts:
    return {name: parse_quantity(quantity, 1000) for name, quantity in quantities.items()}


def shown(amount: int) -> str:
    for suffix, unit in (("Gi", 1000 * 2**30), ("Mi", 1000 * 2**20), ("", 1000)):
        if amount and amount % unit == 0:
            return f"{amount // unit}{suffix}"
    return f"{amount}m" if amount else "0"


def with_resources(spec: PlannedSpec, change: Callable[[Resources], Resources]) -> PlannedSpec:
    containers, init_containers = (
        tuple(replace(each, resources=change(each.stated)) for each in part)
        for part in (spec.containers, spec.init_containers)
    )
    return replace(spec, containers=containers, init_containers=init_containers)


def with_requests_from_limits(spec: PlannedSpec) -> PlannedSpec:
    """This comes before any admission plugin, so a limit outranks a LimitRange's default."""
    spec = with_resources(spec, lambda own: Resources(own.limits | own.requests, own.limits))
    if not (spec.resources and spec.resources.limits):
        return spec
    summed = of_containers(spec, "requests")
    inner = {name: f"{summed[name]}m" for name in ("cpu", "memory") if name in summed}
    limits = spec.resources.limits
    return replace(spec, resources=Resources(limits | inner | spec.resources.requests, limits))


def of_containers(spec: PlannedSpec, side: Side) -> Amounts:
    running: Amounts = {}
    peak: Amounts = {}
    for init in spec.init_containers:
        with_it = added(running, amounts(getattr(init.stated, side)))
        running = with_it if init.is_sidecar else running
        peak = _larger(peak, with_it)
    for container in spec.containers:
        running = added(running, amounts(getattr(container.stated, side)))
    return _larger(running, peak)


def of_pod(spec: PlannedSpec, side: Side) -> Amounts:
    """Without the overhead."""
    return of_containers(spec, side) | amounts(getattr(spec.resources or Resources(), side))


def added(one: Amounts, other: Amounts) -> Amounts:
    return one | {name: one.get(name, 0) + amount for name, amount in other.items()}


def _larger(one: Amounts, other: Amounts) -> Amounts:
    return one | {name: max(one.get(name, 0), amount) for name, amount in other.items()}
