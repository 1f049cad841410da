"""Which requests Tidemark takes on, and which it is done with. Nothing here is simulated."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import islice

from events.apis import ApiStatus
from events.entries import Event
from events.provisioning_requests import (
    BOOKING_TIME,
    MOST_PODS,
    MOST_PODS_WITH_RULES,
    TEMPLATES_API,
    Ending,
    ProvisioningRequest,
    RequestAccepted,
    RequestEnded,
    RequestLife,
)
from events.state import State
from services.cluster.requests import is_served
from services.cluster.state import ClusterState
from services.decider.requests.claims import end_claims

WAIT_FOR_TEMPLATE = timedelta(minutes=1)
"""A request can be seen, or even applied, before its PodTemplates."""
MOST_AT_ONCE = 500


def accepted_and_ended(cluster: ClusterState) -> list[Event]:
    state = cluster.state
    if ended := list(islice(_ended(cluster), MOST_AT_ONCE)):
        return [*ended, *end_claims(cluster, {each.request for each in ended})]
    new = (
        RequestAccepted(name, request.uid)
        for name, request in state.provisioning_requests.items()
        if name not in state.request_lives.of and is_served(state, request)
        if not (request.has_failed or request.has_expired)
    )
    return list(islice(new, MOST_AT_ONCE))


def missing_template(state: State, request: ProvisioningRequest) -> str:
    templates = (each.template for each in request.pod_sets)
    return next((name for name in templates if name not in state.pod_templates), "")


def _ended(cluster: ClusterState) -> Iterator[RequestEnded]:
    state = cluster.state
    for name, life in state.request_lives.of.items():
        request = state.provisioning_requests.get(name)
        if request is None or request.uid != life.uid or not is_served(state, request):
            yield RequestEnded(name, Ending.WITHDRAWN)
        elif life.ended is None and (ended := _end_of(cluster, request, life)):
            yield ended


def _end_of(
    cluster: ClusterState, request: ProvisioningRequest, life: RequestLife
) -> RequestEnded | None:
    clock = cluster.clock
    if life.provisioned_at and clock.reached(life.provisioned_at + BOOKING_TIME):
        return RequestEnded(request.name, Ending.BOOKING_EXPIRED)
    if request.has_failed or request.has_expired:
        return RequestEnded(request.name, Ending.OVERRULED)
    # Every request gets one try, and machines that are on their way are waited for.
    is_waiting = life.retry_at and not request.provisioned_at
    if is_waiting and clock.reached(request.created + request.valid_for):
        return RequestEnded(request.name, Ending.EXPIRED)
    return _fault_of(cluster, request, life)


def _fault_of(
    cluster: ClusterState, request: ProvisioningRequest, life: RequestLife
) -> RequestEnded | None:
    state, name = cluster.state, request.name
    if absent := missing_template(state, request):
        api = state.apis.get(TEMPLATES_API)
        is_known = api and api.status is ApiStatus.SERVED and state.view.is_fresh(cluster.clock.now)
        is_late = is_known and cluster.clock.reached(life.accepted_at + WAIT_FOR_TEMPLATE)
        return RequestEnded(name, Ending.NO_TEMPLATE, absent) if is_late else None
    with_rules = 0
    for pod_set in request.pod_sets:
        shape = state.pod_templates[pod_set.template].pod.shape
        if shape.unmodelled:
            return RequestEnded(name, Ending.UNMODELLED, pod_set.template)
        if shape.has_inter_pod_rules:
            with_rules += pod_set.count
    is_too_large = request.pods > MOST_PODS or with_rules > MOST_PODS_WITH_RULES
    return RequestEnded(name, Ending.TOO_LARGE) if is_too_large else None
