"""When a group's machines are replaced: by a roll, by a move, or to repair them."""

import math
from dataclasses import dataclass
from datetime import timedelta

from services.common.switches import parse_switch
from services.common.times import parse_duration
from services.policies.schema import Schema
from services.policies.values import Share, parse_share
from services.policies.windows import Window, parse_windows

LOWEST_MAX_NODE_AGE = timedelta(minutes=1)


@dataclass(frozen=True)
class RollPolicy:
    """A group's settings for replacing its outdated machines."""

    roll: bool = False
    max_node_age: timedelta | None = None
    max_surge: Share = Share(1)
    max_unavailable: Share = Share(0)
    canary_time: timedelta = timedelta(minutes=1)
    ready_timeout: timedelta = timedelta(minutes=15)
    maintenance_windows: tuple[Window, ...] = ()

    def allowances(self, size: int) -> tuple[int, int]:
        """Surge and unavailable, rounded as for a Deployment. They are never both zero."""
        surge = self.max_surge.of(size, math.ceil)
        return surge, max(self.max_unavailable.of(size, math.floor), 0 if surge else 1)


def _parse_age(text: str) -> timedelta | None:
    age = parse_duration(text)
    if timedelta(0) < age < LOWEST_MAX_NODE_AGE:
        raise ValueError(f"{text[:40]!r} is under a minute; write 0 for no limit")
    return age or None


ROLLS = Schema(
    RollPolicy,
    {
        "roll": parse_switch,
        "max-node-age": _parse_age,
        "max-surge": parse_share,
        "max-unavailable": parse_share,
        "canary-time": parse_duration,
        "ready-timeout": parse_duration,
        "maintenance-windows": parse_windows,
    },
)
