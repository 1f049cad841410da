"""Reads a stretch of a shadow's log, and sums up the differences."""

from collections.abc import Iterable
from datetime import datetime
from statistics import median

import msgspec

from events.base import GroupFact
from events.entries import Entry
from events.intents import NOBODY, LogRewound
from events.observations import GroupsChanged, WatcherStarted
from events.state import State
from events.verdicts import GroupPriced
from services.cluster.ownership import nodes_of
from services.history.shadow.differences import Outcome, Pairing, ShadowDifference
from store import past
from store.log import Log


class Totals(msgspec.Struct, frozen=True):
    """The sums of either the purchases or the removals. Counts are of machines."""

    machines: dict[Outcome, int]
    median_lead_seconds: float | None
    """By how much Tidemark was first, where both did the same."""
    only_tidemark_hourly_cost: float
    only_other_hourly_cost: float
    """The price of the machines on which the two disagreed."""
    cost: float
    price_is_estimated: bool


class ShadowReport(msgspec.Struct, frozen=True):
    """The result of `tidemark shadow report`, and its JSON."""

    cluster: str
    start: datetime | None
    end: datetime | None
    purchases: Totals
    removals: Totals
    differences: list[ShadowDifference]


async def compare(log: Log, first: int, last: int) -> ShadowReport:
    tracker = ShadowTracker(await past.state_at(log, first))
    async for entry in past.entries(log, first, last, tracker.state.token):
        tracker.see(entry)
    return tracker.report(log.cluster)


class ShadowTracker:
    """Folds a shadow's log, and notes each proposal and each real change of a count."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._start = state.at
        self._pairings: dict[tuple[str, int], Pairing] = {}
        self._note_proposals(state.intents)

    def see(self, entry: Entry) -> None:
        event, self._start = entry.event, self._start or entry.at
        if isinstance(event, WatcherStarted | LogRewound):
            self._close()
        # What changed while the shadow was not watching is no disagreement.
        was_watching = self.state.view.has("groups")
        if was_watching and isinstance(event, GroupsChanged):
            for group in event.seen:
                self._note_count(group.name, group.count, entry.at)
        past.fold(self.state, entry)
        if isinstance(event, GroupFact | GroupPriced):
            self._note_proposals([event.group])
        elif not was_watching:
            self._note_proposals(self.state.intents)

    def report(self, cluster: str) -> ShadowReport:
        self._close()
        found = [each for pairing in self._pairings.values() for each in pairing.differences()]
        found.sort(key=lambda each: each.at)
        purchases = _totals([each for each in found if each.change > 0])
        removals = _totals([each for each in found if each.change < 0])
        return ShadowReport(cluster, self._start, self.state.at, purchases, removals, found)

    def _note_count(self, group: str, count: int, at: datetime) -> None:
        before = self.state.groups[group].count if group in self.state.groups else count
        if count > before:
            self._pairing(group, 1).happened(count - before, at)
        elif count < before:
            self._pairing(group, -1).happened(before - count, at, self._waiting_to_go(group))

    def _waiting_to_go(self, group: str) -> int:
        state, intent = self.state, self.state.intents.get(group)
        proposed = {each.request.node for each in intent.removals.values()} if intent else set()
        nodes = {node.name for node in nodes_of(state, state.machines_in[group].values())}
        return len(nodes.intersection(state.verdicts.unneeded_since) - proposed)

    def _note_proposals(self, groups: Iterable[str]) -> None:
        state = self.state
        for name in groups if state.view.has("groups") else ():
            intent, group, more, fewer = state.intents.get(name), state.groups.get(name), 0, 0
            if intent and group and intent.count == group.count:
                more = max(0, intent.desired - intent.count)
                fewer = sum(each.request.payer != NOBODY for each in intent.removals.values())
            assert state.at is not None
            self._pairing(name, 1).proposed(more, state.at)
            self._pairing(name, -1).proposed(fewer, state.at)

    def _pairing(self, group: str, sign: int) -> Pairing:
        pairing = self._pairings.setdefault((group, sign), Pairing(group, sign))
        if (record := self.state.verdicts.of(group)).price is not None:
            pairing.price, pairing.is_estimated = record.price, record.price_is_estimated
        return pairing

    def _close(self) -> None:
        for pairing in self._pairings.values():
            assert self.state.at is not None
            pairing.close(self.state.at)


def _totals(differences: list[ShadowDifference]) -> Totals:
    by_outcome = {
        outcome: [each for each in differences if each.outcome is outcome] for outcome in Outcome
    }
    leads = [
        each.seconds for each in by_outcome[Outcome.TIDEMARK_FIRST] for _ in range(abs(each.change))
    ]

    def hourly_cost(outcome: Outcome) -> float:
        return round(sum(abs(each.change) * each.price for each in by_outcome[outcome]), 6)

    return Totals(
        {outcome: sum(abs(each.change) for each in found) for outcome, found in by_outcome.items()},
        median(leads) if leads else None,
        hourly_cost(Outcome.ONLY_TIDEMARK),
        hourly_cost(Outcome.ONLY_OTHER),
        round(sum(each.cost for each in differences), 6),
        any(each.price_is_estimated for each in differences),
    )
