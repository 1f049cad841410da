"""Reading an HPA's target: its count, who wrote that, and the pods that it would make."""

from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from events.observations import NamedShape
from events.shapes import Selector, Shape
from events.workloads import TIDEMARK, Ref, Workload, WorkloadPhase
from services.common.errors import Unavailable
from services.kube.client import ApiError, Kube, decode
from services.kube.objects import FieldManager, ManagedMeta, Object, Owner, Wire
from services.kube.pod_specs import PodStatus
from services.kube.pods import WirePod
from services.kube.selectors import LabelSelector, label_selector, parse_selector
from services.kube.shapes import shape_of
from services.kube.workloads.hpas import Hpa
from services.kube.workloads.marks import LABEL, MARKER, label_value, plausible, read_mark
from services.kube.workloads.rest_mapper import RestMapping

ATTEMPTS = 5


class _Ordinals(Wire):
    """A StatefulSet's `spec.ordinals`."""

    start: int = 0


class _Spec(Wire):
    """The replica count and selector in a `spec`."""

    replicas: int = 0
    selector: LabelSelector | None = None


class _Retention(Wire):
    """A StatefulSet's `spec.persistentVolumeClaimRetentionPolicy`."""

    when_scaled: str = ""


class _Pods(Wire):
    """The parts of a target's `spec` that describe its pods."""

    template: WirePod | None = None
    persistent_volume_claim_retention_policy: _Retention | None = None
    volume_claim_templates: tuple[Object, ...] = ()
    ordinals: _Ordinals = msgspec.field(default_factory=_Ordinals)


class _Target(Wire):
    """Any scalable object. Its `spec` is decoded later: a custom resource's can be anything."""

    metadata: ManagedMeta
    spec: msgspec.Raw = msgspec.Raw(b"{}")


class _ScaleStatus(Wire):
    """A Scale's `status`."""

    selector: str = ""


class Scale(Object):
    """The scale subresource."""

    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _ScaleStatus = msgspec.field(default_factory=_ScaleStatus)


@dataclass(frozen=True)
class Target:
    """An HPA's target, as it was just read."""

    ref: Ref
    mapping: RestMapping
    meta: ManagedMeta
    replicas: int
    selector: Selector | None
    pods: _Pods

    @property
    def path(self) -> str:
        return self.mapping.path(self.ref)

    @property
    def is_built_in(self) -> bool:
        """Whether the count is known to be `spec.replicas`, whose writer the API records."""
        return self.ref.group == "apps"

    @property
    def deletes_volumes(self) -> bool:
        """Whether scaling to zero would delete every replica's PersistentVolumeClaims."""
        if self.is_built_in and not self.pods.volume_claim_templates:
            return False
        policy = self.pods.persistent_volume_claim_retention_policy
        return policy is not None and policy.when_scaled == "Delete"

    @property
    def is_marked(self) -> bool:
        return self.meta.labels.get(LABEL) == label_value(self.ref)

    @property
    def is_asleep(self) -> bool:
        """Whether Tidemark scaled the target to zero, by the count's field manager if it has one.

        The label alone can mislead: someone may have scaled up and back down, or dropped the label.
        """
        if self.is_built_in and self._ours:
            return not self.replicas and any(map(_owns_count, self._ours))
        return not self.replicas and self.is_marked

    @property
    def writer(self) -> str:
        return last.manager[:128] if (last := self._last_write) else ""

    @property
    def is_overridden(self) -> bool:
        """Whether someone else wrote the count after the mark was put on."""
        marks = (each.time for each in self._ours)
        last = self._last_write
        return last is None or (
            last.manager != TIDEMARK and last.time >= max(marks, default=last.time)
        )

    @property
    def _ours(self) -> list[FieldManager]:
        return [each for each in self.meta.managed_fields if each.manager in (TIDEMARK, MARKER)]

    @property
    def _last_write(self) -> FieldManager | None:
        managers = [each for each in self.meta.managed_fields if _owns_count(each)]
        if self.replicas and not (managers or self.is_built_in):
            managers = [each for each in self.meta.managed_fields if each.fields.spec]
        return max(managers, key=lambda each: each.time, default=None)

    @property
    def template(self) -> Shape | None:
        if not ((pod := self.pods.template) and pod.spec.containers):
            return None
        kind = "ReplicaSet" if self.ref.kind == "Deployment" else self.ref.kind
        owner = Owner(kind, controller=True)
        meta = replace(pod.metadata, namespace=self.ref.namespace, owner_references=(owner,))
        with suppress(ValueError):
            return plausible(shape_of(meta, pod.spec, PodStatus()), self.ref.namespace)
        return None


def _owns_count(manager: FieldManager) -> bool:
    return manager.subresource == "scale" or manager.owns("replicas")


async def read_target(kube: Kube, mapping: RestMapping, ref: Ref) -> Target | None:
    """Reads the count and the metadata from one version of the object."""
    for _ in range(ATTEMPTS):
        wire = await kube.find(mapping.path(ref), _Target)
        if wire is None or wire.metadata.deletion_timestamp:
            return None
        meta, pods = wire.metadata, _pods(wire.spec)
        if ref.group == "apps":
            spec = decode(wire.spec, _Spec)
            return Target(ref, mapping, meta, spec.replicas, label_selector(spec.selector), pods)
        # How a custom resource names its replicas' PersistentVolumeClaims is not known.
        pods = _Pods(pods.template, pods.persistent_volume_claim_retention_policy)
        if (scale := await _scale_of(kube, mapping.path(ref))) is None:
            return Target(ref, mapping, meta, 0, None, pods)
        if scale.metadata.resource_version == meta.resource_version:
            selector = parse_selector(scale.status.selector)
            return Target(ref, mapping, meta, scale.spec.replicas, selector, pods)
    raise Unavailable(f"{ref.whole} changes too often to be read")


async def _scale_of(kube: Kube, path: str) -> Scale | None:
    """None if the object omits its count, as an operator may for zero. It can still be written."""
    try:
        return await kube.get(f"{path}/scale", Scale)
    except ApiError as error:
        if error.status == 500 and "the spec replicas field" in str(error):
            return None
        raise


def _pods(spec: msgspec.Raw) -> _Pods:
    with suppress(msgspec.DecodeError):
        return decode(spec, _Pods)
    return _Pods()


def workload_fact(target: Target, hpa: Hpa | None) -> Workload:
    mark, template = read_mark(target.meta), target.template
    is_remembered = target.is_asleep and (template is None or template.name == mark.template)
    pod = (mark.pod if is_remembered else None) or template
    inside = f"{target.ref.namespace}/"
    volumes = target.pods.template.spec.volumes if target.pods.template else ()
    claims = (each.persistent_volume_claim for each in volumes)
    return Workload(
        target.ref.whole,
        target.ref,
        hpa.rules if hpa else None,
        _phase(target, hpa),
        target.replicas,
        target.is_marked,
        mark.replicas if target.is_asleep else 1,
        target.writer,
        target.selector,
        pod=NamedShape(pod.name, pod) if pod else None,
        volume_claims=tuple(inside + each.claim_name for each in claims if each),
        replica_claims=tuple(
            f"{inside}{each.metadata.name}-{target.ref.name}-0"
            for each in target.pods.volume_claim_templates
        ),
        first_index=target.pods.ordinals.start,
    )


def _phase(target: Target, hpa: Hpa | None) -> WorkloadPhase:
    if target.replicas:
        return WorkloadPhase.AWAKE
    if target.is_asleep:
        return WorkloadPhase.ASLEEP
    return WorkloadPhase.IDLED if hpa and hpa.owns_zero else WorkloadPhase.OFF
