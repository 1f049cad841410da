"""Starting a move, once its saving has held for long enough."""

from collections.abc import Sequence

from events.entries import Event
from events.intents import Claim, ClaimKind, ClaimTaken
from events.moves import MovesSought, MoveStarted, Plan, Prospect
from events.reasons import NoRoom
from services.decider.candidates import Candidate
from services.decider.census import Census
from services.decider.demand import Demand
from services.decider.moves.eligibility import policy_of, sources
from services.decider.moves.planner import Planner
from services.decider.moves.search import Search, is_resting
from services.decider.offers import Drawings
from services.decider.requests import may_shrink_now
from services.roles import Role
from services.scheduling.drains import Drains
from services.scheduling.matching import mismatch
from services.scheduling.parallelism import Parallelism


def seek_or_start(census: Census, demand: Demand, drawings: Drawings) -> Sequence[Event]:
    moves = census.state.verdicts.moves
    policies = [policy for f in census.fleets if (policy := policy_of(census, f)).is_on]
    if not policies:
        return [MovesSought(tuple(moves.prospects))] if moves.prospects or moves.queue else []
    if moves.current or census.state.orders.grow_only:
        return []
    if ripest := None if moves.queue else _ripest(census):
        return _start(census, Planner(census, demand, drawings.offers(census)), *ripest)
    if is_resting(census, min(policy.move_after for policy in policies)):
        return []
    planner = Planner(census, demand, drawings.offers(census))
    return Search(census, planner, sources(census)).next_slice()


def _ripest(census: Census) -> tuple[str, Prospect] | None:
    """Of those that may start now, the one that saves most for each eviction."""
    prospects = census.state.verdicts.moves.prospects.items()
    ripe = [(node, prospect) for node, prospect in prospects if _is_ripe(census, prospect)]
    return max(ripe, key=lambda x: x[1].plan.saving / (1 + x[1].plan.evictions), default=None)


def _is_ripe(census: Census, prospect: Prospect) -> bool:
    state, plan = census.state, prospect.plan
    since = max(prospect.since, state.view.unbroken_since or prospect.since)
    return (
        all(
            not census.clock.within(policy_of(census, fleet).move_after, since)
            and may_shrink_now(census, fleet, after_add=False)
            for fleet in census.fleets
            if fleet.name in plan.nodes.values()
        )
        and Parallelism(state).allows(next(iter(plan.nodes)))
        and not _would_refill(census, plan)
    )


def _would_refill(census: Census, plan: Plan) -> bool:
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


def _is_obstructed(census: Census, node: str) -> bool:
    """By anything that new nodes would not mend. The search asks less, since it asks often."""
    drains = Drains(census.state, census.snapshot, census.clock)
    return not isinstance(drains.add(node, replacing=False), NoRoom | None)


def _start(census: Census, planner: Planner, node: str, prospect: Prospect) -> Sequence[Event]:
    """The plan is made afresh. If there is none now, the saving has not held."""
    free = sources(census)
    old: list[Candidate] = [free[name] for name in prospect.plan.nodes if name in free]
    plan = planner.plan(old) if len(old) == len(prospect.plan.nodes) else None
    if plan is None or any(_is_obstructed(census, name) for name in plan.nodes):
        return [MovesSought(tried=(node,))]
    name, why = census.state.token, f"to replace {', '.join(plan.nodes)}"
    claims = (
        ClaimTaken(group, Claim(name, ClaimKind.MOVE, size, Role.DECIDER.value, why))
        for group, size in plan.buys.items()
    )
    return [MoveStarted(name, plan), *claims]
