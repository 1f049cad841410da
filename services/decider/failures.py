"""Groups that do not deliver: back them off, and take back what they were asked for."""

from datetime import datetime, timedelta

from events.intents import FloorLowered
from events.orders import HANDS_OFF
from events.reasons import (
    Failure,
    LaunchFailed,
    Mismatch,
    NodeLost,
    TimedOut,
)
from events.state import State
from events.verdicts import GroupBackedOff
from services.cluster.closures import is_backing_off, next_length
from services.cluster.groups import GroupState
from services.cluster.state import ClusterState
from services.disruption.objections import (
    Moment,
    group_objection,
)
from services.disruption.rules import EVERY

LEAST_PATIENCE = timedelta(seconds=1)


def back_offs(cluster: ClusterState) -> list[GroupBackedOff]:
    events = []
    for group in cluster.groups:
        failed = _newly_failed(cluster, group)
        if cause := _cause(cluster, group, failed):
            length = next_length(group.record.back_off, group.settings, cluster.clock)
            events.append(GroupBackedOff(group.name, length, cause, tuple(failed)))
    return events


def is_delivering(cluster: ClusterState, group: GroupState) -> bool:
    """Whether machines that are desired, and not there yet, can be counted on to come."""
    if _is_stalled(group) or is_backing_off(group.record.back_off, cluster.clock):
        return False
    return not _is_overdue(cluster, group)


def withdrawals(cluster: ClusterState) -> list[FloorLowered]:
    """Once for each back-off: if the actuator has to undo one, asking again would only loop."""
    events = []
    for group in cluster.groups:
        back_off, floor = group.record.back_off, group.intent.floor
        if (
            back_off is None
            or group.record.withdrawn
            or not is_backing_off(back_off, cluster.clock)
        ):
            continue
        # What is missing may be a claim's, and taking that from the floor would cost a real node.
        missing = group.unfilled - group.intent.claimed
        amount = min(missing, group.lasting_floor - group.minimum.min_size)
        if amount > 0 and not group_objection(cluster, group.spec, EVERY, Moment.START):
            assert back_off.cause is not None and not isinstance(back_off.cause, Mismatch)
            events.append(FloorLowered(group.name, floor, floor - amount, back_off.cause))
    return events


def _newly_failed(cluster: ClusterState, group: GroupState) -> dict[str, Failure]:
    failures = {
        **{machine.name: why for machine, why in group.failed if not isinstance(why, NodeLost)},
        **{machine.name: TimedOut() for machine in group.never_ready},
    }
    return {
        name: why for name, why in failures.items() if name not in cluster.state.verdicts.failed
    }


def _cause(cluster: ClusterState, group: GroupState, failed: dict[str, Failure]) -> Failure | None:
    if group.record.unanswered:
        return LaunchFailed(group.record.unanswered)
    if failed:
        return next(iter(failed.values()))
    if _is_stalled(group) or not _is_overdue(cluster, group):
        return None
    back_off = group.record.back_off
    answered = back_off and cluster.clock.within(max(back_off.length, LEAST_PATIENCE), back_off.at)
    return None if answered else TimedOut()


def _is_stalled(group: GroupState) -> bool:
    return bool(group.spec.stalled) or HANDS_OFF in group.intent.holds


def _is_overdue(cluster: ClusterState, group: GroupState) -> bool:
    if group.settings.shadow:
        return False
    if group.unfilled <= 0 or not cluster.state.view.is_fresh(cluster.clock.now):
        return False
    allowed = group.setting("max_node_provision_time")
    return cluster.clock.reached(_last_stir(cluster.state, group) + allowed)


def _last_stir(state: State, group: GroupState) -> datetime:
    record = group.record
    moments = (group.intent.grown_at, record.raised_at, record.claimed_at, record.deleted_at)
    return max([state.group_lives[group.name].changed_at, *filter(None, moments)])
