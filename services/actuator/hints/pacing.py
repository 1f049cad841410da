"""When a nomination is worth a write.

The scheduler clears a nomination each time that it fails to place the pod, and it tries every
pending pod again when a node joins, turns ready, or loses a nomination. So a nomination counts only
if it stands when its node turns ready, and making it again at once can go on for ever.
"""

import math
from collections import deque
from dataclasses import dataclass
from datetime import datetime, timedelta

from events.hints import Hint

WRITES_A_POD = 12
WRITES_A_SECOND = 200
NEAR = 0.6
"""A node may be about to turn ready once it has been starting for this share of the usual time."""
PROMPT_WRITES = 7
"""A pod's later writes each wait twice as long as the one before."""
FIRST_WAIT_S = 0.25
BLIND_WAIT_S = 2
"""The first wait while no node has shown how long it takes to start."""
LONGEST_WAIT_S = 8
STARTS_REMEMBERED = 16
ANY_GROUP = ""


@dataclass
class Writes:
    """The writes to one pod so far."""

    count: int = 0
    at: float = -math.inf
    """The time of the last, on the event loop's clock."""
    version: str = ""
    """The version of the pod that the last was sent for."""
    ready_node: str = ""
    """The node that the last nominated the pod for, if that was ready by then."""


class Pacing:
    """Learns how long each group's nodes take to start, and times the nominations by that."""

    def __init__(self) -> None:
        self._starts: dict[str, deque[timedelta]] = {}
        self.node_changed_at = -math.inf
        """When a node last joined or turned ready, on the event loop's clock."""

    def note_start(self, hint: Hint) -> None:
        if hint.ready_at:
            for group in (hint.group, ANY_GROUP):
                starts = self._starts.setdefault(group, deque(maxlen=STARTS_REMEMBERED))
                starts.append(hint.ready_at - hint.since)

    def until_near_s(self, hint: Hint, now: datetime) -> float:
        """How long until the node may be about to turn ready."""
        starts = self._starts.get(hint.group) or self._starts.get(ANY_GROUP)
        if hint.ready_at or not starts:
            return 0
        return (hint.since + sorted(starts)[len(starts) // 4] * NEAR - now).total_seconds()

    def wait_s(self, writes: Writes, node: str, until_near_s: float, now: float) -> float:
        """How long until a pod that has no nomination should get one."""
        # The scheduler has tried the pod on the ready node, and would only refuse it again.
        if writes.count >= WRITES_A_POD or writes.ready_node == node:
            return math.inf
        if not writes.count:
            return 0
        first_s, prompt = (FIRST_WAIT_S, PROMPT_WRITES) if self._starts else (BLIND_WAIT_S, 1)
        late = writes.count - prompt
        pause_s = min(first_s * 2.0**late, LONGEST_WAIT_S) if late >= 0 else 0
        if self.node_changed_at < writes.at:
            # Only another cleared nomination can have woken the pod, so let that round end.
            pause_s = max(pause_s, FIRST_WAIT_S)
        return max(until_near_s, writes.at + pause_s - now)
