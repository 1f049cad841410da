"""Plans for the request whose turn it is. Each plan is logged, so the next one sees its room."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from functools import partial

from events.entries import Event
from events.provisioning_requests import (
    Ending,
    ProvisioningClass,
    ProvisioningRequest,
    RequestDeferred,
    RequestEnded,
    RequestLife,
    RequestProvisioned,
)
from events.settings import Settings
from events.state import State
from events.verdicts import Unplaceable
from services.cluster.bookings import consumers_on_nodes, unplaced_pods
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.requests.admission import missing_template
from services.decider.requests.claims import take_claims
from services.decider.scale_up.option_cache import ExpansionOptionCache
from services.decider.scale_up.whole import WholePlan, plan_whole
from services.scheduling.simulation import PodCounts
from services.scheduling.snapshot import Snapshot

MOST_GROUPS_TRIED = 8
SHORTEST_RETRY = timedelta(seconds=1)
MOST_BOOKED_WEIGHT = 4096
"""Every decision places all booked pods again, so further requests wait until a booking ends."""
WEIGHT_OF_A_POD_SET = 4


def plan_next(
    cluster: ClusterState, demand: Demand, option_cache: ExpansionOptionCache
) -> Sequence[Event]:
    """On a stale view a request may get machines, but is not told that it has room or has none."""
    state = cluster.state
    is_fresh = state.view.is_fresh(cluster.clock.now)
    spare = MOST_BOOKED_WEIGHT - sum(_weight(state, each.request) for each in cluster.bookings)
    due = [
        (request, life)
        for name, life in state.request_lives.of.items()
        if not (life.ended or life.holds_room)
        if life.retry_at is None or cluster.clock.reached(life.retry_at)
        if not missing_template(state, request := state.provisioning_requests[name])
        if is_fresh or _may_buy(request)
        if _weight(state, request) <= spare
    ]
    if not due:
        return ()
    # The longest overdue goes first, so that no number of retries keeps a new request waiting.
    request, life = min(due, key=lambda each: each[1].retry_at or each[1].accepted_at)
    return _plan(cluster, demand, option_cache, request, life)


def plan_room(
    cluster: ClusterState,
    demand: Demand,
    option_cache: ExpansionOptionCache,
    pod_counts: PodCounts,
    avoided: Collection[str],
) -> WholePlan:
    """The workers of one job do best on like machines, so one group is preferred to a mix."""
    plan = partial(plan_whole, cluster, demand, option_cache, pod_counts, avoided=avoided)
    if len((mix := plan()).added) < 2:
        return mix
    workers = max(pod_counts, key=pod_counts.__getitem__)
    options = (each for each in option_cache.options(cluster) if not each.objection(workers))
    prices = {each.group.name: each.price for each in options if each.group.name not in avoided}
    if len(prices.keys() & mix.added) < 2:
        return mix
    for_the_rest = [group for group in mix.added if group not in prices]
    ranked = sorted(prices, key=lambda group: (-mix.added.get(group, 0), prices[group]))
    alone = (plan(groups=[group, *for_the_rest]) for group in ranked[:MOST_GROUPS_TRIED])
    return next((each for each in alone if not each.missing), mix)


def _plan(
    cluster: ClusterState,
    demand: Demand,
    option_cache: ExpansionOptionCache,
    request: ProvisioningRequest,
    life: RequestLife,
) -> Sequence[Event]:
    state, name, snapshot = cluster.state, request.name, cluster.snapshot
    pod_counts = unplaced_pods(state, snapshot, request, consumers_on_nodes(snapshot).get(name, {}))
    wait = retry_after(life, state.settings)
    if obstacle := _obstacle(snapshot, pod_counts):
        plan = WholePlan({}, missing=sum(pod_counts.values()))
    elif _may_buy(request):
        plan = plan_room(cluster, demand, option_cache, pod_counts, life.avoided)
    else:
        plan = plan_whole(cluster, demand, option_cache, pod_counts, groups=())
    has_room = not (plan.missing or plan.added or plan.upcoming)
    # One that was provisioned before this log began keeps what is left of its booking.
    if request.provisioned_at or (has_room and state.view.is_fresh(cluster.clock.now)):
        return [RequestProvisioned(name, plan.nodes, request.provisioned_at)]
    if request.no_retry:
        return [RequestEnded(name, Ending.NOT_FOUND)]
    if not _may_buy(request):
        return [RequestDeferred(name, wait, plan.missing + plan.upcoming, (), obstacle)]
    if plan.missing:
        return [RequestDeferred(name, wait, plan.missing, plan.rejections, obstacle)]
    return take_claims(state, request, plan)


def _weight(state: State, request: ProvisioningRequest) -> int:
    """Pods with rules are placed one at a time, and other pods a whole set at once."""
    sets = ((state.pod_templates.get(each.template), each.count) for each in request.pod_sets)
    with_rules = sum(
        pods for template, pods in sets if template and template.pod.shape.has_inter_pod_rules
    )
    return with_rules + WEIGHT_OF_A_POD_SET * len(request.pod_sets)


def _obstacle(snapshot: Snapshot, pod_counts: PodCounts) -> Unplaceable | None:
    for pod_class in pod_counts:
        if claim := pod_class.storage.unavailable:
            return Unplaceable(pod_class.name, volume_claim=claim)
        if misfit := snapshot.device_fault(pod_class):
            return Unplaceable(pod_class.name, devices=misfit)
    return None


def _may_buy(request: ProvisioningRequest) -> bool:
    is_atomic = request.provisioning_class is ProvisioningClass.ATOMIC_SCALE_UP
    return is_atomic and not request.provisioned_at


def retry_after(life: RequestLife, settings: Settings) -> timedelta:
    first = settings.provisioning_request_initial_backoff_time
    wait = 2 * life.deferral.retry_after if life.deferral else first
    return max(SHORTEST_RETRY, min(wait, settings.provisioning_request_max_backoff_time))
