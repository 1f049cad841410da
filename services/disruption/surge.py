"""Which outdated nodes a group's surge stands in for.

Scale-up and scale-down must agree on that, or one would buy the node that the other removes.
"""

from collections.abc import Iterator

from services.cluster.groups import GroupState, MachineWithNode
from services.cluster.state import ClusterState
from services.disruption.drains import may_evict_all_now
from services.disruption.objections import node_objection
from services.disruption.rules import Method


def next_to_replace(cluster: ClusterState, group: GroupState) -> Iterator[MachineWithNode]:
    """The outdated nodes, emptiest first.

    Tidemark's own roll passes over a node that it cannot drain. So those that a
    PodDisruptionBudget holds up come later, and those that a rule keeps come last.
    """
    old = [each for each in (*group.unready, *group.ready) if group.is_outdated(each.machine)]
    old.sort(key=lambda each: cluster.snapshot.node_infos[each.node.name].utilization())
    if not group.intent.roll:
        yield from old
        return
    held_up, kept = [], []
    for each in old:
        if node_objection(cluster, each.machine, Method.ROLL):
            kept.append(each)
        elif not may_evict_all_now(cluster, each.node.name, Method.ROLL):
            held_up.append(each)
        else:
            yield each
    yield from (*held_up, *kept)
