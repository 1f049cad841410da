"""Makes each group's expansion option, from its template and the daemons that would run on it."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from events.cluster import DaemonSet
from events.shapes import Shape
from events.state import State
from services.cluster.groups import GroupState
from services.cluster.health import scale_up_objection
from services.cluster.readiness import is_lasting
from services.cluster.spot import choice_price
from services.cluster.state import ClusterState
from services.cluster.template_labels import AgentLabels
from services.decider.scale_up.options import ExpansionOption
from services.decider.scale_up.refusals import refused_shapes
from services.scheduling.pod_classes import PodClass
from services.scheduling.snapshot import Snapshot
from services.scheduling.template_nodes import TemplateNodeInfo

USUAL_POD_COUNT = 110


class ExpansionOptionCache:
    """Makes the expansion options, and reuses each group's template node until it would change."""

    def __init__(self) -> None:
        self._basis: object = None
        self._daemons: list[PodClass] = []
        self._template_nodes: dict[str, tuple[object, TemplateNodeInfo]] = {}

    def options(self, cluster: ClusterState) -> list[ExpansionOption]:
        self._follow_daemons(cluster)
        shown = (group.template.labels for group in cluster.groups if group.has_shown_labels)
        agents = AgentLabels(shown)
        return [
            ExpansionOption(
                group,
                self._template_node(cluster, group, agents),
                choice_price(group, cluster.state.policies, cluster.clock),
                scale_up_objection(cluster, group),
                refused_shapes(cluster, group),
                group.zones.copy(),
            )
            for group in cluster.groups
        ]

    def _follow_daemons(self, cluster: ClusterState) -> None:
        state, snapshot = cluster.state, cluster.snapshot
        daemon_sets = state.daemon_sets.values()
        sets = [(each, admitted_requests(state, snapshot, each)) for each in daemon_sets]
        claims = _claims_of(snapshot, (each.shape for each in daemon_sets))
        basis = (
            snapshot.classes,
            snapshot.classes.served,
            sets,
            claims,
            [group.name for group in cluster.groups],
        )
        if basis != self._basis:
            self._basis, self._template_nodes = basis, {}
            self._daemons = [
                daemon_pod_class(snapshot, replace(each.shape, requests=requests))
                for each, requests in sets
            ]

    def _template_node(
        self, cluster: ClusterState, group: GroupState, agents: AgentLabels
    ) -> TemplateNodeInfo:
        template, is_shown = group.template, group.has_shown_labels
        labels = template.labels if is_shown else agents.added_to(template)
        basis = template, labels, is_shown, _claims_of(cluster.snapshot, template.daemons)
        cached = self._template_nodes.get(group.name)
        if cached is None or cached[0] != basis:
            own_daemons = [
                daemon_pod_class(cluster.snapshot, shape)
                for shape in template.daemons
                if shape.daemon_set not in cluster.state.daemon_sets
            ]
            template_node = TemplateNodeInfo(
                {"pods": USUAL_POD_COUNT, **template.allocatable},
                labels,
                tuple(taint for taint in template.taints if is_lasting(taint, group.settings)),
                template.zones,
                (*self._daemons, *own_daemons),
                has_all_labels=is_shown,
                devices=template.devices,
                served=sorted(cluster.snapshot.classes.served),
            )
            cached = self._template_nodes[group.name] = basis, template_node
        return cached[1]


def admitted_requests(state: State, snapshot: Snapshot, daemon_set: DaemonSet) -> dict[str, int]:
    """What a DaemonSet's pod requests after admission: webhooks, LimitRanges and RuntimeClass."""
    requests = Counter(daemon_set.shape.requests)

    def prevalence(pod_class: PodClass) -> tuple[int, list[tuple[str, int]]]:
        return len(snapshot.locations[pod_class]), sorted(pod_class.requests.items())

    # Only a real pod shows what webhooks add.
    running = [each for each in snapshot.daemons.get(daemon_set.name, ()) if not each.terminating]
    if running:
        return dict(requests | Counter(max(running, key=prevalence).shape.requests))
    for resource, default in _defaults(state, daemon_set.shape.namespace).items():
        if (containers := daemon_set.unsized.get(resource)) is not None:
            requests[resource] = max(default, requests[resource] + default * containers)
    if runtime := state.runtime_classes.get(daemon_set.runtime_class):
        requests.update(runtime.requests)
    return dict(requests)


def daemon_pod_class(snapshot: Snapshot, shape: Shape) -> PodClass:
    return snapshot.classes.pod_class(shape.name, shape)


def _claims_of(snapshot: Snapshot, shapes: Iterable[Shape]) -> list[object]:
    with_claims = filter(snapshot.classes.has_claims, shapes)
    return [snapshot.inventory().claims_now(shape) for shape in with_claims]


def _defaults(state: State, namespace: str) -> Counter[str]:
    defaults: Counter[str] = Counter()
    for limit_range in state.limit_ranges.values():
        if limit_range.name.partition("/")[0] == namespace:
            defaults |= Counter(limit_range.requests)
    return defaults
