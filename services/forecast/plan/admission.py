"""What the API server and the volume provisioners would add to objects that are not yet applied."""

from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from events import observations as seen
from events.cluster import Volume, VolumeClaim
from services.forecast.plan.observed import Observed, listed
from services.kube.client import Kube, decode
from services.kube.objects import Meta, Object, Resource, Wire
from services.kube.pod_specs import Container, PodSpec, PodVolume, Resources
from services.kube.pods import WirePod
from services.kube.quantities import Quantity, parse_quantity
from services.kube.storage import STORAGE_CLASSES, WireVolumeClaim, volume_claim_fact

PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "priorityclasses")
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
SYSTEM_PRIORITIES = {"system-cluster-critical": 2 * 10**9, "system-node-critical": 2 * 10**9 + 1000}


class _Ephemeral(Wire):
    """A pod's `volumes[].ephemeral`."""

    volume_claim_template: WireVolumeClaim = msgspec.field(default_factory=WireVolumeClaim)


class PlannedVolume(PodVolume):
    """A pod's volume, with the claim template that the watcher has no need of."""

    ephemeral: _Ephemeral | None = None  # type: ignore[assignment]


class PlannedSpec(PodSpec):
    """A PodSpec with the fields that the API server acts on before the watcher sees a pod."""

    priority_class_name: str = ""
    scheduling_gates: tuple[Object, ...] = ()
    volumes: tuple[PlannedVolume, ...] = ()


class PlannedPod(WirePod):
    """A Pod or a pod template, which may not have passed admission yet."""

    spec: PlannedSpec = msgspec.field(default_factory=PlannedSpec)


class _PriorityClass(Object):
    """A PriorityClass."""

    value: int = 0
    global_default: bool = False


@dataclass
class Admission:
    """Applies LimitRanges, RuntimeClasses, PriorityClasses and StorageClasses to new objects."""

    observed: Observed
    priorities: dict[str, int]
    """By PriorityClass. The global default is under the empty name."""
    default_storage_class: str

    def admit(self, meta: Meta, spec: PlannedSpec) -> PlannedSpec:
        if (name := spec.priority_class_name) and not (spec.priority or name in self.priorities):
            self.observed.note("A PriorityClass is not given, so its pods count as of priority 0.")
        defaults = self._default_requests(meta.namespace)
        runtime = self.observed.facts[seen.RuntimeClassesChanged].get(spec.runtime_class_name)
        return replace(
            spec,
            containers=tuple(_sized(each, defaults) for each in spec.containers),
            init_containers=tuple(_sized(each, defaults) for each in spec.init_containers),
            overhead=spec.overhead or _quantities(runtime.requests if runtime else {}),
            priority=spec.priority or self.priorities.get(spec.priority_class_name, 0),
        )

    def claim_ephemeral_volumes(self, pod: PlannedPod) -> None:
        for volume in pod.spec.volumes:
            if volume.ephemeral:
                name = f"{pod.metadata.name}-{volume.name}"
                self.claim(pod.metadata.namespace, name, volume.ephemeral.volume_claim_template)

    def claim(self, namespace: str, name: str, template: WireVolumeClaim) -> None:
        """Make a PersistentVolumeClaim from a template, unless it exists."""
        if f"{namespace}/{name}" not in self.observed.facts[seen.VolumeClaimsChanged]:
            meta = replace(template.metadata, namespace=namespace, name=name)
            self.provision(volume_claim_fact(replace(template, metadata=meta)))

    def provision(self, claim: VolumeClaim) -> None:
        """A new claim gets its volume at once, unless its StorageClass waits for the pod."""
        claim = replace(claim, storage_class=claim.storage_class or self.default_storage_class)
        storage_class = self.observed.facts[seen.StorageClassesChanged].get(claim.storage_class)
        if storage_class is None:
            self.observed.note(
                "A new volume's StorageClass is not given, so any node is taken to reach it."
            )
        if storage_class is None or (storage_class.driver and not storage_class.waits_for_pod):
            made = (storage_class.driver, storage_class.node_terms) if storage_class else ("", None)
            self.observed.put(seen.VolumesChanged, Volume(claim.name, *made))
            claim = replace(claim, volume=claim.name)
        self.observed.put(seen.VolumeClaimsChanged, claim)

    def _default_requests(self, namespace: str) -> dict[str, Quantity]:
        ranges = self.observed.facts[seen.LimitRangesChanged].values()
        ours = (each for each in ranges if each.name.startswith(f"{namespace}/"))
        return _quantities({name: n for each in ours for name, n in each.requests.items()})


async def read_admission(observed: Observed, kube: Kube) -> Admission:
    priorities = dict(SYSTEM_PRIORITIES)
    for each in await listed(observed, kube, PRIORITY_CLASSES.path(), _priority, is_optional=True):
        priorities[each.metadata.name] = each.value
        priorities |= {"": each.value} if each.global_default else {}
    path = STORAGE_CLASSES.path()
    defaults = await listed(observed, kube, path, _name_if_default, is_optional=True)
    return Admission(observed, priorities, defaults[0] if defaults else "")


def _priority(raw: msgspec.Raw) -> _PriorityClass:
    return decode(raw, _PriorityClass)


def _name_if_default(raw: msgspec.Raw) -> str | None:
    meta = decode(raw, Object).metadata
    return meta.name if meta.annotations.get(DEFAULT_CLASS) == "true" else None


def _sized(container: Container, defaults: dict[str, Quantity]) -> Container:
    stated = container.resources or Resources()
    requests = defaults | stated.limits | stated.requests
    for name, amount in requests.items():
        if parse_quantity(amount, 1000) < 0:
            raise ValueError(f"it requests less than no {name[:70]}")
    return replace(container, resources=Resources(requests, stated.limits))


def _quantities(amounts: dict[str, int]) -> dict[str, Quantity]:
    return {name: f"{amount}m" if name == "cpu" else amount for name, amount in amounts.items()}
