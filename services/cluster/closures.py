"""When a group takes no demand."""

from datetime import timedelta

from events.orders import HANDS_OFF
from events.reasons import Closed, Closure
from events.records import BackOff
from events.settings import Settings
from services.cluster.groups import GroupState
from services.cluster.readiness import is_tolerable
from services.cluster.rollers import is_contested
from services.cluster.state import ClusterState
from services.cluster.templates import is_sized
from services.common.clock import Clock


def closure(cluster: ClusterState, group: GroupState) -> Closed | None:
    if not cluster.is_healthy:
        return Closed(Closure.CLUSTER_UNHEALTHY)
    if group.spec.stalled:
        return Closed(Closure.STALLED, group.spec.stalled)
    if HANDS_OFF in group.intent.holds:
        return Closed(Closure.STALLED, "it is paused, hands off")
    if is_backing_off(group.record.back_off, cluster.clock):
        return Closed(Closure.BACKED_OFF)
    if is_contested(group.intent, cluster.clock):
        return Closed(Closure.CONTESTED, group.intent.last_writer)
    # A node that only lacks its GPUs serves other pods, and so would the group's next.
    down = sum(node.name in cluster.snapshot.down for _, node in group.unready)
    if not is_tolerable(down, group.intent.desired, group.settings):
        return Closed(Closure.UNHEALTHY)
    return None if is_sized(group.template) else Closed(Closure.UNKNOWN_SIZE)


def is_backing_off(back_off: BackOff | None, clock: Clock) -> bool:
    return back_off is not None and clock.within(back_off.length, back_off.at)


def next_length(last: BackOff | None, settings: Settings, clock: Clock) -> timedelta:
    """Machines that were asked for together fail together, so only a new attempt doubles it."""
    if last is None or clock.now - last.at >= settings.node_group_backoff_reset_timeout:
        return settings.initial_node_group_backoff_duration
    if is_backing_off(last, clock):
        return last.length
    return min(2 * last.length, settings.max_node_group_backoff_duration)
