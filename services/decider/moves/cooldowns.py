"""Which nodes are safe from further moves after one, and for how long. `why` shows these waits."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from events.moves import REMEMBERED_FOR, Move, MoveFailure

REBOUND_WINDOW = timedelta(minutes=10)
"""A machine that comes this soon after a move may be for pods that the move left no room for."""
MOST_DOUBLINGS = 10


class Cooldown(NamedTuple):
    """A wait that covers one node, or all the nodes that one move has brought."""

    since: datetime
    length: timedelta
    node: str = ""
    brought_by: Move | None = None

    def covers(self, node: str, first_seen_at: datetime) -> bool:
        if self.brought_by:
            return _has_brought(self.brought_by, first_seen_at)
        return self.node == node


def cooldowns_after(past: Iterable[Move], group: str, cooldown: timedelta) -> Iterator[Cooldown]:
    """A move that repeats has added machines or evicted pods in vain, so its wait doubles."""
    failures = Counter[str]()
    for move in past:
        assert move.end and move.ended_at
        # Scale-down and the scheduler can undo a move again and again.
        rebounds = move.rebounds if _has_replaced_in(move, group) else 0
        yield Cooldown(move.ended_at, _doubled(cooldown, rebounds), brought_by=move)
        for node in move.plan.nodes if _has_failed(move) else ():
            yield Cooldown(move.ended_at, _doubled(cooldown, failures[node]), node)
            failures[node] += 1


def rebounds_of(past: Iterable[Move], group: str, first_seen_at: datetime) -> int:
    """How many times in a row a machine has come back to its group just after a move took one."""
    undone = (m for m in past if _has_replaced_in(m, group) and _has_brought(m, first_seen_at))
    return max((move.rebounds + 1 for move in undone), default=0)


def _has_failed(move: Move) -> bool:
    """A move that gave way before it had added or drained anything has cost nothing."""
    assert move.end
    has_acted = bool(move.plan.buys or move.requested)
    return has_acted and move.end.setback not in (None, MoveFailure.NO_CAPACITY)


def _has_replaced_in(move: Move, group: str) -> bool:
    return bool(move.requested and move.plan.buys) and group in move.plan.nodes.values()


def _has_brought(move: Move, first_seen_at: datetime) -> bool:
    assert move.end and move.ended_at
    if move.end.setback is MoveFailure.NO_CAPACITY:
        return False  # The group's own back-off paces the next attempt.
    return move.started_at <= first_seen_at <= move.ended_at + REBOUND_WINDOW


def _doubled(cooldown: timedelta, times: int) -> timedelta:
    return max(cooldown, min(cooldown * (1 << min(times, MOST_DOUBLINGS)), REMEMBERED_FOR))
