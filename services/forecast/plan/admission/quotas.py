"""The ResourceQuota plugin: what each namespace's pods and claims use, and may use."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from events.shapes import Requirement
from services.forecast.plan.admission import Refused
from services.forecast.plan.admission.resources import Amounts, added, amounts, of_pod, shown
from services.forecast.plan.specs import PlannedSpec
from services.kube.client import decode
from services.kube.objects import Object, Wire
from services.kube.pod_specs import Affinity
from services.kube.quantities import Quantity
from services.kube.resource_quotas import Scope, ScopeSelector
from services.scheduling.matching import meets

ONE = 1000
_COMPUTE = ("cpu", "memory")


class _Spec(Wire):
    """A ResourceQuota's `spec`."""

    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = msgspec.field(default_factory=ScopeSelector)


class _WireQuota(Object):
    """A ResourceQuota."""

    spec: _Spec = msgspec.field(default_factory=_Spec)


class Quota(NamedTuple):
    """A ResourceQuota, with what is used of it as the plan goes on."""

    namespace: str
    name: str
    hard: Amounts
    scopes: tuple[Scope, ...]
    used: Counter[str]


def read_quota(raw: msgspec.Raw) -> Quota:
    """Its status is not read, since that does not yet show what the manifests change."""
    wire = decode(raw, _WireQuota)
    scopes = (*map(Scope, wire.spec.scopes), *wire.spec.scope_selector.match_expressions)
    meta = wire.metadata
    return Quota(meta.namespace, meta.name, amounts(wire.spec.hard), scopes, Counter())


class Charge(NamedTuple):
    """What one pod or claim uses, and the quotas that count it."""

    quotas: list[Quota]
    usage: Amounts

    def check(self) -> None:
        for quota in self.quotas:
            for name, hard in quota.hard.items():
                if (asked := self.usage.get(name)) and quota.used[name] + asked > hard:
                    left = shown(max(0, hard - quota.used[name]))
                    raise Refused(
                        f"it needs {name}={shown(asked)}, "
                        f"and ResourceQuota {quota.name} has {left} left"
                    )

    def take(self) -> None:
        for quota in self.quotas:
            quota.used.update(self.usage)

    def give_back(self) -> None:
        for quota in self.quotas:
            quota.used.subtract(self.usage)


class Quotas:
    """The ResourceQuotas of all namespaces."""

    def __init__(self, quotas: Iterable[Quota]) -> None:
        self._quotas: defaultdict[str, list[Quota]] = defaultdict(list)
        for quota in quotas:
            self._quotas[quota.namespace].append(quota)

    def for_pod(self, namespace: str, spec: PlannedSpec) -> Charge:
        quotas = [
            quota
            for quota in self._quotas[namespace]
            if all(_is_in(scope, spec) for scope in quota.scopes)
        ]
        return Charge(quotas, dict(_usage(spec)) if quotas else {})

    def for_claim(self, namespace: str, storage_class: str, size: int) -> Charge:
        usage = {"persistentvolumeclaims": ONE, "requests.storage": size}
        usage |= {f"{storage_class}.storageclass.storage.k8s.io/{k}": n for k, n in usage.items()}
        usage["count/persistentvolumeclaims"] = ONE
        return Charge([quota for quota in self._quotas[namespace] if not quota.scopes], usage)

    def check_stated(self, namespace: str, spec: PlannedSpec) -> None:
        """A quota on CPU or memory needs each container to say how much it takes."""
        if spec.resources and (spec.resources.requests or spec.resources.limits):
            return
        for quota in self.for_pod(namespace, spec).quotas:
            for name in quota.hard:
                side, _, resource = name.rpartition(".")
                if resource not in _COMPUTE or side not in ("", "requests", "limits"):
                    continue
                for each in spec.all_containers:
                    if resource not in getattr(each.stated, side or "requests"):
                        raise Refused(
                            f"ResourceQuota {quota.name} needs container {each.name} "
                            f"to state {side or 'requests'}.{resource}"
                        )


def _usage(spec: PlannedSpec) -> Iterator[tuple[str, int]]:
    yield from (("pods", ONE), ("count/pods", ONE))
    overhead = amounts(spec.overhead)
    for name, amount in added(of_pod(spec, "requests"), overhead).items():
        yield f"requests.{name}", amount
        if "/" not in name:
            yield name, amount
    for name, amount in of_pod(spec, "limits").items():
        if name in (*_COMPUTE, "ephemeral-storage") and amount:
            yield f"limits.{name}", amount + overhead.get(name, 0)


def _is_in(scope: Scope, spec: PlannedSpec) -> bool:
    match scope.scope_name:
        case "Terminating" | "NotTerminating":
            return (spec.active_deadline_seconds is None) == (scope.scope_name != "Terminating")
        case "BestEffort" | "NotBestEffort":
            return _is_best_effort(spec) == (scope.scope_name == "BestEffort")
        case "PriorityClass":
            wanted = Requirement("", scope.operator, scope.values)
            return meets(wanted, spec.priority_class_name or None)
        case "CrossNamespacePodAffinity":
            affinity = spec.affinity or Affinity()
            rules = filter(None, (affinity.pod_affinity, affinity.pod_anti_affinity))
            terms = (term for rule in rules for term in rule.required)
            return any(term.namespaces or term.namespace_selector for term in terms)
    return False


def _is_best_effort(spec: PlannedSpec) -> bool:
    stated = [spec.resources] if spec.resources else [each.stated for each in spec.all_containers]
    sides = (amounts(side) for each in stated for side in (each.requests, each.limits))
    return not any(side.get(name) for side in sides for name in _COMPUTE)
