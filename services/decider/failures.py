"""Groups that fail to provide machines: back them off, and withdraw what they were asked for."""

from datetime import datetime, timedelta

from events.intents import FloorLowered
from events.orders import HANDS_OFF
from events.reasons import Closed, Closure, Failure, LaunchFailed, Mismatch, NodeLost, TimedOut
from events.state import State
from events.verdicts import GroupBackedOff
from services.cluster.groups import GroupState
from services.cluster.health import is_backed_off, next_back_off
from services.cluster.state import ClusterState
from services.disruption.objections import Moment, group_objection
from services.disruption.rules import EVERY

SHORTEST_BACK_OFF = timedelta(seconds=1)


def back_offs(cluster: ClusterState) -> list[GroupBackedOff]:
    events = []
    for group in cluster.groups:
        failed = _newly_failed(cluster, group)
        if cause := _cause(cluster, group, failed):
            length = next_back_off(group.record.back_off, group.settings, cluster.clock)
            events.append(GroupBackedOff(group.name, length, cause, tuple(failed)))
    return events


def is_provisioning(cluster: ClusterState, group: GroupState) -> bool:
    """Whether the group's desired machines that do not exist yet can be counted on to come."""
    return not (_is_stalled(group) or is_backed_off(cluster, group) or _is_overdue(cluster, group))


def withdrawals(cluster: ClusterState) -> list[FloorLowered]:
    """Lowers a floor once for each back-off. If the actuator undoes that, a retry would loop."""
    events = []
    for group in cluster.groups:
        back_off, floor = group.record.back_off, group.intent.floor
        if back_off is None or group.record.withdrawn or not is_backed_off(cluster, group):
            continue
        # The missing machines may be a claim's. Taking those from the floor would cost real nodes.
        missing = group.unfilled - group.intent.claimed
        amount = min(missing, group.lasting_floor - group.minimum.min_size)
        if amount > 0 and not group_objection(cluster, group.spec, EVERY, Moment.START):
            assert back_off.cause is not None and not isinstance(back_off.cause, Mismatch)
            events.append(FloorLowered(group.name, floor, floor - amount, back_off.cause))
    return events


def withdrawals_over_maximums(cluster: ClusterState) -> list[FloorLowered]:
    """What a lowered maximum keeps from being sent would time out, and back the group off."""
    events = []
    for group in cluster.groups:
        if unsent := group.unsent_over(group.spec.max_size):
            floor, why = group.intent.floor, Closed(Closure.AT_MAXIMUM)
            events.append(FloorLowered(group.name, floor, floor - unsent, why))
    return events


def _newly_failed(cluster: ClusterState, group: GroupState) -> dict[str, Failure]:
    failures = {
        **{machine.name: why for machine, why in group.failed if not isinstance(why, NodeLost)},
        **{machine.name: TimedOut() for machine in group.never_ready},
    }
    known = cluster.state.verdicts.failed
    return {name: why for name, why in failures.items() if name not in known}


def _cause(cluster: ClusterState, group: GroupState, failed: dict[str, Failure]) -> Failure | None:
    if group.record.unanswered:
        return LaunchFailed(group.record.unanswered)
    if failed:
        return next(iter(failed.values()))
    if _is_stalled(group) or not _is_overdue(cluster, group):
        return None
    back_off = group.record.back_off
    if back_off and cluster.clock.within(max(back_off.length, SHORTEST_BACK_OFF), back_off.at):
        return None
    return TimedOut()


def _is_stalled(group: GroupState) -> bool:
    return bool(group.spec.stalled) or HANDS_OFF in group.intent.holds


def _is_overdue(cluster: ClusterState, group: GroupState) -> bool:
    if group.settings.shadow:
        return False
    if group.unfilled <= 0 or not cluster.state.view.is_fresh(cluster.clock.now):
        return False
    allowed = group.setting("max_node_provision_time")
    return cluster.clock.reached(_last_activity(cluster.state, group) + allowed)


def _last_activity(state: State, group: GroupState) -> datetime:
    record = group.record
    moments = (group.intent.grown_at, record.raised_at, record.claimed_at, record.deleted_at)
    return max([state.group_lives[group.name].changed_at, *filter(None, moments)])
