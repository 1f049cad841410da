"""What a replay found. This is also its JSON."""

from datetime import datetime, timedelta

import msgspec

from events.entries import Basis, Event

PATIENCE = timedelta(minutes=1)
"""Long enough for a standby to take over."""


class ReplayDifference(msgspec.Struct):
    role: str
    position: int
    """Of the decision's first logged event."""
    basis: Basis
    logic: int
    """This program's version of the role's logic."""
    other_logic: bool
    logged: list[Event]
    replayed: list[Event]


class Overdue(msgspec.Struct):
    """A stretch of the log in which a role had something to say, and said nothing."""

    role: str
    position: int
    since: datetime
    until: datetime
    other_logic: bool
    due: list[Event]


class ReplayReport(msgspec.Struct):
    after: int
    """The position of the state that it began with."""
    last: int
    """The last position that was reached."""
    start: datetime | None = None
    end: datetime | None = None
    ok: bool = True
    from_checkpoint: bool = False
    """Whether the events up to `after` are no longer kept."""
    same: int = 0
    partly_refused: int = 0
    """Of `same`, those whose growth was logged, and whose rest was not."""
    by_other_logic: int = 0
    """Of `same`, those that another version made."""
    differences: list[ReplayDifference] = []
    overdue: list[Overdue] = []
    broken: str = ""
    """The cut or gap at which the replay ended."""
