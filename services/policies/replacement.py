"""When a group's machines are replaced: by a roll, by a move, or to repair them."""

import math
import re
from dataclasses import dataclass
from datetime import timedelta

from events.moves import REMEMBERED_FOR
from services.common.parsing import parse_switch
from services.common.times import parse_duration
from services.policies.schema import Schema
from services.policies.values import Share, parse_saving, parse_share, parse_wait
from services.policies.windows import Window, parse_windows

LOWEST_MAX_NODE_AGE = timedelta(minutes=1)


@dataclass(frozen=True)
class RollPolicy:
    """A group's settings for replacing its outdated machines."""

    roll: bool = False
    max_node_age: timedelta | None = None
    replace_for_daemon_sets: timedelta | None = None
    """How long a new DaemonSet's pod must have found no room on a node."""
    max_surge: Share = Share(1)
    max_unavailable: Share = Share(0)
    canary_time: timedelta = timedelta(minutes=1)
    ready_timeout: timedelta = timedelta(minutes=15)
    maintenance_windows: tuple[Window, ...] = ()

    def surge_and_unavailable(self, size: int) -> tuple[int, int]:
        """Surge and unavailable, rounded as for a Deployment. They are never both zero."""
        surge = self.max_surge.of(size, math.ceil)
        return surge, max(self.max_unavailable.of(size, math.floor), 0 if surge else 1)


def _parse_age(text: str) -> timedelta | None:
    age = parse_duration(text)
    if timedelta(0) < age < LOWEST_MAX_NODE_AGE:
        raise ValueError(f"{text[:40]!r} is under a minute; write 0 to turn it off")
    return age or None


ROLLS = Schema(
    RollPolicy,
    {
        "roll": parse_switch,
        "max-node-age": _parse_age,
        "replace-for-daemon-sets": _parse_age,
        "max-surge": parse_share,
        "max-unavailable": parse_share,
        "canary-time": parse_duration,
        "ready-timeout": parse_duration,
        "maintenance-windows": parse_windows,
    },
)


@dataclass(frozen=True)
class MovePolicy:
    """A group's settings for consolidation, and for moving back to a preferred group."""

    consolidate: bool = False
    move_back: bool = False
    move_after: timedelta = timedelta(minutes=5)
    min_saving: int = 15
    """In percent of the cost of the nodes that a move removes."""
    move_cooldown: timedelta = timedelta(minutes=30)
    eviction_weight: float = 1
    """Scales what an eviction is taken to cost."""
    max_moving: Share = Share(20, is_percent=True)
    """How many of the group's nodes the running moves may take between them."""

    @property
    def is_on(self) -> bool:
        return self.consolidate or self.move_back


def _parse_cooldown(text: str) -> timedelta:
    if (wait := parse_wait(text)) > REMEMBERED_FOR:
        raise ValueError(f"{text[:40]!r} is longer than moves are remembered; write 24h or less")
    return wait


def _parse_weight(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3})?", text):
        raise ValueError(f"{text[:40]!r} is not a number from 0 to 999, such as 2 or 0.5")
    return float(text)


def _parse_max_moving(text: str) -> Share:
    if not (share := parse_share(text)).amount:
        raise ValueError(f"{text[:40]!r} allows no move; write 1 or more, or switch moves off")
    return share


MOVES = Schema(
    MovePolicy,
    {
        "consolidate": parse_switch,
        "move-back": parse_switch,
        "move-after": parse_wait,
        "min-saving": parse_saving,
        "move-cooldown": _parse_cooldown,
        "eviction-weight": _parse_weight,
        "max-moving": _parse_max_moving,
    },
)


@dataclass(frozen=True)
class RepairPolicy:
    """A group's settings for repair and for interruptions."""

    replace_interrupted: bool = False
    repair: bool = False
    repair_after: timedelta = timedelta(minutes=10)
    repair_max_unready: Share = Share(20, is_percent=True)


REPAIRS = Schema(
    RepairPolicy,
    {
        "replace-interrupted": parse_switch,
        "repair": parse_switch,
        "repair-after": parse_wait,
        "repair-max-unready": parse_share,
    },
)


@dataclass(frozen=True)
class MaintenancePolicy:
    """Whether a node goes when its condition MaintenancePlanned is true."""

    replace_for_maintenance: bool = True


MAINTENANCE = Schema(MaintenancePolicy, {"replace-for-maintenance": parse_switch})
