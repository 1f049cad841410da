"""The default admission plugins in the API server's order, with the objects that they consult."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from events.observations import LimitRangesChanged
from services.forecast.plan.admission import Refused, classes
from services.forecast.plan.admission.classes import PriorityClass, RuntimeClass
from services.forecast.plan.admission.limit_ranges import (
    LimitRange,
    check_pod_bounds,
    read_limit_range,
    with_default_sizes,
)
from services.forecast.plan.admission.pod_security import check_pod_security
from services.forecast.plan.admission.quotas import Quotas, read_quota
from services.forecast.plan.admission.resources import with_requests_from_limits
from services.forecast.plan.admission.validation import refuse_any, size_faults
from services.forecast.plan.observed import Observed, listed
from services.forecast.plan.specs import PlannedSpec
from services.kube.client import Kube, decode
from services.kube.objects import NAMESPACES, Meta, Object, Resource, Wire
from services.kube.requests import LIMIT_RANGES, RUNTIME_CLASSES, WireLimitRange, limit_range_fact
from services.kube.resource_quotas import RESOURCE_QUOTAS

SERVICE_ACCOUNTS = Resource("v1", "serviceaccounts")

T = TypeVar("T", bound=Object)


class _NamespaceStatus(Wire):
    """A Namespace's `status`."""

    phase: str = ""


class _Namespace(Object):
    """A Namespace."""

    status: _NamespaceStatus = msgspec.field(default_factory=_NamespaceStatus)


@dataclass
class Admission:
    """Makes of a new pod's spec what the API server would store, or raises `Refused`.

    A dump may leave a kind out. So an object counts as missing only if the live cluster lacks it,
    or if the dump has a witness: another object, which shows that the kind was dumped.
    """

    observed: Observed
    namespaces: dict[str, _Namespace]
    service_accounts: dict[str, Object]
    priority_classes: dict[str, PriorityClass]
    runtime_classes: dict[str, RuntimeClass]
    limit_ranges: defaultdict[str, list[LimitRange]]
    quotas: Quotas

    def admit(self, namespace: str, spec: PlannedSpec, sibling: PlannedSpec | None) -> PlannedSpec:
        """A running `sibling` stands in for a class that is not given. No quota is taken."""
        self.check_namespace(namespace)
        ranges = self.limit_ranges[namespace]
        spec = with_default_sizes(with_requests_from_limits(spec), ranges)
        self._check_service_account(namespace, spec.service_account_name or spec.service_account)
        spec = classes.with_priority(spec, self._priority_class(spec, sibling))
        spec = classes.with_default_tolerations(spec)
        spec = classes.with_runtime(spec, self._runtime_class(spec, sibling))
        refuse_any(size_faults(spec))
        check_pod_bounds(spec, ranges)
        if namespace in self.namespaces:
            check_pod_security(spec, self.namespaces[namespace].metadata.labels)
        self.quotas.check_stated(namespace, spec)
        return spec

    def check_namespace(self, name: str) -> None:
        if found := self.namespaces.get(name):
            if found.metadata.deletion_timestamp or found.status.phase == "Terminating":
                raise Refused(f"the namespace {name} is being deleted")
        elif self.observed.knows_all(NAMESPACES, self.namespaces.get("kube-system")):
            raise Refused(f"the namespace {name} does not exist; add its Namespace to the files")

    def _check_service_account(self, namespace: str, name: str) -> None:
        if name in ("", "default") or f"{namespace}/{name}" in self.service_accounts:
            return
        witness = self.service_accounts.get(f"{namespace}/default")
        if self.observed.knows_all(SERVICE_ACCOUNTS, witness):
            raise Refused(f"the ServiceAccount {name} does not exist")

    def _priority_class(self, spec: PlannedSpec, sibling: PlannedSpec | None) -> PriorityClass:
        name, given = spec.priority_class_name, self.priority_classes
        found = given.get(name) if name else classes.global_default(given.values())
        if found := found or classes.SYSTEM_CLASSES.get(name):
            return found
        if self.observed.knows_all(classes.PRIORITY_CLASSES, given.get("system-node-critical")):
            if name:
                raise Refused(f"the PriorityClass {name} does not exist")
            return PriorityClass()
        like = sibling or spec
        if name and not (sibling or spec.priority):
            self.observed.note("A PriorityClass is not given, so its pods count as of priority 0.")
        policy = like.preemption_policy or PriorityClass().preemption_policy
        return PriorityClass(Meta(like.priority_class_name), like.priority, False, policy)

    def _runtime_class(self, spec: PlannedSpec, sibling: PlannedSpec | None) -> RuntimeClass:
        if not (name := spec.runtime_class_name):
            return RuntimeClass()
        if name in self.runtime_classes:
            return self.runtime_classes[name]
        if self.observed.knows_all(RUNTIME_CLASSES, *self.runtime_classes.values()):
            raise Refused(f"the RuntimeClass {name} does not exist")
        if not sibling:
            self.observed.note(
                f"The RuntimeClass {name} is not given, so it adds no overhead or selector."
            )
        like = sibling or spec
        scheduling = classes.Scheduling(like.node_selector)
        return RuntimeClass(Meta(name), classes.Overhead(like.overhead), scheduling)


async def read_admission(observed: Observed, kube: Kube) -> Admission:
    async def read(resource: Resource, convert: Callable[[msgspec.Raw], Any]) -> list[Any]:
        return await listed(observed, kube, resource.path(), convert, is_optional=True)

    async def by_key(resource: Resource, kind: type[T]) -> dict[str, T]:
        return {it.metadata.key: it for it in await read(resource, lambda raw: decode(raw, kind))}

    ranges: defaultdict[str, list[LimitRange]] = defaultdict(list)
    observed.facts[LimitRangesChanged].clear()
    for each in await read(LIMIT_RANGES, read_limit_range):
        ranges[each.metadata.namespace].append(each)
        # The watcher's reader expects the defaults that the API server has filled in.
        stored = decode(msgspec.json.encode(each), WireLimitRange)
        observed.put(LimitRangesChanged, limit_range_fact(stored))
    return Admission(
        observed,
        await by_key(NAMESPACES, _Namespace),
        await by_key(SERVICE_ACCOUNTS, Object),
        await by_key(classes.PRIORITY_CLASSES, PriorityClass),
        await by_key(RUNTIME_CLASSES, RuntimeClass),
        ranges,
        Quotas(await read(RESOURCE_QUOTAS, read_quota)),
    )
