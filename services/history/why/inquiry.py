"""The moment that a question is about, and the form of its answer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from functools import cached_property
from itertools import islice
from typing import Any

import msgspec

from events.entries import Event
from events.groups import Machine
from events.state import State
from services.cluster.groups import GroupState
from services.cluster.ownership import node_of
from services.cluster.state import ClusterState, ClusterStateCache
from services.common.clock import Clock
from services.common.errors import SetupError
from services.common.times import moment
from services.decider import Decider
from services.explanations.advice import Advice, Diagnosis, Fix
from services.explanations.groups import ONE_AUTOSCALER, explain_other_autoscaler
from services.history.why.records import Records
from store import past
from store.log import Log

NAMES_TO_COMPARE = 2000
A_SHADOW = Diagnosis("Tidemark runs as a shadow", "To have it act, run it without --shadow.")
CHECK_THE_DECIDER = "If that lasts, see in `tidemark status` whether the decider is running."
EMPTY_LOG = "The log is empty. Start `tidemark run`, or name another --database."


class Answer(msgspec.Struct):
    """The result of `tidemark why`, and its JSON."""

    kind: str
    name: str
    at: datetime
    position: int | None
    """None if the moment is before the log begins."""
    status: str = ""
    sentences: list[str] = []
    next_step: str = ""
    """Empty if there is nothing to do."""
    facts: list[Any] = []
    """The reasons and events that the sentences were made from, as the log has them."""

    cause: str = ""
    """The one cause that matters first. Empty if nothing stands in the way."""
    advice: Advice | None = None
    """The next step as data, if it is a change that a program could make."""

    def say(self, sentence: str, *facts: object) -> None:
        self.sentences.append(sentence)
        self.facts += facts

    def advise(self, step: Fix) -> None:
        """Sets the next step, unless one is set already."""
        if not self.next_step:
            self.next_step, self.advice = str(step), step if isinstance(step, Advice) else None

    def blame(self, diagnosis: Diagnosis) -> None:
        """Sets the cause and the next step, unless they are set already."""
        self.cause = self.cause or diagnosis.cause
        self.advise(diagnosis.fix)


@dataclass(frozen=True)
class Inquiry:
    """What was known at the moment that a question is about."""

    state: State
    """Empty if the moment is before the log begins."""
    now: datetime
    records: Records
    known: past.Extent
    caveat: str = ""
    cache: ClusterStateCache | None = None

    @cached_property
    def cluster(self) -> ClusterState:
        return ClusterState(self.state, Clock(self.now), self.cache)

    @cached_property
    def due(self) -> Sequence[Event]:
        """What the decider would log next."""
        return Decider().decide(self.state, self.now).events

    @cached_property
    def machine_of(self) -> dict[str, Machine]:
        """By the name of its node."""
        machines = self.state.machines.values()
        return {node.name: each for each in machines if (node := node_of(self.state, each))}

    def group(self, name: str) -> GroupState | None:
        """None unless Tidemark sizes it."""
        return next((each for each in self.cluster.groups if each.name == name), None)

    def answer(self, kind: str, name: str) -> Answer:
        answer = Answer(kind, name, self.now, self.state.position or None)
        if self.caveat:
            answer.say(self.caveat)
        if self.state.settings.shadow:
            answer.say("Tidemark runs as a shadow, so it only records what it would add or remove.")
        for other in self.state.orders.other_autoscalers:
            if kind != "group" or other.sizes(name):
                answer.say(explain_other_autoscaler(other), other)
                if kind == "group" or other.groups is None:
                    answer.blame(Diagnosis(f"{other.name} is live", ONE_AUTOSCALER))
        return answer

    def unknown(self, kind: str, name: str, names: Iterable[str]) -> SetupError:
        close = get_close_matches(name, list(islice(names, NAMES_TO_COMPARE)), n=1, cutoff=0.8)
        fix = f"Did you mean {close[0]}?" if close else "Check the name, --cluster and --at."
        if self.known.first and self.known.first_at:
            fix = f"Observations before {moment(self.known.first_at)} are no longer kept. {fix}"
        return SetupError(f"The log knows of no {kind} {name!r} by {moment(self.now)}. {fix}")


async def inquire(log: Log, at: datetime | None = None, position: int | None = None) -> Inquiry:
    """Opens an inquiry into a time, a position or, with neither, the present."""
    known = await past.extent(log)
    if known.head_at is None:
        raise SetupError(EMPTY_LOG)
    if at:
        position = await past.position_at(log, at)
        if position is None:
            return _from_history(Records(log, known.first, at), at, known)
    if position is None:
        position, at = known.head, (await log.tail(known.head, most=0)).now
    return inquire_into(log, await past.state_at(log, position), known, at)


def inquire_into(
    log: Log,
    state: State,
    known: past.Extent,
    at: datetime | None,
    cache: ClusterStateCache | None = None,
) -> Inquiry:
    """For a caller that has the state already, and may ask again as that state changes."""
    assert known.head_at is not None
    last_at = state.at or known.first_at or known.head_at
    now, caveat = at or last_at, ""
    if not state.view.is_fresh(now):
        now, caveat = _when_last_known(state, last_at, now, is_head=state.position == known.head)
    return Inquiry(state, now, Records(log, state.position), known, caveat, cache)


def _from_history(records: Records, at: datetime, known: past.Extent) -> Inquiry:
    assert known.first_at is not None
    if not known.first:
        raise SetupError(
            f"{moment(at)} is before this log begins, at {moment(known.first_at)}. "
            "Ask for a later moment."
        )
    caveat = (
        f"Observations before {moment(known.first_at)} are no longer kept, "
        "so this comes from the scaling history alone."
    )
    return Inquiry(State(), at, records, known, caveat)


def _when_last_known(
    state: State, last_at: datetime, now: datetime, *, is_head: bool
) -> tuple[datetime, str]:
    if state.view.is_fresh(last_at):
        cause = "this is a copy, or Tidemark has stopped" if is_head else "Tidemark was not running"
        return (
            last_at,
            f"Nothing was logged after {moment(last_at)}: {cause}. This is how it stood.",
        )
    since = f"since {moment(state.view.whole_at)}" if state.view.whole_at else "yet"
    return now, (
        f"The watcher has not confirmed its view {since}, so this may be out of date "
        "and nothing is removed."
    )
