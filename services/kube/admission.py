"""Namespaces, and the requests that admission adds to pods."""

import msgspec

from events.cluster import AddedRequests, Namespace
from services.kube.objects import Object, Resource, Wire
from services.kube.quantities import Quantity, parse_resources

LIMIT_RANGES = Resource("v1", "limitranges")
RUNTIME_CLASSES = Resource("node.k8s.io/v1", "runtimeclasses")


class _Limit(Wire):
    type: str = ""
    default_request: dict[str, Quantity] = {}


class _LimitRangeSpec(Wire):
    limits: tuple[_Limit, ...] | None = None


class WireLimitRange(Object):
    spec: _LimitRangeSpec = msgspec.field(default_factory=_LimitRangeSpec)


class _Overhead(Wire):
    pod_fixed: dict[str, Quantity] = {}


class WireRuntimeClass(Object):
    overhead: _Overhead = msgspec.field(default_factory=_Overhead)


def namespace_fact(wire: Object) -> Namespace:
    return Namespace(wire.metadata.name, wire.metadata.labels)


def limit_range_fact(wire: WireLimitRange) -> AddedRequests:
    limits = (limit for limit in wire.spec.limits or () if limit.type == "Container")
    defaults = {name: amount for each in limits for name, amount in each.default_request.items()}
    return AddedRequests(wire.metadata.key, parse_resources(defaults))


def runtime_class_fact(wire: WireRuntimeClass) -> AddedRequests:
    return AddedRequests(wire.metadata.name, parse_resources(wire.overhead.pod_fixed))
