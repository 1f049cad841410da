"""The LimitRanger plugin: a namespace's default sizes, and its bounds."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import msgspec

from services.forecast.plan.admission import Refused
from services.forecast.plan.admission.resources import (
    Amounts,
    amounts,
    of_pod,
    shown,
    with_resources,
)
from services.forecast.plan.specs import PlannedSpec
from services.kube.client import decode
from services.kube.objects import Object, Wire
from services.kube.pod_specs import Resources
from services.kube.quantities import Quantity, parse_quantity


class _Limit(Wire):
    """An item of a LimitRange's `spec.limits`."""

    type: str = ""
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max_limit_request_ratio: dict[str, Quantity] = {}


class _Spec(Wire):
    """A LimitRange's `spec`."""

    limits: tuple[_Limit, ...] | None = None


class LimitRange(Object):
    """A LimitRange."""

    spec: _Spec = msgspec.field(default_factory=_Spec)


def read_limit_range(raw: msgspec.Raw) -> LimitRange:
    """With the defaults that the API server fills in. Raises `ValueError` if it would refuse."""
    found = decode(raw, LimitRange)
    for limit in found.spec.limits or ():
        if limit.type == "Container":
            limit.default = limit.max | limit.default
            limit.default_request = limit.min | limit.default | limit.default_request
        elif limit.type == "Pod" and (limit.default or limit.default_request):
            raise ValueError("only a limit of type Container may have defaults")
        amounts(limit.max_limit_request_ratio)
        rising = [*map(amounts, (limit.min, limit.default_request, limit.default, limit.max))]
        for name in (name for each in rising for name in each):
            if any(a > b for a, b in pairwise(each[name] for each in rising if name in each)):
                raise ValueError(
                    f"its {name[:70]} must keep min <= defaultRequest <= default <= max"
                )
    return found


def with_default_sizes(spec: PlannedSpec, ranges: Sequence[LimitRange]) -> PlannedSpec:
    if not (limits := [limit for _, limit in _limits(ranges, "Container")]):
        return spec
    requests = _largest([each.default_request for each in limits])
    most = _largest([each.default for each in limits])
    return with_resources(spec, lambda own: Resources(requests | own.requests, most | own.limits))


def check_pod_bounds(spec: PlannedSpec, ranges: Sequence[LimitRange]) -> None:
    for name, limit in _limits(ranges, "Container"):
        for each in spec.all_containers:
            asked, most = amounts(each.stated.requests), amounts(each.stated.limits)
            _check(name, limit, f"container {each.name}", asked, most)
    for name, limit in _limits(ranges, "Pod"):
        _check(name, limit, "the pod", of_pod(spec, "requests"), of_pod(spec, "limits"))


def check_claim_bounds(requests: Amounts, ranges: Sequence[LimitRange]) -> None:
    for name, limit in _limits(ranges, "PersistentVolumeClaim"):
        _check(name, limit, "the claim", requests, requests)


def _limits(ranges: Sequence[LimitRange], kind: str) -> Iterator[tuple[str, _Limit]]:
    for each in ranges:
        limits = each.spec.limits or ()
        yield from ((each.metadata.name, limit) for limit in limits if limit.type == kind)


def _largest(defaults: list[dict[str, Quantity]]) -> dict[str, Quantity]:
    """Of several LimitRanges' defaults, Kubernetes takes any. Doubt resolves upward."""
    pairs = (pair for each in defaults for pair in each.items())
    return dict(sorted(pairs, key=lambda pair: parse_quantity(pair[1], 1000)))


def _check(range_name: str, limit: _Limit, subject: str, asked: Amounts, most: Amounts) -> None:
    def refused(rule: str) -> Refused:
        return Refused(f"LimitRange {range_name} needs {subject} to have {rule}")

    for name, bound in amounts(limit.min).items():
        if name not in asked or min(asked[name], most.get(name, bound)) < bound:
            raise refused(f"a request of at least {shown(bound)} {name}")
    for name, bound in amounts(limit.max).items():
        if name not in most or max(most[name], asked.get(name, 0)) > bound:
            raise refused(f"a limit of at most {shown(bound)} {name}")
    for name, ratio in amounts(limit.max_limit_request_ratio).items():
        if not (asked.get(name) and most.get(name)) or most[name] * 1000 > asked[name] * ratio:
            raise refused(f"a {name} limit of at most {ratio / 1000:g} times its request")
