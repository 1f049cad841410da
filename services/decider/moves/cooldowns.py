"""After a move, which nodes no other may take, and for how long. `why` reads the same waits."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from events.moves import REMEMBERED_FOR, Move, Setback

AFTERMATH = timedelta(minutes=10)
"""A machine that comes this soon after a move may be for pods that the move left no room for."""
MOST_DOUBLINGS = 10


class Cooldown(NamedTuple):
    """It covers one node, or those that one move has brought."""

    since: datetime
    length: timedelta
    node: str = ""
    brought_by: Move | None = None

    def covers(self, node: str, born_at: datetime) -> bool:
        if self.brought_by:
            return _has_brought(self.brought_by, born_at)
        return self.node == node


def cooldowns_after(past: Iterable[Move], group: str, cooldown: timedelta) -> Iterator[Cooldown]:
    """Whatever can repeat has bought machines or evicted pods, so each time doubles its wait."""
    failures = Counter[str]()
    for move in past:
        assert move.end and move.ended_at
        # Scale-down and the scheduler can undo a move again and again.
        rebounds = move.rebounds if _has_replaced_in(move, group) else 0
        yield Cooldown(move.ended_at, _doubled(cooldown, rebounds), brought_by=move)
        for node in () if move.end.setback in (None, Setback.NO_CAPACITY) else move.plan.nodes:
            yield Cooldown(move.ended_at, _doubled(cooldown, failures[node]), node)
            failures[node] += 1


def rebounds_of(past: Iterable[Move], group: str, born_at: datetime) -> int:
    """More than none, if a machine came back in its group just after a move had taken one."""
    undone = (m for m in past if _has_replaced_in(m, group) and _has_brought(m, born_at))
    return max((move.rebounds + 1 for move in undone), default=0)


def _has_replaced_in(move: Move, group: str) -> bool:
    return bool(move.requested and move.plan.buys) and group in move.plan.nodes.values()


def _has_brought(move: Move, born_at: datetime) -> bool:
    assert move.end and move.ended_at
    if move.end.setback is Setback.NO_CAPACITY:
        return False  # The group's back-off paces the next probe.
    return move.started_at <= born_at <= move.ended_at + AFTERMATH


def _doubled(cooldown: timedelta, times: int) -> timedelta:
    return max(cooldown, min(cooldown * (1 << min(times, MOST_DOUBLINGS)), REMEMBERED_FOR))
