"""What a replay found. This is also its JSON."""

from datetime import datetime, timedelta

import msgspec

from events.entries import Basis, Event

PATIENCE = timedelta(minutes=1)
"""How long a decision may be due before it is reported: enough for a standby to take over."""


class ReplayDifference(msgspec.Struct):
    """A logged decision that came out differently when it was made again."""

    role: str
    position: int
    """The position of the decision's first logged event."""
    basis: Basis
    logic: int
    """This program's version of the role's logic."""
    other_logic: bool
    logged: list[Event]
    replayed: list[Event]


class Overdue(msgspec.Struct):
    """A stretch of the log in which a role had a decision due, and logged none."""

    role: str
    position: int
    since: datetime
    until: datetime
    other_logic: bool
    due: list[Event]


class ReplayReport(msgspec.Struct):
    """The result of `tidemark replay`."""

    after: int
    """The position of the state that the replay began with."""
    last: int
    """The last position that was reached."""
    start: datetime | None = None
    end: datetime | None = None
    ok: bool = True
    from_checkpoint: bool = False
    """Whether the events up to `after` are no longer kept."""
    same: int = 0
    partly_refused: int = 0
    """How many of `same` had their growth logged, and their other events refused."""
    by_other_logic: int = 0
    """How many of `same` another version of the logic made."""
    differences: list[ReplayDifference] = []
    overdue: list[Overdue] = []
    broken: str = ""
    """The cut or gap at which the replay ended."""
