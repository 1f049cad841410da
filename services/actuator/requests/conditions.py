"""The conditions that a ProvisioningRequest should have, with Cluster Autoscaler's reasons."""

from collections.abc import Iterator
from typing import NamedTuple

from events.provisioning_requests import (
    BOOKING_TIME,
    Ending,
    ProvisioningClass,
    ProvisioningRequest,
    RequestLife,
)
from events.state import State
from services.common.clock import Clock
from services.explanations.requests import explain_room, explain_standing

LONGEST_MESSAGE = 2000

_FAILURES = {
    Ending.NOT_FOUND: "CapacityIsNotFound",
    Ending.EXPIRED: "Expired",
    Ending.NO_TEMPLATE: "FailedToCreatePods",
    Ending.UNMODELLED: "FailedToCreatePods",
    Ending.TOO_LARGE: "FailedToCreatePods",
}


class Condition(NamedTuple):
    """One condition, without its time."""

    type: str
    status: str
    reason: str
    message: str


def conditions_of(
    state: State, request: ProvisioningRequest, life: RequestLife, clock: Clock
) -> Iterator[Condition]:
    why = life.ended.why if life.ended else None
    if why is Ending.OVERRULED:
        return
    yield Condition("Accepted", "True", "Accepted", "Tidemark serves this request.")
    message = explain_standing(state, request, life)[:LONGEST_MESSAGE]
    if life.provisioned_at:
        is_check = request.provisioning_class is ProvisioningClass.CHECK_CAPACITY
        reason = "CapacityIsFound" if is_check else "CapacityIsProvisioned"
        yield Condition("Provisioned", "True", reason, explain_room(request))
        # Kueue deactivates a running workload on CapacityRevoked, though only one pod lacks a node.
        if why is Ending.ROOM_LOST:
            yield Condition("BookingExpired", "True", "CapacityIsLost", message)
        elif why in _FAILURES:
            yield Condition("BookingExpired", "True", "FailedToBookCapacity", message)
        elif why and clock.reached(life.provisioned_at + BOOKING_TIME):
            yield Condition("BookingExpired", "True", "CapacityReservationTimeExpired", message)
    elif why:
        yield Condition("Provisioned", "False", "CapacityIsNotFound", message)
        yield Condition("Failed", "True", _FAILURES[why], message)
    elif life.retry_at:
        yield Condition("Provisioned", "False", "CapacityIsNotFound", message)
    elif life.attempt:
        yield Condition("Provisioned", "False", "CapacityIsProvisioning", message)
