"""Does this pod fit, and may this node go? Pure: no I/O and no clock."""

from events.pod_roles import evict_daemon, is_daemon, must_move
from services.scheduling.clock import Clock
from services.scheduling.drains import Drains, obstacle_to_drain
from services.scheduling.parallelism import Parallelism
from services.scheduling.snapshot import Snapshot

__all__ = [
    "Clock",
    "Drains",
    "Parallelism",
    "Snapshot",
    "evict_daemon",
    "is_daemon",
    "must_move",
    "obstacle_to_drain",
]
