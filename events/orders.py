"""What operators have ordered, beside what the decider would do, and what an outage imposes."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from events.base import Fact, Value
from events.groups import Group
from events.intents import GroupAdopted, GroupReleased
from events.outcomes import DeletionSent, ForeignWriteSeen, ResizeSent

CLUSTER = ""
"""Stands for every group, those that appear later too."""
PAUSED = "paused"
"""After "tidemark.dev/", the annotation or tag that pauses a group, or on kube-system a cluster."""
HANDS_OFF = "hands-off"
GROW_ONLY = "grow-only"
ANNOTATION = f"the annotation tidemark.dev/{PAUSED}"
LONGEST_REASON = 253


class Pause(Value, frozen=True):
    """Nothing is removed, rolled or put to sleep."""

    who: str
    why: str = ""
    hands_off: bool = False
    """Nothing grows or wakes either."""
    since: datetime | None = None
    grow_only: bool = False
    """On kube-system, while SQL is down: pauses that were ordered by command stop no growth.

    The database may itself be waiting for a node, and `tidemark resume` needs the database.
    """


class PauseOrdered(Fact, frozen=True, tag="pause_ordered"):
    group: str
    pause: Pause


class PauseLifted(Fact, frozen=True, tag="pause_lifted"):
    group: str


class PauseAnnotated(Fact, frozen=True, tag="pause_annotated"):
    """What the annotation on the kube-system namespace now says."""

    pause: Pause | None


class MinimumOrdered(Fact, frozen=True, tag="minimum_ordered"):
    """Replaces the group's earlier order. An `at_least` of 0 ends that."""

    group: str
    at_least: int
    until: datetime
    who: str = ""
    why: str = ""
    since: datetime | None = None


class OutageBegan(Fact, frozen=True, tag="outage_began"):
    """Opens the throwaway log that stands in while SQL is down. It is never in the real one."""


class OutageEnded(Fact, frozen=True, tag="outage_ended"):
    since: datetime
    grown: dict[str, int] = {}
    """The highest count that Tidemark asked of each group meanwhile."""


Order = PauseOrdered | PauseLifted | PauseAnnotated | MinimumOrdered | OutageBegan | OutageEnded

_OUTAGE = Pause("Tidemark", "the database is down")


class Orders(msgspec.Struct):
    minimums: dict[str, MinimumOrdered] = {}
    """By group. The decider holds the floor to one until its time is up."""
    pauses: dict[str, Pause] = {}
    """Those that were ordered by command, by group or for the `CLUSTER`."""
    annotated: Pause | None = None
    grow_only: bool = False
    grown: dict[str, int] = {}
    """From the last outage, until each group's count is next accounted for."""

    def pause_on(self, group: Group | None = None) -> Pause | None:
        """The strongest that covers this group or, given none, the whole cluster."""
        return max(self.pauses_on(group), key=lambda pause: pause.hands_off, default=None)

    def pauses_on(self, group: Group | None = None) -> list[Pause]:
        pauses = [self._ordered(CLUSTER), self.annotated, _OUTAGE if self.grow_only else None]
        if group:
            pauses += [self._ordered(group.name), read_pause(group.tags.get(PAUSED))]
        return [pause for pause in pauses if pause]

    def _ordered(self, scope: str) -> Pause | None:
        pause = self.pauses.get(scope)
        if pause and self.grow_only and self.annotated and self.annotated.grow_only:
            return replace(pause, hands_off=False)
        return pause

    def is_hands_off(self, group: Group | None = None) -> bool:
        pause = self.pause_on(group)
        return pause is not None and pause.hands_off

    def apply(self, event: Fact, at: datetime) -> None:
        match event:
            case MinimumOrdered():
                self.minimums[event.group] = event
            case PauseOrdered():
                self.pauses[event.group] = event.pause
            case PauseLifted():
                self.pauses.pop(event.group, None)
            case PauseAnnotated():
                self.annotated = event.pause
            case OutageBegan():
                self.grow_only = True
            case OutageEnded():
                self.grown.update(event.grown)
            case (
                ResizeSent()
                | DeletionSent()
                | ForeignWriteSeen()
                | GroupAdopted()
                | GroupReleased()
            ):
                self.grown.pop(event.group, None)


def read_pause(annotation: str | None) -> Pause | None:
    """Reads `true`, `hands-off`, `grow-only` or `false`, each with an optional `: reason`.

    Any other text pauses too, and is its own reason: whoever wrote it did not mean "go on".
    """
    if annotation is None:
        return None
    word, _, why = annotation.partition(":")
    if (word := word.strip().lower()) == "false":
        return None
    why = why if word in ("true", HANDS_OFF, GROW_ONLY) else annotation
    return Pause(
        ANNOTATION,
        why.strip()[:LONGEST_REASON],
        hands_off=word == HANDS_OFF,
        grow_only=word == GROW_ONLY,
    )
