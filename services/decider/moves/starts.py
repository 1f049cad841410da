"""Starting a move, once its saving has held for long enough."""

from collections.abc import Sequence

from events.entries import Event
from events.intents import Claim, ClaimKind, ClaimTaken
from events.moves import MovePlan, MovesSought, MoveStarted, Prospect
from services.cluster.state import Census
from services.common.roles import Role
from services.decider.demand import Demand
from services.decider.moves.cooldowns import rebounds_of
from services.decider.moves.eligibility import policy_of, sources
from services.decider.moves.planner import Planner
from services.decider.moves.search import Search, is_between_passes
from services.decider.scale_down.candidates import Candidate
from services.decider.scale_down.requests import that_may_shrink
from services.decider.scale_up.options import OfferMaker
from services.disruption.parallelism import Parallelism
from services.scheduling.matching import mismatch


def seek_or_start(census: Census, demand: Demand, offer_maker: OfferMaker) -> Sequence[Event]:
    moves = census.state.verdicts.moves
    policies = [policy for f in census.fleets if (policy := policy_of(census, f)).is_on]
    if not policies:
        return [MovesSought(tuple(moves.prospects))] if moves.prospects or moves.queue else []
    if moves.current or census.state.orders.grow_only:
        return []
    if ripest := None if moves.queue else _ripest(census):
        return _start(census, demand, offer_maker, *ripest)
    if is_between_passes(census, min(policy.move_after for policy in policies)):
        return []
    planner = Planner(census, demand, offer_maker.offers(census))
    return Search(census, planner, sources(census)).next_slice()


def _ripest(census: Census) -> tuple[str, Prospect] | None:
    """Of those that may start now, the one that saves most for each eviction."""
    prospects = census.state.verdicts.moves.prospects.items()
    ripe = [(node, prospect) for node, prospect in prospects if _is_ripe(census, prospect)]
    return max(
        ripe, key=lambda x: x[1].plan.hourly_saving / (1 + x[1].plan.evictions), default=None
    )


def _is_ripe(census: Census, prospect: Prospect) -> bool:
    state, plan = census.state, prospect.plan
    since = max(prospect.since, state.view.unbroken_since or prospect.since)
    fleets = [fleet for fleet in census.fleets if fleet.name in plan.nodes.values()]
    return (
        not any(census.clock.within(policy_of(census, each).move_after, since) for each in fleets)
        and that_may_shrink(census, fleets, after_add=False) == fleets
        and Parallelism(state).allows(next(iter(plan.nodes)))
        and not _would_refill(census, plan)
    )


def _would_refill(census: Census, plan: MovePlan) -> bool:
    """The scheduler would send the pods to a node that is about to go anyway: let that go first."""
    sites, state = census.snapshot.sites, census.state
    if plan.nodes.keys() <= state.verdicts.unneeded_since.keys() and not plan.buys:
        return False
    going = {removal.request.node for removal in state.removals()}
    idle = [
        sites[node].node
        for node in state.verdicts.unneeded_since
        if node in sites and sites[node].is_up and node not in going and node not in plan.nodes
    ]
    kinds = (kind for node in plan.nodes if node in sites for kind in sites[node].kinds)
    placements = dict.fromkeys(kind.placement for kind in kinds if kind.moves)
    return any(mismatch(placement, node) is None for node in idle for placement in placements)


def _start(
    census: Census, demand: Demand, offer_maker: OfferMaker, node: str, prospect: Prospect
) -> Sequence[Event]:
    """The plan is made afresh. If there is none now, the saving has not held."""
    free, planner = sources(census), Planner(census, demand, offer_maker.offers(census))
    old: list[Candidate] = [free[name] for name in prospect.plan.nodes if name in free]
    plan = planner.plan(old) if len(old) == len(prospect.plan.nodes) else None
    if plan is None:
        return [MovesSought(tried=(node,))]
    state = census.state
    name, why = state.token, f"to replace {', '.join(plan.nodes)}"
    claims = (
        ClaimTaken(group, Claim(name, ClaimKind.MOVE, size, Role.DECIDER.value, why))
        for group, size in plan.buys.items()
    )
    past, seen_at = state.verdicts.moves.past, state.machine_seen_at
    rebounds = max(rebounds_of(past, each.fleet.name, seen_at[each.machine.name]) for each in old)
    return [MoveStarted(name, plan, rebounds), *claims]
