"""The cluster after the work in flight. Every simulation of a purchase or a drain starts here."""

from collections.abc import Collection, Sequence

from services.cluster.state import ClusterState
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import PodCounts, Simulation
from services.scheduling.template_nodes import TemplateNodeInfo


def baseline(
    cluster: ClusterState,
    pending: PodCounts | None = None,
    *,
    also_going: Sequence[str] = (),
    sparing: str = "",
    guests: Collection[PodClass] = (),
    last_resorts: Sequence[str] = (),
    template_nodes: Sequence[TemplateNodeInfo] = (),
    spare_rows: int = 0,
    reschedule: bool = True,
) -> Simulation:
    """Nodes that cannot be counted on take no pods. Those that are going give up theirs.

    Those pods, and then the `pending` ones, take what room they can. Without `reschedule`, the
    nodes that go are simply gone, and the caller buys for their pods.

    `sparing` is a node under removal whose own drain is to be tried, and `guests` are further pods
    that will be placed. `last_resorts` take pods after all others, the first of them last.
    `spare_rows` is how many new nodes can be added, from `template_nodes`.
    """
    pending = pending or {}
    simulation = Simulation(
        cluster.state, cluster.snapshot, {*pending, *guests}, template_nodes, spare_rows
    )
    if last_resorts:
        simulation.grid.prefer_last({node: rank for rank, node in enumerate(last_resorts, 1)})
    for node in (sparing, *cluster.unready, *cluster.starting, *cluster.interrupted):
        simulation.close(node)
    going = [node for node in dict.fromkeys((*cluster.departing, *also_going)) if node != sparing]
    if reschedule:
        simulation.make_way(going)
    else:
        for node in going:
            simulation.remove(node)
    simulation.settle_all(pending)
    return simulation
