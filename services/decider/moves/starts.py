"""Starting a move, once its saving has held for long enough."""

from collections.abc import Sequence

from events.entries import Event
from events.intents import Claim, ClaimKind, ClaimTaken
from events.moves import MovePlan, MovesSought, MoveStarted, Prospect
from services.cluster.state import ClusterState
from services.common.roles import Role
from services.decider.demand import Demand
from services.decider.moves.cooldowns import rebounds_of
from services.decider.moves.eligibility import policy_of, sources
from services.decider.moves.planner import MovePlanner
from services.decider.moves.search import MoveSearch, is_between_passes
from services.decider.scale_down.candidates import Candidate
from services.decider.scale_down.requests import that_may_shrink
from services.decider.scale_up.options import ExpansionOptionCache
from services.disruption.parallelism import Parallelism
from services.scheduling.matching import mismatch


def seek_or_start(
    cluster: ClusterState, demand: Demand, option_cache: ExpansionOptionCache
) -> Sequence[Event]:
    moves = cluster.state.verdicts.moves
    policies = [policy for f in cluster.groups if (policy := policy_of(cluster, f)).is_on]
    if not policies:
        return [MovesSought(tuple(moves.prospects))] if moves.prospects or moves.queue else []
    if moves.current or cluster.state.orders.grow_only:
        return []
    if ripest := None if moves.queue else _ripest(cluster):
        return _start(cluster, demand, option_cache, *ripest)
    if is_between_passes(cluster, min(policy.move_after for policy in policies)):
        return []
    planner = MovePlanner(cluster, demand, option_cache.options(cluster))
    return MoveSearch(cluster, planner, sources(cluster)).next_slice()


def _ripest(cluster: ClusterState) -> tuple[str, Prospect] | None:
    """Of those that may start now, the one that saves most for each eviction."""
    prospects = cluster.state.verdicts.moves.prospects.items()
    ripe = [(node, prospect) for node, prospect in prospects if _is_ripe(cluster, prospect)]
    return max(
        ripe, key=lambda x: x[1].plan.hourly_saving / (1 + x[1].plan.evictions), default=None
    )


def _is_ripe(cluster: ClusterState, prospect: Prospect) -> bool:
    state, plan = cluster.state, prospect.plan
    since = max(prospect.since, state.view.unbroken_since or prospect.since)
    groups = [group for group in cluster.groups if group.name in plan.nodes.values()]
    return (
        not any(cluster.clock.within(policy_of(cluster, each).move_after, since) for each in groups)
        and that_may_shrink(cluster, groups, after_add=False) == groups
        and Parallelism(state).allows(next(iter(plan.nodes)))
        and not _would_refill(cluster, plan)
    )


def _would_refill(cluster: ClusterState, plan: MovePlan) -> bool:
    """The scheduler would send the pods to a node that is about to go anyway: let that go first."""
    node_infos, state = cluster.snapshot.node_infos, cluster.state
    if plan.nodes.keys() <= state.verdicts.unneeded_since.keys() and not plan.buys:
        return False
    going = {removal.request.node for removal in state.removals()}
    idle = [
        node_infos[node].node
        for node in state.verdicts.unneeded_since
        if node in node_infos
        and node_infos[node].is_up
        and node not in going
        and node not in plan.nodes
    ]
    pod_classes = (
        pod_class
        for node in plan.nodes
        if node in node_infos
        for pod_class in node_infos[node].pod_counts
    )
    placements = dict.fromkeys(pod_class.placement for pod_class in pod_classes if pod_class.moves)
    return any(mismatch(placement, node) is None for node in idle for placement in placements)


def _start(
    cluster: ClusterState,
    demand: Demand,
    option_cache: ExpansionOptionCache,
    node: str,
    prospect: Prospect,
) -> Sequence[Event]:
    """The plan is made afresh. If there is none now, the saving has not held."""
    free, planner = sources(cluster), MovePlanner(cluster, demand, option_cache.options(cluster))
    old: list[Candidate] = [free[name] for name in prospect.plan.nodes if name in free]
    plan = planner.plan(old) if len(old) == len(prospect.plan.nodes) else None
    if plan is None:
        return [MovesSought(tried=(node,))]
    state = cluster.state
    name, why = state.token, f"to replace {', '.join(plan.nodes)}"
    claims = (
        ClaimTaken(group, Claim(name, ClaimKind.MOVE, size, Role.DECIDER.value, why))
        for group, size in plan.buys.items()
    )
    past, seen_at = state.verdicts.moves.past, state.machine_seen_at
    rebounds = max(rebounds_of(past, each.group.name, seen_at[each.machine.name]) for each in old)
    return [MoveStarted(name, plan, rebounds), *claims]
