"""What each process says of itself, leader or standby."""

from collections.abc import Iterator

from prometheus_client import Metric

from services.app.metrics.families import gauge, gauges
from services.common.roles import Role
from services.runtime.follower import Follower


def process_gauges(follower: Follower) -> Iterator[Metric]:
    state = follower.state
    leading = {role.value: role in follower.leading for role in Role}
    yield gauges("tidemark_leading", "1 for each role that this process leads.", ["role"], leading)
    yield gauge("tidemark_log_position", "The last event that this process has.", state.position)
    is_fresh = state.view.is_fresh(follower.now())
    yield gauge("tidemark_view_fresh", "1 if the watcher's view is current.", is_fresh)
    is_up = getattr(follower.log.database, "is_up", True)
    yield gauge("tidemark_database_up", "1 if the last transaction got an answer.", is_up)
    is_connected = getattr(follower.bus, "is_connected", True)
    yield gauge("tidemark_bus_up", "1 unless NATS is named and cannot be used.", is_connected)
    meaning = "1 while this process stands in for the database, and only grows."
    yield gauge("tidemark_grow_only", meaning, follower.growing_only)
