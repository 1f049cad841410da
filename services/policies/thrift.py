"""Which of a group's nodes Tidemark may replace of its own accord, and how eagerly."""

from dataclasses import dataclass
from datetime import timedelta

from events.moves import REMEMBERED_FOR
from services.durations import parse_duration
from services.policies.schema import Schema
from services.policies.values import Share, parse_saving, parse_share
from services.switches import parse_switch

SHORTEST_WAIT = timedelta(seconds=1)


@dataclass(frozen=True)
class MovePolicy:
    consolidate: bool = False
    move_back: bool = False
    move_after: timedelta = timedelta(minutes=5)
    min_saving: int = 15
    """In hundredths of what the nodes that go cost."""
    move_cooldown: timedelta = timedelta(minutes=30)

    @property
    def is_on(self) -> bool:
        return self.consolidate or self.move_back


@dataclass(frozen=True)
class RepairPolicy:
    replace_interrupted: bool = False
    repair: bool = False
    repair_after: timedelta = timedelta(minutes=10)
    repair_max_unready: Share = Share(20, is_percent=True)


def _parse_wait(text: str) -> timedelta:
    if (wait := parse_duration(text)) < SHORTEST_WAIT:
        raise ValueError(f"{text[:40]!r} is under a second; write a wait such as 5m")
    return wait


def _parse_cooldown(text: str) -> timedelta:
    if (wait := _parse_wait(text)) > REMEMBERED_FOR:
        raise ValueError(f"{text[:40]!r} is longer than moves are remembered; write 24h or less")
    return wait


MOVES = Schema(
    MovePolicy,
    {
        "consolidate": parse_switch,
        "move-back": parse_switch,
        "move-after": _parse_wait,
        "min-saving": parse_saving,
        "move-cooldown": _parse_cooldown,
    },
)
REPAIRS = Schema(
    RepairPolicy,
    {
        "replace-interrupted": parse_switch,
        "repair": parse_switch,
        "repair-after": _parse_wait,
        "repair-max-unready": parse_share,
    },
)
