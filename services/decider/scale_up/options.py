"""What each group could add to the cluster."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from events.reasons import Closed, Closure, Mismatch, Outbid, Rejection
from services.cluster.groups import GroupState
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import Simulation
from services.scheduling.template_nodes import TemplateNodeInfo


@dataclass(eq=False)
class ExpansionOption:
    """One group as a scale-up sees it: its next node, its price, and how far it may grow."""

    group: GroupState
    template_node: TemplateNodeInfo
    price: float
    """What a machine counts as when groups are compared, which can be more than it costs."""
    closed: Closed | None
    """Why the group gets no new node at all, if so."""
    refused_shapes: set[str]
    zones: Counter[str]
    """The group's machines by zone, with those that the simulation has added."""
    added: int = 0

    @property
    def max_increase(self) -> int:
        return 0 if self.closed else max(0, self.group.spec.max_size - self.size)

    @property
    def size(self) -> int:
        return self.group.intent.desired + self.added

    def objection(
        self, pod_class: PodClass, *, in_any_zone: bool = False
    ) -> Closed | Mismatch | None:
        """Why a new node of this group would be no use to a pod of this class."""
        if self.closed and self.closed.why is Closure.UNKNOWN_SIZE:
            return self.closed
        if found := self.template_node.misfit(pod_class, in_any_zone=in_any_zone):
            return found
        return Closed(Closure.REFUSED) if pod_class.name in self.refused_shapes else self.closed

    def add_node(
        self, simulation: Simulation, zone: str | None = None, preferred_zones: Collection[str] = ()
    ) -> int:
        """Add a node in the given zone or, as the provider would, in the emptiest."""
        if zone is None or zone not in self.template_node.zones:
            zone = self._emptiest(self.zones, preferred_zones)
            self.zones[zone] += 1
        return simulation.add_node(self.template_node, zone)

    def launches_until(self, wanted: Collection[str]) -> list[str]:
        """The zones of the group's next machines, up to a wanted one. Empty if one per zone fails.

        The provider breaks ties as it likes, so a wanted zone is assumed to win only the last.
        """
        sizes, launches = self.zones.copy(), list[str]()
        others = self.template_node.zones.keys() - wanted
        for left in reversed(range(len(self.template_node.zones))):
            launches.append(zone := self._emptiest(sizes, others if left else wanted))
            if zone in wanted:
                return launches
            sizes[zone] += 1
        return []

    def _emptiest(self, sizes: Counter[str], on_a_tie: Collection[str]) -> str:
        zones = self.template_node.zones
        return min(zones, key=lambda zone: (sizes[zone], zone not in on_a_tie))


def grouped(
    reasons: Iterable[tuple[ExpansionOption, Mismatch | Closed | Outbid]],
) -> tuple[Rejection, ...]:
    groups: dict[Mismatch | Closed | Outbid, list[str]] = {}
    for option, reason in reasons:
        groups.setdefault(reason, []).append(option.group.name)
    return tuple(Rejection(reason, tuple(names)) for reason, names in groups.items())
