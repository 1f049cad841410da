"""Scale-down logs what keeps each node, and requests the removal of long-unneeded ones.

Moves and repairs request their removals through `RemovalRequests` too.
"""

from collections.abc import Iterable
from datetime import timedelta

from events.entries import Event
from events.groups import Machine
from events.intents import FLOOR, RemovalRequested
from events.reasons import RemovalReason, Unneeded, UnremovableReason
from events.state import State
from events.verdicts import NodesJudged, UnremovableNodes
from services.cluster.groups import GroupState
from services.cluster.state import ClusterState
from services.cluster.timers import running_delays, unneeded_setting, unneeded_since
from services.decider.demand import Demand
from services.decider.scale_down.candidates import Candidate
from services.decider.scale_down.job_waits import changed_waits
from services.decider.scale_down.unneeded import RemovalSimulation, UnneededNodes
from services.disruption.jobs import awaited_on
from services.disruption.objections import Moment, group_objection, machine_objection
from services.disruption.pacing import Parallelism
from services.disruption.rules import EVERY, Method

SMALL_CLUSTER = 200
INTERVAL_PER_NODE = timedelta(milliseconds=2)
"""A large cluster waits between scale-down checks, or its pods' churn would keep a core busy."""
VERDICTS_AN_EVENT = 1000


def scale_down(cluster: ClusterState, demand: Demand) -> list[Event]:
    state = cluster.state
    interval = INTERVAL_PER_NODE * (len(state.nodes) if len(state.nodes) > SMALL_CLUSTER else 0)
    # A verdict in the future, after the clock was set back, is no reason to wait.
    last = state.verdicts.judged_at
    if last and last - cluster.clock.now < interval and cluster.clock.within(interval, last):
        return []
    nodes = UnneededNodes(cluster, demand)
    verdicts = _changed_verdicts(cluster, nodes)
    if interval and state.verdicts.has_changed and not verdicts:
        verdicts = [NodesJudged()]  # The interval, like every timer, runs from a logged event.
    due = _due(cluster, nodes)
    waiting = [each for each in due if awaited_on(cluster, each.node.name)]
    free = [each for each in due if not awaited_on(cluster, each.node.name)]
    waits = changed_waits(cluster, demand, waiting, nodes.kept)
    return [*verdicts, *waits, *_removals(cluster, demand, nodes, free)]


def _changed_verdicts(cluster: ClusterState, nodes: UnneededNodes) -> list[NodesJudged]:
    logged = cluster.state.verdicts
    unneeded = (candidate.node.name for candidate in nodes.unneeded)
    changes: list[tuple[str, UnremovableReason | None]] = [
        *((node, None) for node in unneeded if node not in logged.unneeded_since),
        *((node, why) for node, why in nodes.kept.items() if logged.kept.get(node) != why),
    ]
    starts = range(0, len(changes), VERDICTS_AN_EVENT)
    return [_verdict(changes[start : start + VERDICTS_AN_EVENT]) for start in starts]


def _verdict(changes: list[tuple[str, UnremovableReason | None]]) -> NodesJudged:
    nodes: dict[UnremovableReason | None, list[str]] = {}
    for node, reason in changes:
        nodes.setdefault(reason, []).append(node)
    kept = tuple(
        UnremovableNodes(reason, tuple(names)) for reason, names in nodes.items() if reason
    )
    return NodesJudged(tuple(nodes.get(None, ())), kept)


def _due(cluster: ClusterState, nodes: UnneededNodes) -> list[Candidate]:
    groups = dict.fromkeys(candidate.group for candidate in nodes.unneeded)
    shrinkable = set(shrinkable_groups(cluster, groups))
    return [
        each
        for each in nodes.unneeded
        if (each.group in shrinkable and _is_due(cluster, each)) or _is_given_back(cluster, each)
    ]


def _is_given_back(cluster: ClusterState, candidate: Candidate) -> bool:
    """An empty node that came as part of a ProvisioningRequest waits out no timer."""
    group, node = candidate.group, candidate.node.name
    if (since := cluster.state.request_lives.given_back.get(candidate.machine.name)) is None:
        return False
    to_arrive = group.setting("max_node_provision_time") + group.setting("max_node_startup_time")
    return (
        node in cluster.state.verdicts.unneeded_since
        and cluster.snapshot.node_infos[node].is_empty
        and cluster.clock.within(to_arrive, since)
        and not group_objection(cluster, group.spec, EVERY, Moment.START)
        and not machine_objection(cluster, candidate.machine, Method.SCALE_DOWN, Moment.START)
    )


def _removals(
    cluster: ClusterState, demand: Demand, nodes: UnneededNodes, due: list[Candidate]
) -> list[RemovalRequested]:
    requests = RemovalRequests(cluster.state)
    if not any(requests.parallelism.allows(candidate.node.name) for candidate in due):
        return []
    # So far all unneeded nodes were simulated as going. The actuator will see only these go.
    names = [each.node.name for each in due]
    simulation = RemovalSimulation(cluster, demand, nodes.claimed_nodes, last_resorts=names)
    for candidate in due:
        node = candidate.node.name
        if requests.parallelism.allows(node) and simulation.remove(candidate) is None:
            requests.make(candidate.machine, node, FLOOR, _reason(cluster, candidate))
    return requests.made


def _is_due(cluster: ClusterState, candidate: Candidate) -> bool:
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


class RemovalRequests:
    """The removals that one decision requests, within the limits on parallelism."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.parallelism = Parallelism(state)
        self.made: list[RemovalRequested] = []

    def make(self, machine: Machine, node: str, payer: str, reason: RemovalReason) -> None:
        name = f"{self._state.token}-{len(self.made)}"
        self.made.append(self.parallelism.request(name, machine, node, payer, reason))


def shrinkable_groups(
    cluster: ClusterState, groups: Iterable[GroupState], *, after_add: bool = True
) -> list[GroupState]:
    """The groups that no rule holds and no scale-down delay covers."""

    def is_delayed(by: Iterable[GroupState]) -> bool:
        names = (group.name for group in by)
        return any(running_delays(cluster.state, names, cluster.clock, after_add=after_add))

    free = [each for each in groups if not group_objection(cluster, each.spec, EVERY, Moment.START)]
    if cluster.state.settings.scale_down_delay_type_local:
        return [group for group in free if not is_delayed([group])]
    return [] if not free or is_delayed(cluster.groups) else free
