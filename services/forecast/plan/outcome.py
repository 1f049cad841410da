"""A plan as it is shown: what is bought and removed, what that costs, and what gets no node."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from events.cluster import PodPhase
from events.entries import Event
from events.intents import FloorRaised, RemovalRequested
from events.pod_roles import is_expendable, must_move
from events.reasons import Keeper
from services.cluster.prices import machine_price
from services.cluster.state import Census, CensusTaker
from services.common.clock import Clock
from services.decider.demand import Demand
from services.decider.scale_up.options import OfferMaker
from services.decider.scale_up.plan import Growth
from services.explanations import explain_unplaceable
from services.explanations.groups import set_aside
from services.forecast.plan.deploy import Change
from services.forecast.plan.dry_run import DryRun
from services.policies import policy_errors


class GroupPlan(msgspec.Struct, frozen=True):
    before: int
    after: int
    price: float
    """Of one machine for an hour."""
    price_is_estimated: bool


class Cost(msgspec.Struct, frozen=True):
    """Of the groups that Tidemark sizes."""

    before: float
    after: float
    change: float


class Plan(msgspec.Struct, frozen=True):
    grow: dict[str, int]
    remove: list[str]
    unplaceable: dict[str, str]
    hourly_cost: Cost
    groups: dict[str, GroupPlan]
    workloads: dict[str, Change]
    kept: dict[str, Keeper]
    set_aside: dict[str, str]
    notes: list[str]


def plan_of(
    dry_run: DryRun, said: Sequence[Event], workloads: dict[str, Change], notes: list[str]
) -> Plan:
    state, grow = dry_run.state, Counter[str]()
    for event in said:
        if isinstance(event, FloorRaised):
            grow[event.group] += event.after - event.before
    census = CensusTaker().take(state, Clock(dry_run.now))
    groups = dict(_groups(census))
    return Plan(
        grow=dict(grow),
        remove=[each.node or each.machine for each in said if isinstance(each, RemovalRequested)],
        unplaceable=dict(_without_a_node(census)),
        hourly_cost=_cost(list(groups.values())),
        groups=groups,
        workloads=workloads,
        kept=state.verdicts.kept,
        set_aside=set_aside(state),
        notes=[*notes, *_doubts(census)],
    )


def _groups(census: Census) -> Iterator[tuple[str, GroupPlan]]:
    for fleet in census.fleets:
        price, is_estimated = machine_price(fleet)
        after = fleet.lasting_floor
        yield fleet.name, GroupPlan(fleet.group.count, after, round(price, 6), is_estimated)


def _cost(groups: list[GroupPlan]) -> Cost:
    before = sum(each.before * each.price for each in groups)
    after = sum(each.after * each.price for each in groups)
    return Cost(*(round(float(each), 6) for each in (before, after, after - before)))


def _without_a_node(census: Census) -> Iterator[tuple[str, str]]:
    state, demand = census.state, Demand(census)
    left = Growth(census, demand, OfferMaker()).left
    # A verdict is on a whole shape. Where only some of its pods go without, say it of the last.
    placed = {
        pod.name
        for kind, pods in demand.pods.items()
        for pod in pods[: max(0, len(pods) - left.get(kind, 0))]
    }
    reasons = {name: explain_unplaceable(each) for name, each in state.verdicts.unplaceable.items()}
    for pod in state.pods_on[""].values():
        why = reasons.get(pod.name if pod.volume_claims else pod.shape)
        if why and pod.phase is PodPhase.UNSCHEDULABLE and pod.name not in placed:
            yield pod.name, why


def _doubts(census: Census) -> Iterator[str]:
    state = census.state
    if not state.groups:
        yield (
            "No node group was found. Give its MachineDeployment, MachineSet or MachinePool, with "
            "the min-size and max-size annotations or with --nodes."
        )
    yield from (f"{group}: ignoring {error}." for group, error in policy_errors(state))
    for fleet in census.fleets:
        if unseen := max(0, fleet.group.count - len(state.machines_in[fleet.name])):
            yield f"{fleet.name} has no Machine for {unseen} of its replicas. They count as coming."
    pending = [state.shape_of(pod) for pod in state.pods_on[""].values()]
    if spare := sum(must_move(each) and is_expendable(each, state.settings) for each in pending):
        yield f"Nothing is bought for pods below --expendable-pods-priority-cutoff: here, {spare}."
    claims = (name for pod in state.pods.values() for name in pod.volume_claims)
    if any(name not in state.volume_claims for name in claims):
        yield "Pods whose claims are not given cannot move. Add `kubectl get pvc,pv,sc -A`."
