"""What bounds a group's floor from below: its own minimum, a schedule, or an operator's order."""

from datetime import timedelta

from events.reasons import BelowMinimum, Bound
from events.state import State
from services.cluster.groups import GroupState
from services.common.clock import Clock
from services.policies.spare import SPARE

USUAL_BOOT = timedelta(minutes=5)
"""Assumed until one of the group's boots has been timed."""
MARGIN = 1.25
"""A schedule opens this many boot times early."""


def minimum_of(state: State, group: GroupState, clock: Clock) -> BelowMinimum:
    bounds = [BelowMinimum(group.spec.min_size)]
    early = (group.record.boot_time or USUAL_BOOT) * MARGIN
    for schedule in SPARE.or_default(group.spec, state.policies).schedules:
        if schedule.is_open(clock, early):
            bounds.append(BelowMinimum(min(schedule.size, group.spec.max_size), Bound.SCHEDULE))
    if (order := state.orders.minimums.get(group.name)) and not clock.reached(order.until):
        bounds.append(BelowMinimum(min(order.at_least, group.spec.max_size), Bound.ORDER))
    return max(bounds, key=lambda bound: bound.min_size)
