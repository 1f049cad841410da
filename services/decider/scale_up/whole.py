"""Plans new nodes for pods that are of use only together: for all of them, or for none."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from events.reasons import Closed, Closure, Rejection
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.scale_up.estimator import NodeEstimator
from services.decider.scale_up.option_cache import ExpansionOptionCache
from services.decider.scale_up.simulation import ScaleUpSimulation
from services.decider.scale_up.suitability import Suitability
from services.scheduling.simulation import PodCounts


class WholePlan(NamedTuple):
    """Where the pods would go. If any is `missing`, the plan adds and uses nothing."""

    added: dict[str, int]
    """By group, how many machines to add."""
    nodes: tuple[str, ...] = ()
    """The existing nodes whose room the pods would take."""
    upcoming: int = 0
    """How many of the pods would go to nodes that are already on their way."""
    missing: int = 0
    """How many of the pods would find no room, even with every group grown as far as it may."""
    rejections: tuple[Rejection, ...] = ()
    """Why no group takes the missing pods."""


def plan_whole(
    cluster: ClusterState,
    demand: Demand,
    option_cache: ExpansionOptionCache,
    pod_counts: PodCounts,
    *,
    groups: Collection[str] | None = None,
    avoided: Collection[str] = (),
) -> WholePlan:
    """Finds room for pods that are not in `demand`, in what is left once the demand has its own.

    Only `groups` may grow, if given. With none, this only checks the capacity that there is.
    The `avoided` groups have failed these pods, which get none of their nodes, old or new.
    """
    options = option_cache.options(cluster)
    upcoming = ScaleUpSimulation(cluster, demand, options, measures_room=True, later=pod_counts)
    simulation = upcoming.simulation
    for members in upcoming.of_gangs.values():
        simulation.schedule_all({each: n for each, n in members.items() if each in demand.pods})
    for node in cluster.unmanaged.virtual:
        simulation.close(node)
    for option in (each for each in options if each.group.name in avoided):
        option.closed = option.closed or Closed(Closure.BACKED_OFF)
        simulation.grid.preference[upcoming.rows_of(option)] = 0
    suitability = Suitability(options, simulation.grid.templates)
    estimator = NodeEstimator(cluster, simulation, suitability, is_hinted=False, groups=groups)
    before = len(simulation.placed)
    if (short := estimator.estimate_whole(pod_counts)).missing:
        return WholePlan({}, missing=short.missing, rejections=short.rejections)
    nodes, placed = cluster.snapshot.table.nodes, simulation.placed[before:]
    return WholePlan(
        dict(Counter(option.group.name for option in estimator.rows.values())),
        tuple(dict.fromkeys(nodes[row].name for _, row, _ in placed if row < len(nodes))),
        sum(pods for _, row, pods in placed if row >= len(nodes) and row not in estimator.rows),
    )
