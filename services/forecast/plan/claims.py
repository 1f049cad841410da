"""New PersistentVolumeClaims: their admission, and the volumes that they would be bound to."""

from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from events import observations as seen
from events.cluster import Volume, VolumeClaim
from services.forecast.plan.admission import Refused
from services.forecast.plan.admission.chain import Admission
from services.forecast.plan.admission.limit_ranges import check_claim_bounds
from services.forecast.plan.admission.quotas import Charge
from services.forecast.plan.admission.resources import amounts
from services.forecast.plan.files import Json
from services.forecast.plan.observed import listed
from services.forecast.plan.specs import PlannedPod
from services.kube.client import Kube, decode
from services.kube.objects import LONG_AGO, Meta, Object, Wire
from services.kube.pod_specs import Resources
from services.kube.quantities import Quantity
from services.kube.selectors import LabelSelector, label_selector
from services.kube.storage import (
    STORAGE_CLASSES,
    VOLUME_CLAIMS,
    VOLUMES,
    WireVolumeClaim,
    volume_claim_fact,
)
from services.scheduling.matching import matches

_IS_DEFAULT = [f"storageclass.{beta}kubernetes.io/is-default-class" for beta in ("", "beta.")]
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"


class _Spec(Wire):
    """The `spec` of a PersistentVolumeClaim or a PersistentVolume."""

    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    volume_name: str = ""
    selector: LabelSelector | None = None
    resources: Resources = msgspec.field(default_factory=Resources)
    capacity: dict[str, Quantity] = {}
    claim_ref: Meta | None = None


class _Status(Wire):
    """The `status` of a PersistentVolumeClaim or a PersistentVolume."""

    phase: str = ""


class Storage(Object):
    """A PersistentVolumeClaim or a PersistentVolume, with what they are matched by."""

    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def storage_class(self) -> str | None:
        """None asks for the default class, and the empty name for no class."""
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return amounts(self.spec.capacity or self.spec.resources.requests).get("storage", 0)


@dataclass
class Claims:
    """Stands in for the API server, the PersistentVolume controller and the provisioners."""

    admission: Admission
    classes: list[Object]
    free_volumes: list[Storage]
    _default_class: str = field(init=False)

    def __post_init__(self) -> None:
        """The newest default class counts, and then the first by name."""
        metas = sorted((each.metadata for each in self.classes), key=lambda meta: meta.name)
        defaults = [m for m in metas if "true" in map(m.annotations.get, _IS_DEFAULT)]
        newest = max(
            defaults, key=lambda m: (not m.uid, m.creation_timestamp or LONG_AGO), default=Meta()
        )
        self._default_class = newest.name

    def apply(self, claims: list[Storage]) -> None:
        """Count the claims that the cluster has, and then create those that only the files have."""
        observed = self.admission.observed
        facts = observed.facts[seen.VolumeClaimsChanged]
        new = []
        for claim in claims:
            fact = facts.get(claim.metadata.key)
            if fact and not (claim.metadata.uid or claim.status.phase or fact.volume):
                new.append((claim, facts.pop(fact.name)))
            else:
                self._charge(claim, claim.storage_class or "").take()
        for claim, fact in new:
            try:
                self._create(claim, fact)
            except Refused as why:
                observed.refuse(f"PersistentVolumeClaim/{fact.name}", why)

    def make(self, namespace: str, name: str, template: Json) -> None:
        """Make a claim from a template, unless it exists."""
        if f"{namespace}/{name}" in self.admission.observed.facts[seen.VolumeClaimsChanged]:
            return
        claim, wire = msgspec.convert(template, Storage), msgspec.convert(template, WireVolumeClaim)
        claim.metadata = wire.metadata = replace(claim.metadata, namespace=namespace, name=name)
        self._create(claim, volume_claim_fact(wire))

    def make_ephemeral(self, pod: PlannedPod) -> None:
        """The pod exists before these claims, and stays pending if one is refused."""
        for volume in pod.spec.volumes:
            if volume.ephemeral:
                namespace, name = pod.metadata.namespace, f"{pod.metadata.name}-{volume.name}"
                try:
                    self.make(namespace, name, volume.ephemeral.volume_claim_template)
                except Refused as why:
                    self.admission.observed.refuse(f"PersistentVolumeClaim/{namespace}/{name}", why)

    def _create(self, claim: Storage, fact: VolumeClaim) -> None:
        namespace, spec = claim.metadata.namespace, claim.spec
        self.admission.check_namespace(namespace)
        if not (spec.access_modes and claim.size > 0):
            raise Refused("a claim needs accessModes and resources.requests.storage")
        check_claim_bounds(amounts(spec.resources.requests), self.admission.limit_ranges[namespace])
        name = self._default_class if claim.storage_class is None else claim.storage_class
        (charge := self._charge(claim, name)).check()
        charge.take()
        fact = replace(fact, storage_class="" if spec.volume_name else name)
        if volume := self._volume_for(claim, name):
            observed = self.admission.observed
            observed.put(seen.VolumesChanged, replace(volume, claim=fact.name))
            fact = replace(fact, volume=volume.name, storage_class=name)
        self.admission.observed.put(seen.VolumeClaimsChanged, fact)

    def _charge(self, claim: Storage, storage_class: str) -> Charge:
        return self.admission.quotas.for_claim(claim.metadata.namespace, storage_class, claim.size)

    def _volume_for(self, claim: Storage, class_name: str) -> Volume | None:
        """A claim gets its volume at once, unless its StorageClass waits for the pod."""
        observed, key = self.admission.observed, claim.metadata.key
        storage_class = observed.facts[seen.StorageClassesChanged].get(class_name)
        waits = bool(storage_class and storage_class.waits_for_pod)
        fitting = [each for each in self.free_volumes if _suits(each, claim, class_name, waits)]
        if fitting:
            best = min(fitting, key=lambda each: (not each.spec.claim_ref, each.size))
            self.free_volumes.remove(best)
            found: Volume | None = observed.facts[seen.VolumesChanged].get(best.metadata.name)
            return found
        if storage_class:
            is_made = storage_class.driver and not (waits or claim.spec.volume_name)
            return Volume(key, storage_class.driver, storage_class.node_terms) if is_made else None
        if observed.knows_all(STORAGE_CLASSES, *self.classes):
            lack = (
                f"The StorageClass {class_name} does not exist"
                if class_name
                else "A claim has no StorageClass"
            )
            observed.note(f"{lack}, and no PersistentVolume suits, so its pods stay pending.")
            return None
        observed.note("A new volume's StorageClass is not given, so any node is taken to reach it.")
        return Volume(key)


def _suits(volume: Storage, claim: Storage, class_name: str, waits: bool) -> bool:
    ours, wanted = volume.spec, claim.spec
    if wanted.volume_name not in ("", volume.metadata.name) or volume.size < claim.size:
        return False
    if ours.volume_mode != wanted.volume_mode or {*wanted.access_modes} - {*ours.access_modes}:
        return False
    if ours.claim_ref:
        return ours.claim_ref.key == claim.metadata.key
    is_selected = matches(
        label_selector(wanted.selector or LabelSelector()), volume.metadata.labels
    )
    is_chosen = bool(wanted.volume_name) or (is_selected and not waits)
    return is_chosen and (volume.storage_class or "") == class_name


async def read_claims(admission: Admission, kube: Kube) -> Claims:
    observed = admission.observed
    classes = await listed(
        observed, kube, STORAGE_CLASSES.path(), lambda raw: decode(raw, Object), is_optional=True
    )
    volumes = await listed(observed, kube, VOLUMES.path(), _read_storage)
    free = [each for each in volumes if each.status.phase in ("", "Available")]
    claims = Claims(admission, classes, free)
    claims.apply(
        await listed(observed, kube, VOLUME_CLAIMS.path(), _read_storage, is_optional=True)
    )
    return claims


def _read_storage(raw: msgspec.Raw) -> Storage:
    found = decode(raw, Storage)
    amounts(found.spec.capacity | found.spec.resources.requests)  # Raises for a bad quantity.
    return found
