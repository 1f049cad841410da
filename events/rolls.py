"""Tidemark's own rolls. A roll replaces machines, and never decides the count."""

from datetime import datetime
from enum import StrEnum
from typing import assert_never

from msgspec.structs import replace

from events.base import GroupFact, Reason, Value
from events.reasons import Failure, Needed, Obstacle


class RollCause(StrEnum):
    """What started a roll: a changed template, the nodes' age, an operator or a new DaemonSet."""

    TEMPLATE = "template"
    AGE = "age"
    REQUEST = "request"
    DAEMON_SET = "daemon_set"


class RollPhase(StrEnum):
    """Whether a roll is running, was paused by an operator, or has halted on a failure."""

    RUNNING = "running"
    PAUSED = "paused"
    HALTED = "halted"
    """New nodes did not become ready. The roll goes on when resumed, or if the template changes."""


class Delay(StrEnum):
    """Why a roll is waiting."""

    HELD = "held"
    OUTSIDE_WINDOW = "outside_window"
    AT_MAXIMUM = "at_maximum"
    BOOTING = "booting"
    ANNOTATED = "annotated"
    BAD_POLICY = "bad_policy"
    NOT_SERVING = "not_serving"
    UNMATCHED = "unmatched"
    KEPT = "kept"
    """Any other rule keeps the machine. `Delayed.reason` says which."""


class Delayed(Reason, frozen=True, tag="delayed"):
    """The roll is waiting. `why` says for what."""

    why: Delay
    detail: str = ""
    reason: Needed | None = None


RollBlocker = Delayed | Obstacle


class RollStarted(GroupFact, frozen=True, tag="roll_started"):
    """Tidemark began to replace a group's outdated machines."""

    id: str
    cause: RollCause
    revision: str
    """The revision of the group's template."""
    created_before: datetime | None = None
    """For a roll by age, or a requested one that comes back paused: the nodes that it replaces."""
    paused_at: datetime | None = None
    """For a paused roll that was lost with its group's intent, and now comes back paused."""
    machines: tuple[str, ...] = ()
    """For a roll for a DaemonSet: the machines whose nodes have no room for its pod."""


class RollStep(GroupFact, frozen=True):
    """One step of the roll that has this id."""

    id: str


class CanaryPassed(RollStep, frozen=True, tag="canary_passed"):
    """The roll's first new node proved itself, so the roll may go on to the rest."""

    node: str


class RollRetargeted(RollStep, frozen=True, tag="roll_retargeted"):
    """The group's template changed again or was reverted, so the roll needs a new canary."""

    revision: str


class RollHindered(RollStep, frozen=True, tag="roll_hindered"):
    """What the roll is waiting for changed. `by` is null once it waits for nothing."""

    by: RollBlocker | None


class RollCrowdedOut(RollStep, frozen=True, tag="roll_crowded_out"):
    """The roll's surge took the group to its maximum, and an old node's pods still had no room."""

    max_size: int = 0
    max_nodes_total: int = 0
    """The limits at that time. The roll tries again at once if either changes."""


class RollPaused(RollStep, frozen=True, tag="roll_paused"):
    """An operator paused the roll."""


class RollResumed(RollStep, frozen=True, tag="roll_resumed"):
    """An operator resumed a paused or halted roll."""


class RollHalted(RollStep, frozen=True, tag="roll_halted"):
    """The roll stopped because new nodes did not become ready."""

    cause: Failure


class RollEnded(RollStep, frozen=True, tag="roll_ended"):
    """The roll finished, or was aborted."""

    aborted: bool = False


RollEvent = (
    RollStarted
    | CanaryPassed
    | RollRetargeted
    | RollHindered
    | RollCrowdedOut
    | RollPaused
    | RollResumed
    | RollHalted
    | RollEnded
)


class Roll(Value, frozen=True):
    """A roll that has not ended, and where it stands."""

    start: RollStarted
    started_at: datetime
    revision: str
    trying_since: datetime
    """When the roll was last started, resumed or retargeted. Earlier failures do not halt it."""
    phase: RollPhase = RollPhase.RUNNING
    proven: bool = False
    hindrance: RollBlocker | None = None
    failure: Failure | None = None
    crowded_out_at: datetime | None = None
    paused_at: datetime | None = None
    lent: int = 0
    """Surge machines that joined the floor while the roll stood by, and that are still there."""
    hindered_at: datetime | None = None
    crowded_out_by: tuple[int, int] = (0, 0)
    """The group's maximum and the cluster's, at `crowded_out_at`."""


class AbortedRoll(Value, frozen=True):
    """A roll that an operator stopped, remembered so that it does not start again by itself."""

    revision: str
    at: datetime
    paused: RollStarted | None = None
    """The roll's start, if it was only paused when its intent was lost. It comes back paused."""


def fold_roll(roll: Roll | None, event: RollEvent, at: datetime) -> Roll | None:
    if isinstance(event, RollStarted):
        phase = RollPhase.PAUSED if event.paused_at else RollPhase.RUNNING
        return Roll(event, at, event.revision, at, phase, paused_at=event.paused_at)
    assert roll is not None
    match event:
        case CanaryPassed():
            return replace(roll, proven=True)
        case RollRetargeted(revision=revision):
            phase = RollPhase.RUNNING if roll.phase is RollPhase.HALTED else roll.phase
            return Roll(roll.start, roll.started_at, revision, at, phase, paused_at=roll.paused_at)
        case RollHindered(by=hindrance):
            return replace(roll, hindrance=hindrance, hindered_at=at)
        case RollCrowdedOut():
            limits = event.max_size, event.max_nodes_total
            return replace(roll, crowded_out_at=at, crowded_out_by=limits, lent=0)
        case RollPaused():
            return replace(roll, phase=RollPhase.PAUSED, paused_at=at)
        case RollResumed():
            return replace(
                roll, phase=RollPhase.RUNNING, trying_since=at, failure=None, crowded_out_at=None
            )
        case RollHalted(cause=cause):
            return replace(
                roll, phase=RollPhase.HALTED, proven=False, failure=cause, hindrance=None
            )
        case RollEnded():
            return None
        case _:
            assert_never(event)
