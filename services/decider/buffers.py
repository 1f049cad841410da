"""CapacityBuffers: room for pods that are only simulated, in what real pods leave free.

Scale-up and scale-down place these pods in the same order, or each would undo the other.
"""

from heapq import nlargest
from typing import NamedTuple

from services.cluster.groups import GroupState
from services.cluster.state import ClusterState
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import PodCounts, Simulation
from services.scheduling.template_nodes import TemplateNodeInfo


class Buffers(NamedTuple):
    """The pods of all buffers that hold room, and the first buffer that has each class of them."""

    pod_counts: PodCounts
    names: dict[PodClass, str]


def buffers_of(cluster: ClusterState) -> Buffers:
    state, buffers = cluster.state, Buffers({}, {})
    if state.settings.capacity_buffer_pod_injection_enabled:
        for buffer in state.capacity_buffers.values():
            if buffer.shape and buffer.replicas:
                pod_class = cluster.snapshot.classes.pod_class(buffer.shape_name, buffer.shape)
                buffers.pod_counts[pod_class] = (
                    buffers.pod_counts.get(pod_class, 0) + buffer.replicas
                )
                buffers.names.setdefault(pod_class, buffer.name)
    return buffers


def grew_in_vain(simulation: Simulation, group: GroupState, left: PodCounts) -> bool:
    """Whether the group's newest node is unused, though its template suits pods that are `left`.

    No scheduler will ever refuse these pods, so nothing else would stop growth on a wrong template.
    """
    snapshot, template = simulation.snapshot, group.template
    if not (group.newest and snapshot.node_infos[group.newest].is_empty):
        return False
    row = snapshot.table.row_of[group.newest]
    if simulation.received.get(row):
        return False
    declared = TemplateNodeInfo(
        {"pods": 1, **template.allocatable}, template.labels, template.taints, template.zones, ()
    )
    suited = [each for each in left if not declared.misfit(each)]
    if suited and _missed_a_zone(simulation, group):
        return True
    return bool(suited) and not any(_could_hold(simulation, each, row) for each in suited)


def _missed_a_zone(simulation: Simulation, group: GroupState) -> bool:
    """As many new nodes as there are zones should have reached each, yet none of them is used."""
    snapshot, zones = simulation.snapshot, len(group.template.zones)
    newest = nlargest(zones, (node for _, node in reversed(group.ready)), key=lambda n: n.created)
    return 1 < zones == len(newest) and all(
        snapshot.node_infos[node.name].is_empty
        and not simulation.received.get(snapshot.table.row_of[node.name])
        for node in newest
    )


def _could_hold(simulation: Simulation, pod_class: PodClass, row: int) -> bool:
    """Other pods aside, since a spread may be waiting for a node in another zone."""
    snapshot = simulation.snapshot
    has_room = all(snapshot.room(name)[row] >= n for name, n in pod_class.requests.items())
    return has_room and bool(snapshot.table.admits(pod_class.placement)[row])
