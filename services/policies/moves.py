"""Whether a group's pods may move to cheaper or preferred nodes, and how eagerly."""

from dataclasses import dataclass
from datetime import timedelta

from events.moves import REMEMBERED_FOR
from services.common.switches import parse_switch
from services.policies.schema import Schema
from services.policies.values import parse_saving, parse_wait


@dataclass(frozen=True)
class MovePolicy:
    """A group's settings for consolidation, and for moving back to a preferred group."""

    consolidate: bool = False
    move_back: bool = False
    move_after: timedelta = timedelta(minutes=5)
    min_saving: int = 15
    """In percent of the cost of the nodes that a move removes."""
    move_cooldown: timedelta = timedelta(minutes=30)

    @property
    def is_on(self) -> bool:
        return self.consolidate or self.move_back


def _parse_cooldown(text: str) -> timedelta:
    if (wait := parse_wait(text)) > REMEMBERED_FOR:
        raise ValueError(f"{text[:40]!r} is longer than moves are remembered; write 24h or less")
    return wait


MOVES = Schema(
    MovePolicy,
    {
        "consolidate": parse_switch,
        "move-back": parse_switch,
        "move-after": parse_wait,
        "min-saving": parse_saving,
        "move-cooldown": _parse_cooldown,
    },
)
