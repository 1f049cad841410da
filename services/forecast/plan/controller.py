"""What a workload's controller does with its template: it keeps pods like it, and makes more."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, islice

from msgspec.structs import replace

from events.shapes import REPLICA_INDEX, REPLICA_NAME
from services.forecast.plan.admission import Admission, PlannedPod, PlannedSpec, PlannedVolume
from services.forecast.plan.workloads import STATEFUL_SET, WireWorkload
from services.kube.objects import Owner
from services.kube.pod_specs import ClaimSource, Container, PodStatus, Resources
from services.kube.quantities import Quantity
from services.kube.shapes import shape_of


@dataclass
class Controller:
    """Stands in for the controller of one Deployment, StatefulSet, ReplicaSet or Job."""

    workload: WireWorkload
    admission: Admission

    def is_current(self, pod: PlannedPod, made_from: PlannedPod | None) -> bool:
        """Whether the pod has the scheduling needs of today's template. Images are not compared.

        A pod also holds what webhooks added, so its own template is compared where that is known.
        """
        template, meta = self.workload.spec.template, pod.metadata
        wanted = self.admission.admit(meta, template.spec)
        actual = self.admission.admit(meta, made_from.spec) if made_from else _stated(pod, wanted)
        new, old = (shape_of(meta, spec, PodStatus()) for spec in (wanted, actual))
        if made_from and (
            wanted.priority_class_name != actual.priority_class_name
            or set(new.tolerations) != set(old.tolerations)
        ):
            return False
        return set(new.tolerations) <= set(old.tolerations) and all(
            getattr(new, part) == getattr(old, part) for part in _SCHEDULING_FIELDS
        )

    def new_pods(
        self, amount: int, is_free: Callable[[str], bool], sibling: PlannedPod | None
    ) -> list[PlannedPod]:
        """New pods copy a running sibling, if any, since only that shows what webhooks add."""
        owner, template = self.workload.metadata, self.workload.spec.template
        controller = Owner(self.workload.controller, owner.name, controller=True)
        meta = replace(template.metadata, namespace=owner.namespace, owner_references=(controller,))
        spec = self.admission.admit(meta, template.spec)
        if sibling:
            meta = replace(meta, labels=sibling.metadata.labels | meta.labels)
            spec = replace(spec, **{part: getattr(sibling.spec, part) for part in _INJECTED_FIELDS})
        shape_of(meta, spec, PodStatus())  # Raises once for a bad template, not for each replica.
        names = islice(filter(is_free, self._names()), amount)
        return [self._with_claims(PlannedPod(replace(meta, name=name), spec)) for name in names]

    def _names(self) -> Iterator[str]:
        name = self.workload.metadata.name
        return (f"{name}-{number}" for number in count())

    def _with_claims(self, pod: PlannedPod) -> PlannedPod:
        self.admission.claim_ephemeral_volumes(pod)
        if self.workload.kind != STATEFUL_SET:
            return pod
        meta, volumes = pod.metadata, list(pod.spec.volumes)
        for template in self.workload.spec.volume_claim_templates:
            claim = f"{template.metadata.name}-{meta.name}"
            self.admission.claim(meta.namespace, claim, template)
            volumes.append(PlannedVolume(persistent_volume_claim=ClaimSource(claim)))
        own = {REPLICA_NAME: meta.name, REPLICA_INDEX: meta.name.rpartition("-")[2]}
        return PlannedPod(
            replace(meta, labels=meta.labels | own), replace(pod.spec, volumes=tuple(volumes))
        )


def _stated(pod: PlannedPod, template: PlannedSpec) -> PlannedSpec:
    """A pod's spec without the containers and the requests that its template does not speak of."""

    def cut(actual: tuple[Container, ...], wanted: tuple[Container, ...]) -> tuple[Container, ...]:
        asked = {each.name: _requests(each) for each in wanted}
        return tuple(
            replace(each, resources=Resources(_only(_requests(each), asked[each.name])))
            for each in actual
            if each.name in asked
        )

    return replace(
        pod.spec,
        containers=cut(pod.spec.containers, template.containers),
        init_containers=cut(pod.spec.init_containers, template.init_containers),
        overhead=template.overhead,
    )


def _requests(container: Container) -> dict[str, Quantity]:
    stated = container.resources or Resources()
    return stated.limits | stated.requests


def _only(amounts: dict[str, Quantity], names: dict[str, Quantity]) -> dict[str, Quantity]:
    return {name: amount for name, amount in amounts.items() if name in names}


_SCHEDULING_FIELDS = (
    "requests",
    "node_selector",
    "node_terms",
    "host_ports",
    "affinity",
    "anti_affinity",
    "spread",
)
_INJECTED_FIELDS = ("containers", "init_containers", "overhead", "priority", "tolerations")
