"""Namespaces, what admission adds to pods, and the priority expander's ConfigMap."""

import re

import msgspec
import yaml

from events.cluster import Namespace, Priorities, Surcharge
from services.kube.objects import Object, Resource, Wire
from services.kube.quantities import Quantity, parse_resources

LIMIT_RANGES = Resource("v1", "limitranges")
RUNTIME_CLASSES = Resource("node.k8s.io/v1", "runtimeclasses")
CONFIG_MAPS = Resource("v1", "configmaps")
PRIORITIES = "cluster-autoscaler-priority-expander"
MOST_PATTERNS = 10_000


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


class WireConfigMap(Object):
    data: dict[str, str] = {}


def namespace_fact(wire: Object) -> Namespace:
    return Namespace(wire.metadata.name, wire.metadata.labels)


def limit_range_fact(wire: WireLimitRange) -> Surcharge:
    limits = (limit for limit in wire.spec.limits or () if limit.type == "Container")
    defaults = {name: amount for each in limits for name, amount in each.default_request.items()}
    return Surcharge(wire.metadata.key, parse_resources(defaults))


def runtime_class_fact(wire: WireRuntimeClass) -> Surcharge:
    return Surcharge(wire.metadata.name, parse_resources(wire.overhead.pod_fixed))


def priorities_fact(wire: WireConfigMap) -> Priorities:
    try:
        tiers = _tiers(wire.data.get("priorities", ""))
    except (
        yaml.YAMLError,
        msgspec.ValidationError,
        ValueError,
        re.error,
        RecursionError,
        OverflowError,
    ) as error:
        raise ValueError(
            f"its key 'priorities' cannot be read ({' '.join(str(error).split())[:200]}), so no "
            "group is preferred. It should map whole numbers to lists of regular expressions."
        ) from None
    return Priorities(wire.metadata.key, tuple(tiers[rank] for rank in sorted(tiers, reverse=True)))


def _tiers(text: str) -> dict[int, tuple[str, ...]]:
    loaded = yaml.safe_load(text)
    lists = loaded.values() if isinstance(loaded, dict) else ()
    # Aliases let a short text name one long list very many times.
    if sum(len(each) for each in lists if isinstance(each, list)) > MOST_PATTERNS:
        raise ValueError(f"it has more than {MOST_PATTERNS} patterns")
    tiers = msgspec.convert(loaded, dict[int, tuple[str, ...]], strict=False)
    for patterns in tiers.values():
        for pattern in patterns:
            re.compile(pattern)
    return tiers
