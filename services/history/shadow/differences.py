"""Pairs what a shadow proposed for one group, machine by machine, with what really happened."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

import msgspec

GRACE = timedelta(seconds=10)
"""A shadow drops its proposals whenever a count changes. One that is back so soon never ended."""
SHORTEST_PROPOSAL = timedelta(seconds=1)


class Outcome(StrEnum):
    """Which of the two autoscalers bought or removed a machine, and which was first."""

    TIDEMARK_FIRST = "tidemark_first"
    OTHER_FIRST = "other_first"
    """The other autoscaler removed a machine while Tidemark too had one waiting to go."""
    ONLY_TIDEMARK = "only_tidemark"
    ONLY_OTHER = "only_other"
    OPEN = "open"
    """Tidemark still proposed the change when the record ended."""


class ShadowDifference(msgspec.Struct, frozen=True):
    """Machines of one group on which the shadow and the other autoscaler differed."""

    group: str
    outcome: Outcome
    change: int
    """Machines bought or, below zero, removed."""
    at: datetime
    seconds: float
    """For how long Tidemark's proposal stood unmet. Zero where it had none."""
    price: float
    """The price of one machine for an hour."""
    cost: float
    """What Tidemark would have spent in that time beyond the other. Below zero, it saved."""
    price_is_estimated: bool


@dataclass
class _Proposal:
    """One machine that the shadow would buy or remove."""

    since: datetime
    dropped_at: datetime | None = None


class Pairing:
    """Matches proposals with real changes, for either the purchases or the removals of a group."""

    def __init__(self, group: str, sign: int) -> None:
        self.price, self.is_estimated = 0.0, True
        self._group, self._sign = group, sign
        self._proposals: list[_Proposal] = []
        self._ended = Counter[tuple[Outcome, datetime, datetime, float, bool]]()

    def proposed(self, machines: int, at: datetime) -> None:
        self._expire(at)
        self._proposals += [_Proposal(at) for _ in range(machines - len(self._proposals))]
        for number, proposal in enumerate(self._proposals):
            proposal.dropped_at = None if number < machines else proposal.dropped_at or at

    def happened(self, machines: int, at: datetime, foreseen: int = 0) -> None:
        self._expire(at)
        met, self._proposals = self._proposals[:machines], self._proposals[machines:]
        for proposal in met:
            self._end(Outcome.TIDEMARK_FIRST, proposal.since, at)
        for number in range(machines - len(met)):
            self._end(Outcome.OTHER_FIRST if number < foreseen else Outcome.ONLY_OTHER, at, at)

    def close(self, at: datetime) -> None:
        self._expire(at + GRACE)
        for proposal in self._proposals:
            self._end(Outcome.OPEN, proposal.since, at)
        self._proposals = []

    def differences(self) -> list[ShadowDifference]:
        found = []
        for (outcome, since, until, price, is_estimated), machines in self._ended.items():
            change, seconds = machines * self._sign, round((until - since).total_seconds(), 3)
            cost = round(change * price * seconds / 3600, 6) or 0.0
            found.append(
                ShadowDifference(
                    self._group, outcome, change, since, seconds, price, cost, is_estimated
                )
            )
        return found

    def _expire(self, now: datetime) -> None:
        while self._proposals and (at := self._proposals[-1].dropped_at) and now - at >= GRACE:
            if at - (since := self._proposals.pop().since) >= SHORTEST_PROPOSAL:
                self._end(Outcome.ONLY_TIDEMARK, since, at)

    def _end(self, outcome: Outcome, since: datetime, until: datetime) -> None:
        self._ended[outcome, since, until, self.price, self.is_estimated] += 1
