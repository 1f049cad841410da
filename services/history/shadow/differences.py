"""Pairs what a shadow wished for one group, machine by machine, with what really happened."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

import msgspec

GRACE = timedelta(seconds=10)
"""A shadow drops its wishes whenever it follows a count. One that is back so soon never ended."""
FLICKER = timedelta(seconds=1)


class Outcome(StrEnum):
    TIDEMARK_FIRST = "tidemark_first"
    OTHER_FIRST = "other_first"
    """The other removed a machine while Tidemark too had one waiting to go."""
    ONLY_TIDEMARK = "only_tidemark"
    ONLY_OTHER = "only_other"
    OPEN = "open"
    """Tidemark still wished it when the record ended."""


class ShadowDifference(msgspec.Struct, frozen=True):
    group: str
    outcome: Outcome
    change: int
    """Machines bought or, below zero, removed."""
    at: datetime
    seconds: float
    """For how long Tidemark's wish stood unmet. Zero where it had none."""
    price: float
    """Of one machine for an hour."""
    cost: float
    """What Tidemark would have spent in that time beyond the other. Below zero, it saved."""


@dataclass
class _Wish:
    since: datetime
    dropped_at: datetime | None = None


class Pairing:
    """For one direction of one group."""

    def __init__(self, group: str, sign: int) -> None:
        self.price = 0.0
        self._group, self._sign = group, sign
        self._wishes: list[_Wish] = []
        self._ended = Counter[tuple[Outcome, datetime, datetime, float]]()

    def wished(self, machines: int, at: datetime) -> None:
        self._expire(at)
        self._wishes += [_Wish(at) for _ in range(machines - len(self._wishes))]
        for number, wish in enumerate(self._wishes):
            wish.dropped_at = None if number < machines else wish.dropped_at or at

    def happened(self, machines: int, at: datetime, foreseen: int = 0) -> None:
        self._expire(at)
        met, self._wishes = self._wishes[:machines], self._wishes[machines:]
        for wish in met:
            self._end(Outcome.TIDEMARK_FIRST, wish.since, at)
        for number in range(machines - len(met)):
            self._end(Outcome.OTHER_FIRST if number < foreseen else Outcome.ONLY_OTHER, at, at)

    def close(self, at: datetime) -> None:
        self._expire(at + GRACE)
        for wish in self._wishes:
            self._end(Outcome.OPEN, wish.since, at)
        self._wishes = []

    def differences(self) -> list[ShadowDifference]:
        found = []
        for (outcome, since, until, price), machines in self._ended.items():
            change, seconds = machines * self._sign, round((until - since).total_seconds(), 3)
            cost = round(change * price * seconds / 3600, 6) or 0.0
            found.append(
                ShadowDifference(self._group, outcome, change, since, seconds, price, cost)
            )
        return found

    def _expire(self, now: datetime) -> None:
        while self._wishes and (at := self._wishes[-1].dropped_at) and now - at >= GRACE:
            if at - (since := self._wishes.pop().since) >= FLICKER:
                self._end(Outcome.ONLY_TIDEMARK, since, at)

    def _end(self, outcome: Outcome, since: datetime, until: datetime) -> None:
        self._ended[outcome, since, until, self.price] += 1
