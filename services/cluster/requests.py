"""Which ProvisioningRequests are Tidemark's to serve, and which pods have to wait for theirs."""

from datetime import timedelta

from events.apis import ApiStatus
from events.cluster import Pod
from events.provisioning_requests import (
    BOOKING_TIME,
    REQUESTS_API,
    ProvisioningClass,
    ProvisioningRequest,
)
from events.state import State
from services.common.clock import Clock

WAIT_FOR_REQUEST = timedelta(seconds=30)
"""A pod can be seen before the request that it consumes."""


def is_served(state: State, request: ProvisioningRequest) -> bool:
    """A shadow's machines never come, so it would only give up on every request."""
    settings = state.settings
    return (
        settings.enable_provisioning_requests
        and not settings.shadow
        and request.provisioning_class is not ProvisioningClass.OTHER
        and request.processor == settings.check_capacity_processor_instance
    )


def awaits_request(state: State, pod: Pod, clock: Clock) -> bool:
    """Whether the pod gets room through the request that it consumes, and none of its own.

    Once the booking is over the pod is an ordinary one, so a job that loses a node gets another.
    """
    name = state.shape_of(pod).provisioning_request
    if not (name and state.settings.enable_provisioning_requests):
        return False
    if (request := state.provisioning_requests.get(name)) is None:
        api = state.apis.get(REQUESTS_API)
        may_exist = api is None or api.status is not ApiStatus.ABSENT
        return may_exist and clock.within(WAIT_FOR_REQUEST, pod.created)
    if (life := state.request_lives.of.get(name)) and life.provisioned_at:
        return life.ended is None
    if request.provisioned_at:
        return not request.has_expired and clock.within(BOOKING_TIME, request.provisioned_at)
    return True
