"""Gives a restored log back the operators' orders that the restore lost.

An order is identified by the time at which it was given, and so is an order that has ended. An
order stands if either the log or a process has it, and neither has seen it end. So processes can
add what they know in any sequence.
"""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Any, Protocol, Self, TypeVar

from msgspec.structs import replace

from events.base import Value
from events.entries import Event
from events.evacuations import (
    MOST_ENDED_IDS,
    Evacuation,
    EvacuationEnded,
    EvacuationOrdered,
    Source,
)
from events.intents import LogRewound
from events.orders import (
    Ended,
    EndedOrders,
    MinimumOrdered,
    Pause,
    PauseLifted,
    PauseOrdered,
    with_ended,
)
from events.rolls import AbortedRoll
from events.state import State

T = TypeVar("T")

SHOWN_WITHIN = timedelta(minutes=10)
"""No provider takes longer to show an increase."""


class PriorState(Protocol):
    """What a process knew before a restore: a follower's old state, or the `OutageMemory`."""

    @property
    def at(self) -> datetime | None: ...

    @property
    def rewound_at(self) -> datetime | None: ...


class KnownOrders(Value, frozen=True, kw_only=True):
    """Every operator's order that was given by command."""

    pauses: dict[str, Pause] = {}
    minimums: dict[str, MinimumOrdered] = {}
    stopped_rolls: dict[str, AbortedRoll] = {}
    ended: EndedOrders = EndedOrders()
    evacuations: dict[str, Evacuation] = {}
    ended_evacuations: tuple[str, ...] = ()

    def merged(self, newer: "KnownOrders") -> Self:
        """Where both have the same order, the version in `newer` is kept."""
        ours, theirs = self.ended, newer.ended
        ended = EndedOrders(
            _all_ended(ours.pauses, theirs.pauses),
            _all_ended(ours.minimums, theirs.minimums),
            _all_ended(ours.stopped_rolls, theirs.stopped_rolls),
        )
        over = dict.fromkeys((*self.ended_evacuations, *newer.ended_evacuations))
        evacuations = (self.evacuations | newer.evacuations).items()
        return replace(
            self,
            evacuations={name: order for name, order in evacuations if name not in over},
            ended_evacuations=tuple(over)[-MOST_ENDED_IDS:],
            pauses=_standing(self.pauses, newer.pauses, ended.pauses, _rank_pause),
            minimums=_standing(self.minimums, newer.minimums, ended.minimums, _rank_minimum),
            stopped_rolls=_standing(
                self.stopped_rolls, newer.stopped_rolls, ended.stopped_rolls, _rank_stop
            ),
            ended=ended,
        )

    def with_older(self, older: "KnownOrders") -> Self:
        both = older.merged(self)
        return replace(
            self, **{name: getattr(both, name) for name in KnownOrders.__struct_fields__}
        )


def orders_in(state: State) -> KnownOrders:
    orders = state.orders
    return KnownOrders(
        pauses=dict(orders.pauses),
        minimums=dict(orders.minimums),
        stopped_rolls=state.stopped_rolls(),
        ended=orders.ended,
        evacuations={o.id: o for o in state.evacuations.orders() if o.source is Source.COMMAND},
        ended_evacuations=state.evacuations.ended_ids,
    )


def recent_increases(state: State) -> dict[str, int]:
    writes = ((group, each.unsettled or each.last_write) for group, each in state.intents.items())
    return {
        group: write.after
        for group, write in writes
        if write and write.after > write.before and state.at and state.at - write.at < SHOWN_WITHIN
    }


def repairs(
    state: State,
    known: KnownOrders,
    lost_position: int,
    asked: dict[str, int],
    *,
    voids_intents: bool,
) -> Iterator[Event]:
    """The events that give a log back the orders that it lost, if it lost any."""
    logged = orders_in(state)
    due = known.merged(logged)
    if voids_intents or due.stopped_rolls != logged.stopped_rolls:
        yield LogRewound(lost_position, due.stopped_rolls, asked)
    # Neither event can undo an order that an operator gives before these are appended.
    for scope, pause in logged.pauses.items():
        if pause.ordered_at and pause.ordered_at in due.ended.pauses.get(scope, ()):
            yield PauseLifted(scope, pause.ordered_at)
    for scope, pause in due.pauses.items():
        if logged.pauses.get(scope) != pause:
            yield PauseOrdered(scope, pause, keeps_stronger=True)
    yield from (each for group, each in due.minimums.items() if logged.minimums.get(group) != each)
    for name in logged.evacuations:
        if name not in due.evacuations:
            yield EvacuationEnded(name, cancelled=True)
    for name, order in due.evacuations.items():
        if name not in logged.evacuations:
            yield EvacuationOrdered(order)


def is_rewind_logged(state: State, prior: PriorState) -> bool:
    """Whether this rewind is logged. An older `LogRewound` can look new if the clock went back."""
    told_at = None if state.rewound_at == prior.rewound_at else state.rewound_at
    return bool(told_at and prior.at and told_at > prior.at)


def _all_ended(one: Ended, other: Ended) -> Ended:
    for group, moments in other.items():
        one = with_ended(one, group, *moments)
    return one


def _standing(
    older: dict[str, T],
    newer: dict[str, T],
    ended: Ended,
    rank: Callable[[T], tuple[Any, datetime | None]],
) -> dict[str, T]:
    """`rank` gives an order's strength and its moment. The stronger stands, or else the later."""
    standing: dict[str, T] = {}
    for group, order in (*older.items(), *newer.items()):
        strength, moment = rank(order)
        if moment in ended.get(group, ()) and (moment or order is not newer.get(group)):
            continue
        if group in standing:
            other_strength, other_moment = rank(standing[group])
            is_earlier = bool(moment and other_moment and moment < other_moment)
            if strength < other_strength or (strength == other_strength and is_earlier):
                continue
        standing[group] = order
    return standing


def _rank_pause(pause: Pause) -> tuple[bool, datetime | None]:
    return pause.hands_off, pause.ordered_at


def _rank_minimum(order: MinimumOrdered) -> tuple[int, datetime | None]:
    return 0, order.since


def _rank_stop(stop: AbortedRoll) -> tuple[bool, datetime]:
    return stop.paused is not None, stop.at
