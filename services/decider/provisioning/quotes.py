"""What the same demand would buy, if some more groups existed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from events.intents import FloorRaised
from events.provisioning import ClearlyCheaper, NothingFits
from events.reasons import PodsPending
from services.cluster.groups import Fleet
from services.cluster.prices import price_of
from services.cluster.state import Census
from services.decider.demand import Demand
from services.decider.scale_up.options import OfferMaker
from services.decider.scale_up.plan import Growth


class Quote:
    def __init__(self, census: Census, demand: Demand, growth: Growth) -> None:
        self.census, self._demand, self.growth = census, demand, growth

    def census_with(self, fleets: Sequence[Fleet]) -> Census:
        return replace(self.census, fleets=[*self.census.fleets, *fleets])

    def with_also(self, fleets: Sequence[Fleet], offer_maker: OfferMaker) -> "Quote":
        census = self.census_with(fleets)
        return Quote(census, self._demand, Growth(census, self._demand, offer_maker))

    @cached_property
    def raises(self) -> dict[str, FloorRaised]:
        return {each.group: each for each in self.growth.raises()}

    @property
    def pods_left(self) -> int:
        return sum(self.growth.left.values())

    @property
    def cost(self) -> float:
        return sum(map(self.spent_on, self.census.fleets))

    def spent_on(self, fleet: Fleet) -> float:
        raised = self.raises.get(fleet.name)
        return (raised.after - raised.before) * price_of(fleet) if raised else 0

    def pods_for(self, group: str) -> Counter[str]:
        reasons = self.raises[group].reasons if group in self.raises else ()
        return Counter(next((each.pods for each in reasons if isinstance(each, PodsPending)), {}))

    def gain_over(
        self, other: "Quote", new: Fleet, min_saving: int
    ) -> NothingFits | ClearlyCheaper | None:
        """Why `new`, which only this quote has, is worth creating."""
        if not (spent := self.spent_on(new)) or self.pods_left > other.pods_left:
            return None
        if self.pods_left < other.pods_left:
            return NothingFits()
        # Measured against what it replaces, so that other pods' machines do not dilute it.
        saving = other.cost - self.cost
        is_clear = min_saving < 100 and round(saving * 100 - min_saving * (spent + saving), 9) >= 0
        return ClearlyCheaper(round(spent, 6), round(spent + saving, 6)) if is_clear else None
