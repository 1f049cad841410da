"""Searches for moves, and starts one once its saving has lasted for `move-after`."""

from collections.abc import Sequence

from events.entries import Event
from events.intents import Claim, ClaimKind, ClaimTaken
from events.moves import MoveCandidate, MovePlan, MovesSought, MoveStarted
from services.cluster.state import ClusterState
from services.common.roles import Role
from services.decider.demand import Demand
from services.decider.moves.cooldowns import rebounds_of
from services.decider.moves.eligibility import move_candidates, policy_of
from services.decider.moves.planner import MovePlanner
from services.decider.moves.search import MoveSearch, is_between_passes
from services.decider.scale_down.removals import shrinkable_groups
from services.decider.scale_up.option_cache import ExpansionOptionCache
from services.disruption.pacing import Parallelism
from services.scheduling.matching import mismatch


def seek_or_start(
    cluster: ClusterState, demand: Demand, option_cache: ExpansionOptionCache
) -> Sequence[Event]:
    moves = cluster.state.verdicts.moves
    policies = [policy for group in cluster.groups if (policy := policy_of(cluster, group)).is_on]
    if not policies:
        return [MovesSought(tuple(moves.prospects))] if moves.prospects or moves.queue else []
    if moves.current or cluster.state.orders.grow_only:
        return []
    if not moves.queue and (node := _best_due(cluster)):
        return _start(cluster, demand, option_cache, node)
    if is_between_passes(cluster, min(policy.move_after for policy in policies)):
        return []
    planner = MovePlanner(cluster, demand, option_cache.options(cluster))
    return MoveSearch(cluster, planner, move_candidates(cluster)).next_slice()


def _best_due(cluster: ClusterState) -> str | None:
    """The node whose prospect saves most per evicted pod, of those that may start now."""
    prospects = cluster.state.verdicts.moves.prospects.items()
    savings = {
        node: prospect.plan.hourly_saving / (1 + prospect.plan.evictions)
        for node, prospect in prospects
        if _is_due(cluster, prospect)
    }
    return max(savings, key=savings.__getitem__, default=None)


def _is_due(cluster: ClusterState, prospect: MoveCandidate) -> bool:
    state, plan = cluster.state, prospect.plan
    since = max(prospect.since, state.view.unbroken_since or prospect.since)
    groups = [group for group in cluster.groups if group.name in plan.nodes.values()]
    return (
        not any(cluster.clock.within(policy_of(cluster, each).move_after, since) for each in groups)
        and shrinkable_groups(cluster, groups, after_add=False) == groups
        and Parallelism(state).allows(next(iter(plan.nodes)))
        and not _would_refill(cluster, plan)
    )


def _would_refill(cluster: ClusterState, plan: MovePlan) -> bool:
    """Whether the scheduler could send the pods to an unneeded node. That node should go first."""
    node_infos, state = cluster.snapshot.node_infos, cluster.state
    if plan.nodes.keys() <= state.verdicts.unneeded_since.keys() and not plan.buys:
        return False
    going = {*plan.nodes, *(removal.request.node for removal in state.removals())}
    unneeded = (node_infos[node] for node in state.verdicts.unneeded_since if node in node_infos)
    idle = [info.node for info in unneeded if info.is_up and info.node.name not in going]
    old = (node_infos[node] for node in plan.nodes if node in node_infos)
    placements = {each.placement for info in old for each in info.reschedulable_pods()}
    return any(mismatch(placement, node) is None for node in idle for placement in placements)


def _start(
    cluster: ClusterState, demand: Demand, option_cache: ExpansionOptionCache, node: str
) -> Sequence[Event]:
    """The move is planned afresh. If there is no plan now, its saving has not lasted."""
    state, candidates = cluster.state, move_candidates(cluster)
    planner = MovePlanner(cluster, demand, option_cache.options(cluster))
    nodes = state.verdicts.moves.prospects[node].plan.nodes
    old = [candidates[name] for name in nodes if name in candidates]
    plan = planner.plan(old) if len(old) == len(nodes) else None
    if plan is None:
        return [MovesSought(tried=(node,))]
    name, why = state.token, f"to replace {', '.join(plan.nodes)}"
    claims = (
        ClaimTaken(group, Claim(name, ClaimKind.MOVE, size, Role.DECIDER.value, why))
        for group, size in plan.buys.items()
    )
    past, seen_at = state.verdicts.moves.past, state.machine_seen_at
    rebounds = max(rebounds_of(past, each.group.name, seen_at[each.machine.name]) for each in old)
    return [MoveStarted(name, plan, rebounds), *claims]
