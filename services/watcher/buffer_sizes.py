"""Works out each CapacityBuffer: the shape of its pods, and how many it keeps room for."""

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from events.capacity import CapacityBuffer
from events.shapes import Selector, Shape
from events.state import State
from events.workloads import Ref
from services.kube.capacity import ACTIVE_CAPACITY, BufferSpec, WireBuffer
from services.kube.client import Denied, Kube, NotFound
from services.kube.objects import Object, Owner, Resource, Wire
from services.kube.pod_specs import PodStatus
from services.kube.pods import WirePod
from services.kube.quantities import parse_resources
from services.kube.resource_quotas import RESOURCE_QUOTAS, QuotaRoom, WireResourceQuota
from services.kube.selectors import LabelSelector, label_selector
from services.kube.shapes import shape_of
from services.kube.workloads.marks import plausible
from services.kube.workloads.rest_mapper import RestMapper
from services.kube.workloads.targets import read_target
from services.scheduling.matching import matches

MOST_BUFFERS = 100
MOST_REPLICAS = 10_000
MOST_WITH_RULES = 1000
"""In all buffers together. Pods with affinity, spread or host ports are simulated one by one."""

POD_TEMPLATES = Resource("v1", "podtemplates")
JOBS = Resource("batch/v1", "jobs")
_SCALABLE = ("Deployment", "ReplicaSet", "StatefulSet")
"""The files of a plan do not say which kinds have a scale subresource."""


class _PodTemplate(Object):
    """A PodTemplate."""

    template: WirePod = msgspec.field(default_factory=WirePod)


class _JobSpec(Wire):
    """A Job's `spec`."""

    parallelism: int = 1
    selector: LabelSelector | None = None
    template: WirePod | None = None


class _Job(Object):
    """A Job."""

    spec: _JobSpec = msgspec.field(default_factory=_JobSpec)


class _Model(NamedTuple):
    """The PodTemplate or the workload that a buffer's pods are like."""

    template: WirePod | None
    replicas: int | None = None
    selector: Selector | None = None
    generation: int = 0


def is_active(wire: WireBuffer) -> bool:
    """A buffer with another strategy is some other controller's."""
    return wire.spec.provisioning_strategy in ("", ACTIVE_CAPACITY)


def oldest_first(buffers: Iterable[WireBuffer]) -> list[WireBuffer]:
    return sorted(
        buffers, key=lambda each: (str(each.metadata.creation_timestamp), each.metadata.key)
    )


def replicas_of(spec: BufferSpec, shape: Shape, workload_replicas: int | None) -> int:
    """The larger of `replicas` and `percentage`, within `limits`."""
    counts = [] if spec.replicas is None else [spec.replicas]
    if spec.percentage is not None and workload_replicas is not None:
        counts.append(-(-spec.percentage * workload_replicas // 100))
    bounds = [max(counts)] if counts else []
    if spec.limits is not None:
        limits, requests = parse_resources(spec.limits).items(), shape.requests
        if not (fitting := [most // requests[name] for name, most in limits if requests.get(name)]):
            raise ValueError("its pods request none of the resources in its limits")
        bounds += fitting
    if not bounds:
        raise ValueError("it needs replicas, limits, or a percentage of a scalableRef")
    return max(0, min(bounds))


class BufferSizer:
    """One pass over all buffers, oldest first, since they share quotas and limits."""

    def __init__(self, kube: Kube, mapper: RestMapper, state: State) -> None:
        self._kube, self._mapper, self._state = kube, mapper, state
        self._is_controller = state.settings.capacity_buffer_controller_enabled
        self._quotas: dict[str, QuotaRoom] = {}
        self._buffers = self._with_rules = 0

    async def size(self, wire: WireBuffer) -> CapacityBuffer:
        """Raises `Unavailable` if the answer cannot be known now."""
        meta = wire.metadata
        buffer = CapacityBuffer(meta.key, uid=meta.uid, generation=meta.generation)
        try:
            return await self._sized(buffer, wire)
        except Denied as error:
            return replace(buffer, error=f"Tidemark lacks a permission: {error}"[:500])
        except ValueError as error:
            return replace(buffer, error=str(error)[:500])

    async def _sized(self, buffer: CapacityBuffer, wire: WireBuffer) -> CapacityBuffer:
        namespace = wire.metadata.namespace
        self._buffers += 1
        if self._buffers > MOST_BUFFERS:
            raise ValueError(f"only the oldest {MOST_BUFFERS} CapacityBuffers are served")
        if (spec := wire.spec if self._is_controller else wire.as_reported()) is None:
            raise ValueError(
                "no controller has made it ready; set --capacity-buffer-controller-enabled"
            )
        model = await self._model(spec, namespace)
        shape = self._shape_of(model, namespace)
        replicas = wanted = replicas_of(spec, shape, model.replicas)
        quotas: tuple[str, ...] = ()
        if self._is_controller:
            priority_class = model.template.spec.priority_class_name if model.template else ""
            replicas, quotas = (await self._room_in(namespace)).take(shape, priority_class, wanted)
        self._count(shape, replicas)
        return replace(
            buffer,
            replicas=replicas,
            shape=shape,
            shape_name=shape.name,
            wanted=wanted,
            resource_quotas=quotas,
            pod_template=spec.pod_template_ref.name if spec.pod_template_ref else "",
            pod_template_generation=model.generation,
        )

    def _count(self, shape: Shape, replicas: int) -> None:
        if replicas > MOST_REPLICAS:
            raise ValueError(f"it comes to {replicas:,} pods, and the most is {MOST_REPLICAS:,}")
        if shape.has_inter_pod_rules:
            if self._with_rules + replicas > MOST_WITH_RULES:
                raise ValueError(
                    f"all buffers together may have {MOST_WITH_RULES:,} pods with affinity, "
                    "spread or host ports"
                )
            self._with_rules += replicas

    async def _model(self, spec: BufferSpec, namespace: str) -> _Model:
        if (ref := spec.pod_template_ref or spec.scalable_ref) is None:
            raise ValueError("it needs a podTemplateRef or a scalableRef")
        key, group = f"{namespace}/{quote(ref.name, safe='')}", ref.api_group
        kind = "PodTemplate" if spec.pod_template_ref else ref.kind
        missing = ValueError(f"there is no {kind} {namespace}/{ref.name}")
        try:
            if spec.pod_template_ref:
                found = await self._kube.get(POD_TEMPLATES.path(key), _PodTemplate)
                return _Model(found.template, generation=found.metadata.generation)
            if (group, kind) == ("batch", "Job"):
                job = (await self._kube.get(JOBS.path(key), _Job)).spec
                return _Model(job.template, job.parallelism, label_selector(job.selector))
        except NotFound:
            raise missing from None
        workload = Ref("" if group == "core" else quote(group, safe=""), kind, namespace, ref.name)
        mapping = await self._mapper.find(workload)
        if mapping is None or not (mapping.scales or (group == "apps" and kind in _SCALABLE)):
            raise ValueError(f"the API group {group!r} has no kind {kind} that can be scaled")
        if (target := await read_target(self._kube, mapping, workload)) is None:
            raise missing
        return _Model(target.pods.template, target.replicas, target.selector)

    def _shape_of(self, model: _Model, namespace: str) -> Shape:
        shape = self._newest_pod(model.selector, namespace) if model.selector else None
        if shape is None and (pod := model.template) and pod.spec.containers:
            owners = (Owner("CapacityBuffer", controller=True),)
            meta = replace(pod.metadata, namespace=namespace, owner_references=owners)
            shape = plausible(shape_of(meta, pod.spec, PodStatus()), namespace)
        if shape is None:
            raise ValueError("it has no pod, and no usable pod template, to take its size from")
        if shape.unmodelled:
            raise ValueError(f"Tidemark cannot simulate its pods ({shape.unmodelled[0]})")
        return replace(shape, controller="CapacityBuffer", gang=None, gang_task="")

    def _newest_pod(self, selector: Selector, namespace: str) -> Shape | None:
        """Only a real pod shows what admission adds to its template."""
        state = self._state
        names = {
            name
            for name, named in state.shapes.items()
            if named.shape.namespace == namespace and matches(selector, named.shape.labels)
        }
        pods = [pod for pod in state.pods.values() if pod.shape in names] if names else []
        return state.shape_of(max(pods, key=lambda pod: (pod.created, pod.name))) if pods else None

    async def _room_in(self, namespace: str) -> QuotaRoom:
        if namespace not in self._quotas:
            quotas = await self._kube.list(RESOURCE_QUOTAS.path(f"{namespace}/"), WireResourceQuota)
            self._quotas[namespace] = QuotaRoom(quotas)
        return self._quotas[namespace]
