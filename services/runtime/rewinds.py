"""Comparing a restored log with what a process knew before the restore."""

from datetime import datetime
from typing import Protocol

from events.rolls import AbortedRoll
from events.state import State


class Witness(Protocol):
    """A follower's lost state, or the actuator's memory."""

    @property
    def at(self) -> datetime | None: ...

    @property
    def rewound_at(self) -> datetime | None: ...


def is_told_of_rewind(state: State, witness: Witness) -> bool:
    """An old notice can seem new by its time alone, if the clock has since been put back."""
    told_at = _unseen_notice_at(state, witness)
    return bool(told_at and witness.at and told_at > witness.at)


def stops_to_keep(
    state: State, witness: Witness, known: dict[str, AbortedRoll]
) -> dict[str, AbortedRoll]:
    """Two witnesses of a rewind can each know of a stop that the other missed."""
    if _unseen_notice_at(state, witness) is None:
        return known
    both = [*known.items(), *state.stopped_rolls().items()]
    return dict(sorted(both, key=lambda each: each[1].at))


def _unseen_notice_at(state: State, witness: Witness) -> datetime | None:
    return None if state.rewound_at == witness.rewound_at else state.rewound_at
