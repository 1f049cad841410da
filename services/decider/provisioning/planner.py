"""Decides whether pending pods should get a group that does not exist yet.

A decision creates at most one, which has to be worth it beside all that exist or are coming.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from events.entries import Event
from events.provisioning import UNDER_WAY, GroupCreationRequested, NothingFits
from services.cluster.closures import is_running
from services.cluster.groups import Fleet
from services.cluster.state import Census
from services.decider.demand import Demand
from services.decider.provisioning.catalogue import bases, obstacle, places_left, policy_of, unborn
from services.decider.provisioning.quotes import Quote
from services.decider.provisioning.upkeep import is_recent, make_way, recollections
from services.decider.scale_up.options import OfferMaker
from services.decider.scale_up.plan import Growth

PATIENCE = timedelta(seconds=10)
"""How long pods wait for a group to be created before those that exist are asked instead."""
MOST_TRIALS = 3


class Plan(NamedTuple):
    events: Sequence[Event]
    """Raises of floors or, in their place, a step in some created group's life."""
    growth: Growth


class Provisioner:
    """Holds only a cache."""

    def __init__(self) -> None:
        self._offer_maker = OfferMaker()

    def plan(self, census: Census, demand: Demand, growth: Growth) -> Plan | None:
        """`growth` is what the groups that exist would do. None if no other can be made."""
        if recalled := recollections(census):
            return Plan(recalled, growth)
        if not bases(census.state):
            return None
        state, quote = census.state, Quote(census, demand, growth)
        if not (quote.raises or growth.left):
            return Plan((), growth)
        open_bases = (base for base in bases(state) if not obstacle(state, base))
        fleets = [fleet for base in open_bases for fleet in unborn(state, base)]
        under_way = state.provisioning.at(*UNDER_WAY)
        awaited = {
            name for name, each in under_way.items() if _is_awaited(census, each.requested_at)
        }
        if coming := [fleet for fleet in fleets if fleet.name in awaited]:
            quote = quote.with_also(coming, OfferMaker())
        # While one creation hangs, another would most likely hang too.
        others = [fleet for fleet in fleets if fleet.name not in under_way]
        if len(awaited) == len(under_way) and (plan := self._improve(quote, others)):
            return plan
        raises = [each for name, each in quote.raises.items() if name in state.intents]
        return Plan(raises, quote.growth)

    def _improve(self, quote: Quote, fleets: list[Fleet]) -> Plan | None:
        census = quote.census
        is_full = places_left(census.state) <= 0
        if is_full and not (way := make_way(census, sparing=quote.raises)):
            return None
        # At the cap, or after a failure, no pod that an existing group would take is kept waiting.
        only_for_need = is_full or _has_failed_lately(census)
        if not fleets or not self._may_help(quote, fleets, only_for_need):
            return None
        widest = quote.with_also(fleets, self._offer_maker)
        if widest.growth.is_gathering:
            return Plan((), widest.growth)
        if (request := _best(quote, widest, fleets, only_for_need)) is None:
            return None
        return Plan(way if is_full else [request], quote.growth)

    def _may_help(self, quote: Quote, fleets: list[Fleet], only_for_need: bool) -> bool:
        """Pods that nothing suits can pend for days, and must not cost a search each time."""
        if quote.raises and not only_for_need:
            return True
        offers = self._offer_maker.offers(quote.census_with(fleets))[-len(fleets) :]
        return any(not offer.objection(kind) for kind in quote.growth.left for offer in offers)


def _best(
    quote: Quote, widest: Quote, fleets: list[Fleet], only_for_need: bool
) -> GroupCreationRequested | None:
    """The groups that the widest choice would use are each tried alone."""
    left = {kind.name for kind in quote.growth.left}
    used = [fleet for fleet in fleets if fleet.name in widest.raises]
    used.sort(
        key=lambda each: (left.isdisjoint(widest.pods_for(each.name)), -widest.spent_on(each))
    )
    for fleet in used[:MOST_TRIALS]:
        trial, group = quote.with_also([fleet], OfferMaker()), fleet.group
        policy = policy_of(quote.census.state, group)
        gain = trial.gain_over(quote, fleet, policy.autoprovision_min_saving)
        if gain and group.origin and (isinstance(gain, NothingFits) or not only_for_need):
            pods = dict(trial.pods_for(group.name))
            return GroupCreationRequested(group.name, group.origin, group.max_size, pods, gain)
    return None


def _is_awaited(census: Census, requested_at: datetime | None) -> bool:
    return is_recent(census.clock, PATIENCE, requested_at)


def _has_failed_lately(census: Census) -> bool:
    """Whether a creation failed, or a created group could get no machines."""
    back_offs = (
        *(lifecycle.back_off for lifecycle in census.state.provisioning.lifecycles.values()),
        *(fleet.record.back_off for fleet in census.fleets if fleet.group.origin),
    )
    return any(is_running(each, census.clock) for each in back_offs)
