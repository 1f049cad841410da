"""How many more pods of one shape a namespace's ResourceQuotas would admit."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from events.shapes import Shape
from services.kube.objects import Object, Resource, Wire
from services.kube.quantities import Quantity, parse_resources

RESOURCE_QUOTAS = Resource("v1", "resourcequotas")


class Scope(Wire):
    """An item of a `scopeSelector`."""

    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Wire):
    """A ResourceQuota's `scopeSelector`."""

    match_expressions: tuple[Scope, ...] = ()


class _Spec(Wire):
    """A ResourceQuota's `spec`."""

    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = msgspec.field(default_factory=ScopeSelector)


class _Status(Wire):
    """A ResourceQuota's `status`."""

    hard: dict[str, Quantity] = {}
    used: dict[str, Quantity] = {}


class WireResourceQuota(Object):
    """A ResourceQuota."""

    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


class QuotaRoom:
    """What one namespace's quotas leave of each request, as buffers take their share in turn."""

    def __init__(self, quotas: Sequence[WireResourceQuota]) -> None:
        self._quotas = [(each, _left_of(each)) for each in quotas]

    def take(self, shape: Shape, priority_class: str, pods: int) -> tuple[int, tuple[str, ...]]:
        """How many of the pods are admitted, and the quotas that would not admit them all."""
        requests = {name: amount for name, amount in shape.requests.items() if amount > 0}
        covering = [each for each in self._quotas if _covers(each[0], shape, priority_class)]
        most = {
            quota.metadata.name: min(
                (max(0, left[name]) // n for name, n in requests.items() if name in left),
                default=pods,
            )
            for quota, left in covering
        }
        admitted = min([pods, *most.values()])
        for _, left in covering:
            left.subtract({name: n * admitted for name, n in requests.items() if name in left})
        return admitted, tuple(name for name, count in most.items() if count < pods)


def _left_of(quota: WireResourceQuota) -> Counter[str]:
    left = Counter[str]()
    for key, hard in quota.status.hard.items():
        name = key.removeprefix("requests.")
        [most], [used] = (
            parse_resources({name: each}).values() for each in (hard, quota.status.used.get(key, 0))
        )
        left[name] = min(left.get(name, most - used), most - used)
    return left


def _covers(quota: WireResourceQuota, shape: Shape, priority_class: str) -> bool:
    scopes = (*map(Scope, quota.spec.scopes), *quota.spec.scope_selector.match_expressions)
    met = set(_scopes_of(shape))
    return all(
        _selects(each, priority_class)
        if each.scope_name == "PriorityClass"
        else each.scope_name in met
        for each in scopes
    )


def _scopes_of(shape: Shape) -> Iterator[str]:
    yield "NotTerminating"
    has_requests = shape.requests.get("cpu") or shape.requests.get("memory")
    yield "NotBestEffort" if has_requests else "BestEffort"
    terms = (*shape.affinity, *shape.anti_affinity)
    if any(t.namespace_selector is not None or t.namespaces != (shape.namespace,) for t in terms):
        yield "CrossNamespacePodAffinity"


def _selects(scope: Scope, priority_class: str) -> bool:
    is_named = priority_class in scope.values if scope.values else bool(priority_class)
    return is_named == (scope.operator in ("In", "Exists"))
