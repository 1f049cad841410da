"""HorizontalPodAutoscalers, of which a plan knows the bounds but no metrics."""

import msgspec

from services.forecast.plan.observed import Observed, listed
from services.forecast.plan.workloads import Bounds
from services.kube.client import Kube, decode
from services.kube.workloads.hpas import HPAS, WireHpa


def read_bounds(raw: bytes | msgspec.Raw) -> tuple[str, Bounds]:
    """The target, as `Kind/namespace/name`, and its bounds."""
    hpa = decode(raw, WireHpa)
    spec, target = hpa.spec, hpa.spec.scale_target_ref
    if not 0 <= spec.min_replicas <= spec.max_replicas or not spec.max_replicas:
        raise ValueError("its maxReplicas must be at least 1, and at least its minReplicas")
    name = f"{target.kind}/{hpa.metadata.namespace}/{target.name}"
    return name, Bounds(spec.min_replicas, spec.max_replicas)


async def list_bounds(observed: Observed, kube: Kube) -> dict[str, Bounds]:
    return dict(await listed(observed, kube, HPAS.path(), read_bounds, is_optional=True))
