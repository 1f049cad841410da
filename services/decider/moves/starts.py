"""Searches for moves, and starts each once its saving has lasted and it has a turn."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from events.entries import Event
from events.intents import Claim, ClaimKind, ClaimTaken
from events.moves import MoveCandidate, MovePlan, MovesSought, MoveStarted
from services.cluster.groups import GroupState
from services.cluster.state import ClusterState
from services.common.roles import Role
from services.decider.demand import Demand
from services.decider.moves.cooldowns import rebounds_of
from services.decider.moves.eligibility import move_candidates, policy_of
from services.decider.moves.planner import MovePlanner
from services.decider.moves.progress import SHORTEST_TIMEOUT
from services.decider.moves.search import MoveSearch, is_between_searches
from services.decider.scale_down.removals import shrinkable_groups
from services.decider.scale_up.option_cache import ExpansionOptionCache
from services.disruption.drains import may_evict_all_now
from services.disruption.pacing import Parallelism
from services.disruption.rules import Method

WAIT_TOLERANCE = 1.25
"""A running Job makes a move's wait grow all the time, and it must not be put off without end."""


def seek_or_start(
    cluster: ClusterState, demand: Demand, option_cache: ExpansionOptionCache
) -> Sequence[Event]:
    moves = cluster.state.verdicts.moves
    policies = [policy for group in cluster.groups if (policy := policy_of(cluster, group)).is_on]
    if not policies:
        return [MovesSought(tuple(moves.prospects))] if moves.prospects or moves.queue else []
    if cluster.state.orders.grow_only:
        return []
    move_after = min(policy.move_after for policy in policies)
    if not moves.queue and (node := _best_due(cluster)):
        return _start(cluster, demand, option_cache, node, _is_busy(cluster, move_after))
    if is_between_searches(cluster, move_after):
        return []
    planner = MovePlanner(cluster, demand, option_cache.options(cluster))
    is_busy = _is_busy(cluster, move_after)
    return MoveSearch(cluster, planner, move_candidates(cluster), is_busy).next_slice()


def _is_busy(cluster: ClusterState, move_after: timedelta) -> bool:
    """Whether a drain is under way, or so recent that its pods may not be ready again."""
    recovery, groups = max(SHORTEST_TIMEOUT, move_after), cluster.groups
    return any(g.leaving or cluster.clock.within(recovery, g.record.deleted_at) for g in groups)


def _best_due(cluster: ClusterState) -> str | None:
    """The node whose prospect saves most per evicted pod, of those that may start now."""
    prospects = cluster.state.verdicts.moves.prospects
    ripe = [node for node, prospect in prospects.items() if _has_lasted(cluster, prospect)]
    if not ripe:
        return None

    def saving(node: str) -> float:
        return prospects[node].plan.hourly_saving / (1 + prospects[node].plan.evictions)

    turns = _Turns(cluster)
    best_first = sorted(ripe, key=saving, reverse=True)
    return next((node for node in best_first if turns.allow(prospects[node].plan)), None)


def _has_lasted(cluster: ClusterState, prospect: MoveCandidate) -> bool:
    since = max(prospect.since, cluster.state.view.unbroken_since or prospect.since)
    waits = (policy_of(cluster, group).move_after for group in _groups_of(cluster, prospect.plan))
    return not cluster.clock.within(max([prospect.plan.wait, *waits]), since)


def _groups_of(cluster: ClusterState, plan: MovePlan) -> list[GroupState]:
    return [group for group in cluster.groups if group.name in plan.nodes.values()]


class _Turns:
    """Which moves may start beside those that are running."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster, self._parallelism = cluster, Parallelism(cluster.state)
        running = cluster.state.verdicts.moves.running.values()
        self._moving = Counter(group for move in running for group in move.plan.nodes.values())
        self._awaited = {g for move in running if not move.readied_at for g in move.plan.buys}
        self._shrinkable = set(shrinkable_groups(cluster, cluster.groups, after_add=False))

    def allow(self, plan: MovePlan) -> bool:
        """Two moves never wait for machines of one group, so each can tell which are its own."""
        cluster, nodes = self._cluster, Counter(plan.nodes.values())
        return (
            all(self._has_budget(group, nodes[group.name]) for group in _groups_of(cluster, plan))
            and self._awaited.isdisjoint(plan.buys)
            and self._parallelism.allows(next(iter(plan.nodes)))
            and all(may_evict_all_now(cluster, node, Method.CONSOLIDATION) for node in plan.nodes)
        )

    def _has_budget(self, group: GroupState, nodes: int) -> bool:
        """A move that is larger than the budget may run alone."""
        moving = self._moving[group.name]
        budget = policy_of(self._cluster, group).max_moving.of(group.intent.floor, math.ceil)
        return group in self._shrinkable and (not moving or moving + nodes <= budget)


def _start(
    cluster: ClusterState,
    demand: Demand,
    option_cache: ExpansionOptionCache,
    node: str,
    is_busy: bool,
) -> Sequence[Event]:
    """The move is planned afresh. If there is no plan now, its saving has not lasted."""
    state, candidates = cluster.state, move_candidates(cluster)
    moves = state.verdicts.moves
    known = moves.prospects[node].plan
    others = [name for name in moves.planned() if name not in known.nodes]
    planner = MovePlanner(cluster, demand, option_cache.options(cluster), closed=others)
    old = [candidates[name] for name in known.nodes if name in candidates]
    can_wait = is_busy and not known.buys
    move = planner.plan(old, can_wait=can_wait) if len(old) == len(known.nodes) else None
    if move is None:
        return [MovesSought(tried=(node,))]
    plan, since = move.plan, moves.prospects[node].since
    is_early = cluster.clock.within(plan.wait / WAIT_TOLERANCE, since)
    if is_early or not _Turns(cluster).allow(plan):
        return [MovesSought((node,), {node: plan})]
    name, why = state.token, f"to replace {', '.join(plan.nodes)}"
    claims = (
        ClaimTaken(group, Claim(name, ClaimKind.MOVE, size, Role.DECIDER.value, why))
        for group, size in plan.buys.items()
    )
    past, seen_at = moves.past, state.machine_seen_at
    rebounds = max(rebounds_of(past, each.group.name, seen_at[each.machine.name]) for each in old)
    return [MoveStarted(name, plan, rebounds), *claims]
