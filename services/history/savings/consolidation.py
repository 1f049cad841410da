"""The nodes that only the scale-down threshold keeps, in groups that do not consolidate.

Their removal is simulated all together, after that of every node that is to go anyway, and within
every budget, minimum and headroom. Replacing nodes by cheaper ones could free more.
"""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from events.reasons import Need, Needed
from services.cluster.groups import GroupState
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.scale_down.candidates import CandidateFilter
from services.decider.scale_down.unneeded import RemovalSimulation
from services.policies.moves import MOVES


def freed_by_consolidation(cluster: ClusterState) -> Iterator[str]:
    state = cluster.state
    opted_in = cluster.with_groups([_opted_in(cluster, each) for each in cluster.groups])
    candidate_filter = CandidateFilter(opted_in)
    busy = {name for name, reason in state.verdicts.kept.items() if reason == Needed(Need.BUSY)}
    candidates = sorted(candidate_filter.candidates, key=lambda each: each.node.name in busy)
    names = [candidate.node.name for candidate in candidates]
    if busy.isdisjoint(names):
        return
    simulation = RemovalSimulation(
        opted_in, Demand(opted_in), candidate_filter.claimed_nodes, last_resorts=names
    )
    for name, candidate in zip(names, candidates, strict=True):
        if (
            not (simulation.receives_pods(candidate) or simulation.remove(candidate))
            and name in busy
        ):
            yield name


def _opted_in(cluster: ClusterState, group: GroupState) -> GroupState:
    if MOVES.or_default(group.spec, cluster.state.policies).consolidate:
        return group
    options = replace(
        group.spec.options,
        scale_down_utilization_threshold=1.0,
        scale_down_gpu_utilization_threshold=1.0,
    )
    return dataclasses.replace(group, spec=replace(group.spec, options=options))
