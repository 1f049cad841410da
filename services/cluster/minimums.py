"""What bounds a group's floor from below: its own minimum, a schedule, or an operator's order."""

from collections.abc import Iterator
from datetime import timedelta
from statistics import median

from events.reasons import BelowMinimum, Bound
from events.state import State
from events.verdicts import BootTimed
from services.cluster.groups import GroupState
from services.common.clock import Clock
from services.policies.spare import SPARE

USUAL_BOOT = timedelta(minutes=5)
"""Until one has been timed."""
MARGIN = 1.25
BOOTS_TIMED = 5
NOTABLE_CHANGE = 0.1


def minimum_of(state: State, group: GroupState, clock: Clock) -> BelowMinimum:
    bounds = [BelowMinimum(group.spec.min_size)]
    early = (group.record.boot_time or USUAL_BOOT) * MARGIN
    for schedule in SPARE.or_default(group.spec, state.policies).schedules:
        if schedule.is_open(clock, early):
            bounds.append(BelowMinimum(min(schedule.size, group.spec.max_size), Bound.SCHEDULE))
    if (order := state.orders.minimums.get(group.name)) and not clock.reached(order.until):
        bounds.append(BelowMinimum(min(order.at_least, group.spec.max_size), Bound.ORDER))
    return max(bounds, key=lambda bound: bound.min_size)


def boot_times(state: State, groups: list[GroupState]) -> Iterator[BootTimed]:
    """Logged, since a group on a schedule often has no node left to tell by."""
    for group in groups:
        if SPARE.or_default(group.spec, state.policies).schedules and (
            boots := list(_boots(state, group))[-BOOTS_TIMED:]
        ):
            length, known = timedelta(seconds=1 + int(median(boots))), group.record.boot_time
            if known is None or abs(length - known) > known * NOTABLE_CHANGE:
                yield BootTimed(group.name, length)


def _boots(state: State, group: GroupState) -> Iterator[float]:
    """In seconds, from the machine's first sight. A node that has been down since tells nothing."""
    for machine, node in group.ready:
        life = state.node_lives[node.name]
        length = life.readiness_since - state.machine_seen_at[machine.name]
        is_plausible = timedelta(0) < length < group.setting("max_node_provision_time")
        if life.birth_taints is not None and is_plausible:
            yield length.total_seconds()
