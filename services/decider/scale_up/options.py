"""What each group could add to the cluster."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from events.cluster import DaemonSet
from events.reasons import Closed, Closure, Mismatch
from events.state import State
from services.cluster.closures import closure
from services.cluster.groups import GroupState
from services.cluster.prices import price_of
from services.cluster.readiness import is_lasting
from services.cluster.state import ClusterState
from services.decider.scale_up.refusals import barred_shapes
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import Simulation
from services.scheduling.snapshot import Snapshot
from services.scheduling.template_nodes import TemplateNodeInfo

USUAL_POD_COUNT = 110


@dataclass(eq=False)
class ExpansionOption:
    group: GroupState
    template_node: TemplateNodeInfo
    price: float
    closed: Closed | None
    barred: set[str]
    zones: Counter[str]
    """Its machines by zone, imagined ones included."""
    bought: int = 0

    @property
    def stock(self) -> int:
        return 0 if self.closed else max(0, self.group.spec.max_size - self.size)

    @property
    def size(self) -> int:
        return self.group.intent.desired + self.bought

    def objection(
        self, pod_class: PodClass, *, in_any_zone: bool = False
    ) -> Closed | Mismatch | None:
        """Why a new machine of this group would be no use to such a pod."""
        if self.closed and self.closed.why is Closure.UNKNOWN_SIZE:
            return self.closed
        if found := self.template_node.refusal(pod_class, in_any_zone=in_any_zone):
            return found
        return Closed(Closure.REFUSED) if pod_class.name in self.barred else self.closed

    def imagine(
        self, simulation: Simulation, zone: str | None = None, hoped_for: Collection[str] = ()
    ) -> int:
        """Add a node in the given zone or, as the provider would, in the emptiest."""
        if zone is None or zone not in self.template_node.variants:
            zone = self._emptiest(self.zones, hoped_for)
            self.zones[zone] += 1
        return simulation.add_node(self.template_node, zone)

    def launches_to(self, wanted: Collection[str]) -> list[str]:
        """The zones of its next machines, up to a wanted one. Empty if one round falls short.

        The provider breaks ties as it likes, so all but a round's last are taken to go elsewhere.
        """
        sizes, launches = self.zones.copy(), list[str]()
        others = self.template_node.variants.keys() - wanted
        for left in reversed(range(len(self.template_node.variants))):
            launches.append(zone := self._emptiest(sizes, others if left else wanted))
            if zone in wanted:
                return launches
            sizes[zone] += 1
        return []

    def _emptiest(self, sizes: Counter[str], on_a_tie: Collection[str]) -> str:
        return min(
            self.template_node.variants, key=lambda zone: (sizes[zone], zone not in on_a_tie)
        )


class ExpansionOptionCache:
    """Keeps each group's blueprint, and so its answers, for as long as it would be the same."""

    def __init__(self) -> None:
        self._basis: object = None
        self._daemons: list[PodClass] = []
        self._drawn: dict[str, tuple[object, TemplateNodeInfo]] = {}

    def options(self, cluster: ClusterState) -> list[ExpansionOption]:
        self._follow_daemons(cluster)
        return [
            ExpansionOption(
                group,
                self._template_node(group),
                price_of(group),
                closure(cluster, group),
                barred_shapes(cluster, group),
                group.zones.copy(),
            )
            for group in cluster.groups
        ]

    def _follow_daemons(self, cluster: ClusterState) -> None:
        state, snapshot = cluster.state, cluster.snapshot
        sets = [
            (each, admitted_requests(state, snapshot, each)) for each in state.daemon_sets.values()
        ]
        basis = snapshot.catalog, sets, [group.name for group in cluster.groups]
        if basis != self._basis:
            self._basis, self._drawn = basis, {}
            self._daemons = [daemon_pod_class(snapshot, *each) for each in sets]

    def _template_node(self, group: GroupState) -> TemplateNodeInfo:
        template, drawn = group.template, self._drawn.get(group.name)
        if drawn is None or drawn[0] != template:
            allocatable = {"pods": USUAL_POD_COUNT, **template.allocatable}
            taints = tuple(taint for taint in template.taints if is_lasting(taint, group.settings))
            template_node = TemplateNodeInfo(
                allocatable, template.labels, taints, template.zones, self._daemons
            )
            drawn = self._drawn[group.name] = template, template_node
        return drawn[1]


def admitted_requests(state: State, snapshot: Snapshot, daemon_set: DaemonSet) -> dict[str, int]:
    requests = Counter(daemon_set.shape.requests)
    if living := [
        pod_class
        for pod_class in snapshot.daemons.get(daemon_set.name, ())
        if not pod_class.terminating
    ]:
        # Only a real pod shows what webhooks add.
        usual = max(
            living,
            key=lambda pod_class: (
                len(snapshot.homes[pod_class]),
                sorted(pod_class.requests.items()),
            ),
        )
        return dict(requests | Counter(usual.shape.requests))
    for resource, default in _defaults(state, daemon_set.shape.namespace).items():
        if (containers := daemon_set.unsized.get(resource)) is not None:
            requests[resource] = max(default, requests[resource] + default * containers)
    if runtime := state.runtime_classes.get(daemon_set.runtime_class):
        requests.update(runtime.requests)
    return dict(requests)


def daemon_pod_class(
    snapshot: Snapshot, daemon_set: DaemonSet, requests: dict[str, int]
) -> PodClass:
    shape = replace(daemon_set.shape, requests=requests)
    return snapshot.catalog.pod_class(shape.name, shape)


def _defaults(state: State, namespace: str) -> Counter[str]:
    defaults: Counter[str] = Counter()
    for limit_range in state.limit_ranges.values():
        if limit_range.name.partition("/")[0] == namespace:
            defaults |= Counter(limit_range.requests)
    return defaults
