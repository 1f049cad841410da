"""Raises floors for the CapacityBuffers' pods that fit nowhere."""

from events.intents import FloorRaised
from events.reasons import BuffersShort
from services.cluster.state import ClusterState
from services.decider.buffers import Buffers, grew_in_vain
from services.decider.scale_up.estimator import NodeEstimator
from services.decider.scale_up.options import ExpansionOption
from services.decider.scale_up.suitability import Suitability
from services.scheduling.simulation import Simulation


def raises_for_buffers(
    cluster: ClusterState, simulation: Simulation, options: list[ExpansionOption], buffers: Buffers
) -> list[FloorRaised]:
    """`simulation` has the real pods in it, and they need no new node. It is left as it was."""
    savepoint, served = simulation.savepoint(), dict[ExpansionOption, dict[str, None]]()
    if left := simulation.schedule_all(buffers.pod_counts):
        groups = {o.group.name for o in options if not grew_in_vain(simulation, o.group, left)}
        suitability = Suitability(options, simulation.grid.templates)
        estimator = NodeEstimator(cluster, simulation, suitability, is_hinted=False, groups=groups)
        estimator.estimate(left)
        for pod_class, row, _ in simulation.placed[savepoint.placed :]:
            if option := estimator.rows.get(row):
                served.setdefault(option, {})[buffers.names[pod_class]] = None
    simulation.roll_back(savepoint)
    floors = ((each, each.group.intent.floor, BuffersShort(tuple(served[each]))) for each in served)
    return [FloorRaised(o.group.name, floor, floor + o.added, (why,)) for o, floor, why in floors]
