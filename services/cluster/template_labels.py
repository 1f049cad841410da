"""Which labels of a group's nodes its next node will have, and with which values."""

from collections.abc import Iterable, Mapping, Sequence

from events.cluster import Node
from events.groups import Machine, short_id
from events.templates import NodeTemplate
from services.scheduling.matching import HOSTNAME, ZONE
from services.scheduling.node_labels import REPEATED, UNNAMED


def common_labels(
    members: Sequence[tuple[Machine, Node]],
    declared: Mapping[str, str],
    remembered: Mapping[str, str],
) -> dict[str, str]:
    """The labels that all these nodes have. One that differs on each node is `UNNAMED`."""
    nodes, labels = [node for _, node in members], {}
    for key, value in sorted(nodes[0].labels.items()):
        values = [node.labels.get(key) for node in nodes]
        if key == HOSTNAME or None in values:
            continue
        if len(nodes) == 1:
            is_own = remembered.get(key) == UNNAMED or _names_the_node(key, *members[0])
            labels[key] = UNNAMED if is_own and key not in declared else value
        # A storage driver repeats each node's zone under a key of its own.
        elif len(set(values)) == 1 or values == [node.labels.get(ZONE) for node in nodes]:
            labels[key] = value
        elif len(set(values)) == len(nodes) and not (key in declared or key.endswith("/zone-id")):
            labels[key] = UNNAMED
    return labels


def redeclared_labels(learned: NodeTemplate, declared: Mapping[str, str]) -> dict[str, str]:
    """A new declaration wins, also where nodes repeated a value of the old one under other keys."""
    old = learned.declared.labels
    changes = {old[key]: declared.get(key) for key in REPEATED if key in old}
    kept = ((key, changes.get(was, was)) for key, was in learned.labels.items() if key not in old)
    return {key: value for key, value in kept if value is not None} | dict(declared)


class AgentLabels:
    """The labels that agents, such as storage drivers, set on the nodes of every known group."""

    def __init__(self, known: Iterable[Mapping[str, str]]) -> None:
        first, *others = list(known) or [{}]
        self._own = [key for key, value in first.items() if value == UNNAMED]
        self._zonal = [key for key, value in first.items() if value == first.get(ZONE)]
        for labels in others:
            self._own = [key for key in self._own if labels.get(key) == UNNAMED]
            self._zonal = [key for key in self._zonal if labels.get(key, "") == labels.get(ZONE)]

    def added_to(self, template: NodeTemplate) -> dict[str, str]:
        """The labels of a group whose own nodes have not been seen."""
        zone = template.zones[0] if template.zones else template.labels.get(ZONE)
        zonal = dict.fromkeys(self._zonal, zone) if zone else {}
        return dict.fromkeys(self._own, UNNAMED) | zonal | template.labels


def _names_the_node(key: str, machine: Machine, node: Node) -> bool:
    names = node.name, node.labels.get(HOSTNAME), short_id(node.provider_id), short_id(machine.name)
    return key in node.identity_labels or node.labels[key] in filter(None, names)
