"""A running pod beside a template: whether it was made from it, and what webhooks added to it."""

from msgspec.structs import replace

from services.forecast.plan.specs import PlannedContainer, PlannedPod, PlannedSpec
from services.forecast.plan.workloads import WireWorkload
from services.kube.pod_specs import PodStatus, Resources
from services.kube.quantities import Quantity, parse_resources
from services.kube.shapes import shape_of

Containers = tuple[PlannedContainer, ...]

_SET_BY_LIMIT_RANGE = "kubernetes.io/limit-ranger"
_SCHEDULING_FIELDS = (
    "requests",
    "node_selector",
    "node_terms",
    "host_ports",
    "affinity",
    "anti_affinity",
    "spread",
)


def is_current(pod: PlannedPod, workload: WireWorkload, made_from: PlannedPod | None) -> bool:
    """Whether the pod has the scheduling needs of today's template. Images are not compared.

    A pod also holds what admission added, so its own template is compared where that is known.
    """
    template, meta = workload.spec.template, pod.metadata
    wanted = template.spec
    actual = made_from.spec if made_from else _stated(pod.spec, wanted)
    new, old = (shape_of(meta, spec, PodStatus()) for spec in (wanted, actual))
    if made_from and set(new.tolerations) != set(old.tolerations):
        return False
    if (made_from or wanted.priority_class_name) and (
        wanted.priority_class_name != actual.priority_class_name
    ):
        return False
    return (
        _unselected_labels(workload).items() <= (made_from or pod).metadata.labels.items()
        and {c.name for c in wanted.all_containers} <= {c.name for c in actual.all_containers}
        and wanted.runtime_class_name == actual.runtime_class_name
        and _claims(wanted, workload) <= _claims(actual, workload)
        and set(new.tolerations) <= set(old.tolerations)
        and all(getattr(new, part) == getattr(old, part) for part in _SCHEDULING_FIELDS)
    )


def with_injected(template: PlannedSpec, sibling: PlannedPod) -> PlannedSpec:
    """The template with the sidecars, sizes and tolerations that webhooks gave a running pod."""
    has_defaults = _SET_BY_LIMIT_RANGE in sibling.metadata.annotations

    def merged(wanted: Containers, actual: Containers) -> Containers:
        written = {each.name: each for each in wanted}
        return tuple(resized(written[c.name], c) if c.name in written else c for c in actual)

    def resized(wanted: PlannedContainer, actual: PlannedContainer) -> PlannedContainer:
        # A LimitRange's defaults are not copied, since the LimitRange may have changed.
        held = _only(actual, _requests(wanted)) if has_defaults else _requests(actual)
        is_same = parse_resources(held) == parse_resources(_requests(wanted))
        return wanted if is_same else replace(wanted, resources=actual.resources)

    return replace(
        template,
        containers=merged(template.containers, sibling.spec.containers),
        init_containers=merged(template.init_containers, sibling.spec.init_containers),
        tolerations=sibling.spec.tolerations,
    )


def _stated(spec: PlannedSpec, template: PlannedSpec) -> PlannedSpec:
    """A pod's spec without the containers and the requests that its template does not speak of."""

    def cut(actual: Containers, wanted: Containers) -> Containers:
        asked = {each.name: _requests(each) for each in wanted}
        return tuple(
            replace(each, resources=Resources(_only(each, asked[each.name])))
            for each in actual
            if each.name in asked
        )

    selector = spec.node_selector
    if spec.runtime_class_name:
        selector = {key: value for key, value in selector.items() if key in template.node_selector}
    return replace(
        spec,
        containers=cut(spec.containers, template.containers),
        init_containers=cut(spec.init_containers, template.init_containers),
        overhead=template.overhead,
        node_selector=selector,
    )


def _unselected_labels(workload: WireWorkload) -> dict[str, str]:
    """The labels of the template that can change. Its selector fixes the others."""
    fixed = selector.match_labels if (selector := workload.selector) else {}
    return {k: v for k, v in workload.spec.template.metadata.labels.items() if k not in fixed}


def _claims(spec: PlannedSpec, workload: WireWorkload) -> set[str]:
    replaced = workload.claim_templates
    sources = (each.persistent_volume_claim for each in spec.volumes if each.name not in replaced)
    return {source.claim_name for source in sources if source}


def _requests(container: PlannedContainer) -> dict[str, Quantity]:
    return container.stated.limits | container.stated.requests


def _only(container: PlannedContainer, names: dict[str, Quantity]) -> dict[str, Quantity]:
    return {name: amount for name, amount in _requests(container).items() if name in names}
