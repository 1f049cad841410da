"""Scale-down: logs what keeps each node, and removes those that have long been unneeded."""

from datetime import timedelta

from events.entries import Event
from events.intents import FLOOR, RemovalRequested
from events.reasons import Unneeded, UnremovableReason
from events.verdicts import Kept, NodesJudged
from services.cluster.state import ClusterState
from services.cluster.timers import unneeded_setting, unneeded_since
from services.decider.demand import Demand
from services.decider.scale_down.candidates import Candidate
from services.decider.scale_down.requests import RemovalRequests, that_may_shrink
from services.decider.scale_down.unneeded import RemovalSimulation, UnneededNodes
from services.disruption.objections import (
    Moment,
    machine_objection,
)
from services.disruption.rules import Method

SMALL_CLUSTER = 200
REST_PER_NODE = timedelta(milliseconds=2)
"""A larger cluster rests between surveys, or its pods' churn would keep a core busy."""
VERDICTS_AN_EVENT = 1000


def scale_down(cluster: ClusterState, demand: Demand) -> list[Event]:
    state = cluster.state
    rest = REST_PER_NODE * len(state.nodes) if len(state.nodes) > SMALL_CLUSTER else timedelta(0)
    # A verdict from the future, after the clock was set back, is no reason to rest.
    judged_at = state.verdicts.judged_at
    if judged_at and judged_at - cluster.clock.now < rest and cluster.clock.within(rest, judged_at):
        return []
    judged = UnneededNodes(cluster, demand)
    verdicts = _changed_verdicts(cluster, judged)
    if rest and state.verdicts.has_changed and not verdicts:
        verdicts = [NodesJudged()]  # The rest, like every timer, runs from the log.
    return [*verdicts, *_removals(cluster, demand, judged)]


def _changed_verdicts(cluster: ClusterState, judged: UnneededNodes) -> list[NodesJudged]:
    logged = cluster.state.verdicts
    unneeded = (candidate.node.name for candidate in judged.unneeded)
    changes: list[tuple[str, UnremovableReason | None]] = [
        *((node, None) for node in unneeded if node not in logged.unneeded_since),
        *((node, why) for node, why in judged.kept.items() if logged.kept.get(node) != why),
    ]
    starts = range(0, len(changes), VERDICTS_AN_EVENT)
    return [_judged(changes[start : start + VERDICTS_AN_EVENT]) for start in starts]


def _judged(changes: list[tuple[str, UnremovableReason | None]]) -> NodesJudged:
    nodes: dict[UnremovableReason | None, list[str]] = {}
    for node, reason in changes:
        nodes.setdefault(reason, []).append(node)
    kept = tuple(Kept(reason, tuple(names)) for reason, names in nodes.items() if reason)
    return NodesJudged(tuple(nodes.get(None, ())), kept)


def _removals(
    cluster: ClusterState, demand: Demand, judged: UnneededNodes
) -> list[RemovalRequested]:
    requests = RemovalRequests(cluster.state)
    groups = dict.fromkeys(candidate.group for candidate in judged.unneeded)
    free = set(that_may_shrink(cluster, groups))
    ripe = [each for each in judged.unneeded if each.group in free and _is_ripe(cluster, each)]
    if not any(requests.parallelism.allows(candidate.node.name) for candidate in ripe):
        return []
    # The survey had all unneeded nodes going. These go alone, as the actuator will see it.
    trial = RemovalSimulation(
        cluster, demand, judged.on_loan, last_resorts=[each.node.name for each in ripe]
    )
    for candidate in ripe:
        node = candidate.node.name
        if requests.parallelism.allows(node) and trial.remove(candidate) is None:
            requests.make(candidate.machine, node, FLOOR, _reason(cluster, candidate))
    return requests.made


def _is_ripe(cluster: ClusterState, candidate: Candidate) -> bool:
    since = unneeded_since(cluster.state, candidate.node.name)
    wait = unneeded_setting(candidate.is_ready)
    return not (
        since is None
        or cluster.clock.within(candidate.group.setting(wait), since)
        or machine_objection(cluster, candidate.machine, Method.SCALE_DOWN, Moment.START)
    )


def _reason(cluster: ClusterState, candidate: Candidate) -> Unneeded:
    group = candidate.group
    return Unneeded(
        round(candidate.utilization * 1000),
        unneeded_since(cluster.state, candidate.node.name),
        candidate.is_ready,
        above_maximum=group.lasting_floor > group.spec.max_size,
    )
