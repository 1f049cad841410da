"""The decider. A decision is the events of the first step that has any.

The runtime logs those events and asks again, so each step can count on the earlier ones' results.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from events.entries import Decision, Event
from events.intents import ClaimKind, GroupAdopted, GroupReleased
from events.reasons import Verb
from events.state import State
from services.cluster.capacity_quotas import awaits_quotas
from services.cluster.membership import are_overdue, machines_without_nodes_here
from services.cluster.state import ClusterState, ClusterStateCache
from services.common.clock import Clock, Memo
from services.decider import workloads
from services.decider.demand import Demand
from services.decider.failures import back_offs, withdrawals, withdrawals_over_maximums
from services.decider.hints.pods import review_hints
from services.decider.learning import boot_times, learned_templates, price_changes
from services.decider.moves.progress import next_steps
from services.decider.moves.starts import seek_or_start
from services.decider.provisioning import Provisioner, creation_back_offs, deletions
from services.decider.repair import Repairs, new_notices, remove_failed, with_emptied_nodes
from services.decider.scale_down.removals import scale_down
from services.decider.scale_up.option_cache import ExpansionOptionCache
from services.decider.scale_up.plan import plan_scale_up, raise_to_minimums
from services.decider.scale_up.refusals import refusals
from services.decider.steps import USUAL, StepBudget

if TYPE_CHECKING:
    from services.decider.evacuations import EvacuationPlan

LOGIC = 8
"""Raised whenever the same log could lead to a different decision."""

NEEDED_TO_GROW = ("pods", "nodes", "daemon_sets", "groups")


class Decider:
    """Turns a state and a time into events. Its caches change its speed, and never its answer."""

    def __init__(self, budget: StepBudget = USUAL) -> None:
        self._budget = budget
        self._cluster_cache = ClusterStateCache()
        self._option_cache = ExpansionOptionCache()
        self._provisioner = Provisioner()
        self._last: Memo[Sequence[Event]] = Memo()

    def decide(self, state: State, now: datetime) -> Decision:
        view, clock = state.view, Clock(now)
        view_state = view.is_fresh(now) or view.whole_at, tuple(view.confirmed), view.unbroken_since
        events = self._last.get(
            (state.journal, state.journal.latest, view_state),
            clock,
            lambda clock: next(filter(None, self._steps(state, clock)), ()),
        )
        if events:
            self._last.forget()  # The events' ids come from the log's head, which any event moves.
        return Decision(tuple(events), clock.wake_at)

    def _steps(self, state: State, clock: Clock) -> Iterator[Sequence[Event]]:
        if state.view.has("groups"):
            yield _adoptions(state, clock)
        wakes = workloads.wakes(state, clock)
        if (
            not state.view.has(*NEEDED_TO_GROW)
            or _awaits_first_node(state)
            or awaits_quotas(state, clock)
        ):
            yield wakes or workloads.sleeps(state, clock)
            return
        cluster = ClusterState(state, clock, self._cluster_cache)
        evacuation = None
        if _may_evacuate(cluster):
            from services.decider.evacuations import EvacuationPlan, lapsed_orders, new_orders

            yield lapsed_orders(cluster) or new_orders(cluster)
            evacuation = EvacuationPlan(cluster, self._option_cache)
            yield evacuation.newly_closed() or evacuation.withdrawals()
        evacuated = [each.name for each in evacuation.movable] if evacuation else ()
        demand = Demand(
            cluster, workloads.waking_pods(state, clock, wakes), self._budget, evacuated
        )
        # A shadow's machines never come, and that is no group's failure.
        failures: list[Event] = []
        if not state.settings.shadow:
            failures = [*back_offs(cluster), *refusals(cluster, demand)]
        learned = learned_templates(cluster)
        yield [*learned, *failures, *creation_back_offs(cluster), *new_notices(cluster)]
        yield withdrawals_over_maximums(cluster) or raise_to_minimums(cluster)
        yield evacuation.claims() if evacuation else ()
        requests = _request_steps(cluster, demand, self._option_cache)
        yield next(requests, ())
        plan = plan_scale_up(cluster, demand, self._option_cache)
        with_new_groups = self._provisioner.plan(cluster, demand, plan)
        raises, plan = with_new_groups or (plan.raises(), plan)
        demand.give_up(plan.short_gangs)
        hints = *review_hints(cluster, demand, self._option_cache), *plan.hints(raises)
        yield [*with_emptied_nodes(cluster, demand, raises), *wakes, *hints]
        yield from requests
        yield workloads.sleeps(state, clock)
        if plan.is_gathering:
            yield _urgent_reductions(cluster, demand, evacuation)
            return
        yield plan.raises_for_headroom()
        rest = (
            _reductions(cluster, demand, self._option_cache, evacuation)
            or deletions(cluster)
            or [*price_changes(cluster.groups), *boot_times(state, cluster.groups)]
        )
        yield [*plan.verdicts(), *rest]


def _request_steps(
    cluster: ClusterState, demand: Demand, option_cache: ExpansionOptionCache
) -> Iterator[Sequence[Event]]:
    """The first step frees room, so it comes before the scale-up. The others come after it."""
    if cluster.state.provisioning_requests or cluster.state.request_lives.of:
        from services.decider import requests

        yield requests.accepted_and_ended(cluster)
        yield requests.Progress(cluster, demand, option_cache).next_step()
        yield requests.plan_next(cluster, demand, option_cache)


def _may_evacuate(cluster: ClusterState) -> bool:
    """Whether an order stands or has left a claim, or anything may be asking for one."""
    state = cluster.state
    return (
        bool(state.evacuations.standing or state.evacuations.annotated or cluster.marked_nodes)
        or any(Verb.RETIRE in group.tags for group in state.groups.values())
        or any(each.claims and each.claimed_by(ClaimKind.ORDER) for each in state.intents.values())
    )


def _awaits_first_node(state: State) -> bool:
    return not (state.settings.scale_up_from_zero or any(n.ready for n in state.nodes.values()))


def _adoptions(state: State, clock: Clock) -> list[Event]:
    """Adopts new groups and releases gone ones. No service writes to a group until adopted."""
    strangers = machines_without_nodes_here(state)

    def is_turned_off(name: str) -> bool:
        problem = state.problem_with(name)
        return problem is not None and not problem.is_fault

    def is_still_ours(name: str) -> bool:
        if name in state.groups:
            return not are_overdue(state, strangers.get(name, []), clock)
        # A group that is only malformed keeps its claims, and its paused or aborted roll.
        return state.problem_with(name) is not None and not is_turned_off(name)

    adopted = [
        GroupAdopted(name, group.count)
        for name, group in state.groups.items()
        if name not in state.intents and name not in strangers
    ]
    released = [
        GroupReleased(name, maximum_is_zero=is_turned_off(name))
        for name, intent in state.intents.items()
        # The actuator first aborts an open removal, and so clears its taints and annotations.
        if not (intent.unsettled or intent.removals or is_still_ours(name))
    ]
    return [*adopted, *released]


def _urgent_reductions(
    cluster: ClusterState, demand: Demand, evacuation: "EvacuationPlan | None"
) -> Sequence[Event]:
    """A scale-up can gather pods for as long as they keep coming, and these steps cannot wait."""
    if not cluster.state.view.is_fresh(cluster.clock.now):
        return ()
    return (
        Repairs(cluster, demand).removals()
        or (evacuation and evacuation.next_step(demand))
        or withdrawals(cluster)
        or remove_failed(cluster)
    )


def _reductions(
    cluster: ClusterState,
    demand: Demand,
    option_cache: ExpansionOptionCache,
    evacuation: "EvacuationPlan | None",
) -> Sequence[Event]:
    if not cluster.state.view.is_fresh(cluster.clock.now):
        return ()
    return (
        Repairs(cluster, demand).removals()
        or (evacuation and evacuation.next_step(demand))
        or next_steps(cluster, demand)
        or withdrawals(cluster)
        or remove_failed(cluster)
        or seek_or_start(cluster, demand, option_cache)
        or scale_down(cluster, demand)
    )
