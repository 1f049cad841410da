"""What a workload's controller does with its template: it keeps pods like it, and makes more."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import count

from msgspec.structs import replace

from events.shapes import JOB_INDEX, REPLICA_INDEX, REPLICA_NAME, TEMPLATE_HASH
from services.forecast.plan.admission import Refused
from services.forecast.plan.admission.validation import pod_faults, refuse_any
from services.forecast.plan.claims import Claims
from services.forecast.plan.revisions import is_current, with_injected
from services.forecast.plan.specs import PlannedPod, PlannedVolume
from services.forecast.plan.workloads import (
    DAEMON_SET,
    DEPLOYMENT,
    JOB,
    REPLICA_SET,
    STATEFUL_SET,
    WireWorkload,
    ordinal_of,
)
from services.kube.objects import Owner
from services.kube.pod_specs import ClaimSource, PodStatus
from services.kube.shapes import shape_of


@dataclass
class Controller:
    """Stands in for the controller of one workload."""

    workload: WireWorkload
    claims: Claims
    made_from: Callable[[PlannedPod], PlannedPod | None]
    """The template that a running pod was made from, if that is known."""
    _is_current: dict[str, bool] = field(default_factory=dict)

    def is_current(self, pod: PlannedPod) -> bool:
        # A ReplicaSet's pods are all alike, so only one of them is compared.
        if (owner := pod.metadata.owner(REPLICA_SET) or pod.metadata.name) not in self._is_current:
            compared = _unpinned(pod, self.workload) if self.workload.kind == DAEMON_SET else pod
            self._is_current[owner] = is_current(compared, self.workload, self.made_from(pod))
        return self._is_current[owner]

    def is_replaced(self, pod: PlannedPod) -> bool:
        """Whether a rollout would stop the pod."""
        spec, kind = self.workload.spec, self.workload.kind
        if kind not in (DEPLOYMENT, STATEFUL_SET, DAEMON_SET):
            return False
        if spec.paused or spec.update_strategy.type == "OnDelete":
            return False
        first = spec.ordinals.start + spec.update_strategy.rolling_update.partition
        if kind == STATEFUL_SET and (ordinal_of(pod, self.workload) or 0) < first:
            return False
        return not self.is_current(pod)

    def within_scale(self, pods: list[PlannedPod], wanted: int) -> list[PlannedPod]:
        """The pods that the number of replicas leaves."""
        if self.workload.kind == STATEFUL_SET:
            ordinals = self._ordinals(wanted)
            numbered = ((pod, ordinal_of(pod, self.workload)) for pod in pods)
            return [pod for pod, number in numbered if number is not None and number in ordinals]
        return sorted(pods, key=lambda pod: (self.is_replaced(pod), *_seniority(pod)))[:wanted]

    def model(self, kept: list[PlannedPod]) -> PlannedPod:
        """A new pod as admitted. It copies a running one, as only that shows what webhooks add."""
        owner, template = self.workload.metadata, self.workload.spec.template
        sibling = next(filter(self.is_current, kept), None)
        if self.workload.spec.paused and kept and not sibling:
            sibling = kept[0]  # A paused Deployment scales its old ReplicaSet.
            template = self.made_from(sibling) or _as_template(sibling)
        labels = (sibling.metadata.labels if sibling else self._labels()) | template.metadata.labels
        owners = (Owner(self.workload.controller, owner.name, controller=True),)
        meta = replace(
            template.metadata, namespace=owner.namespace, labels=labels, owner_references=owners
        )
        spec = with_injected(template.spec, sibling) if sibling else template.spec
        if not sibling:
            refuse_any(pod_faults(PlannedPod(meta, spec), self.workload.claim_templates))
        spec = self.claims.admission.admit(owner.namespace, spec, sibling.spec if sibling else None)
        shape_of(meta, spec, PodStatus())  # Raises once for a bad template, not for each replica.
        return PlannedPod(meta, spec)

    def new_pods(
        self, kept: list[PlannedPod], wanted: int, taken: Container[str]
    ) -> Iterator[PlannedPod]:
        """Raises `Refused` at the first pod that cannot be created."""
        model, namespace = self.model(kept), self.workload.metadata.namespace
        charge = self.claims.admission.quotas.for_pod(namespace, model.spec)
        templates = self.workload.claim_templates
        for number in self._numbers(kept, wanted, taken):
            pod = self._numbered(model, number)
            if templates:
                pod.spec = replace(pod.spec, volumes=self._claimed_volumes(pod, templates))
            charge.check()
            charge.take()
            self.claims.make_ephemeral(pod)
            yield pod

    def _ordinals(self, wanted: int) -> range:
        return range(start := self.workload.spec.ordinals.start, start + wanted)

    def _numbers(self, kept: list[PlannedPod], wanted: int, taken: Container[str]) -> list[int]:
        if self.workload.kind == STATEFUL_SET:
            running = {ordinal_of(pod, self.workload) for pod in kept}
            return [number for number in self._ordinals(wanted) if number not in running]
        free = (n for n in count() if f"{self.workload.metadata.name}-{n}" not in taken)
        return [next(free) for _ in range(wanted - len(kept))]

    def _labels(self) -> dict[str, str]:
        """What the controller adds, and matchLabelKeys can use. Hashes and UIDs are made up."""
        workload, name = self.workload, self.workload.metadata.name
        digest = sha256(f"{workload.kind}/{workload.metadata.key}".encode()).hexdigest()[:10]
        if workload.kind == JOB and not workload.spec.manual_selector:
            own = {"job-name": name, "controller-uid": workload.metadata.uid or digest}
            return own | {f"batch.kubernetes.io/{key}": value for key, value in own.items()}
        return {
            DEPLOYMENT: {TEMPLATE_HASH: digest},
            STATEFUL_SET: {"controller-revision-hash": f"{name}-{digest}"},
            DAEMON_SET: {"controller-revision-hash": digest, "pod-template-generation": "1"},
        }.get(workload.kind, {})

    def _numbered(self, model: PlannedPod, number: int) -> PlannedPod:
        meta = replace(model.metadata, name=f"{self.workload.metadata.name}-{number}")
        if self.workload.kind == STATEFUL_SET:
            meta.labels = meta.labels | {REPLICA_NAME: meta.name, REPLICA_INDEX: str(number)}
        elif self.workload.spec.completion_mode == "Indexed":
            meta.labels = meta.labels | {JOB_INDEX: str(number)}
        return PlannedPod(meta, model.spec)

    def _claimed_volumes(
        self, pod: PlannedPod, templates: dict[str, dict[str, object]]
    ) -> tuple[PlannedVolume, ...]:
        """A claim template takes the place of a volume of the same name."""
        volumes = []
        for name, template in templates.items():
            claim = f"{name}-{pod.metadata.name}"
            try:
                self.claims.make(pod.metadata.namespace, claim, template)
            except Refused as why:
                raise Refused(f"its claim {claim} is refused: {why}") from None
            volumes.append(PlannedVolume(name, persistent_volume_claim=ClaimSource(claim)))
        return (*volumes, *(each for each in pod.spec.volumes if each.name not in templates))


def _seniority(pod: PlannedPod) -> tuple[bool, float]:
    """A ReplicaSet gives up first the pods that have no node, and then the youngest."""
    created = pod.metadata.creation_timestamp
    return not pod.spec.node_name, created.timestamp() if created else 0


def _as_template(pod: PlannedPod) -> PlannedPod:
    return PlannedPod(pod.metadata, replace(pod.spec, node_name=""))


def _unpinned(pod: PlannedPod, daemon_set: WireWorkload) -> PlannedPod:
    """A DaemonSet's controller overwrites the node affinity, to pin each pod to its node."""
    affinity = daemon_set.spec.template.spec.affinity
    return PlannedPod(pod.metadata, replace(pod.spec, affinity=affinity))
