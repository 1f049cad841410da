"""Prices as `plan` and `savings` show them."""

from typing import NamedTuple

from services.decider.fleets.fleet import Fleet
from services.decider.fleets.prices import price_of, worth_of

HOURS_A_MONTH = 730
ESTIMATED = "* Estimated from its size. Set --group-price, or the annotation tidemark.dev/price."


class Price(NamedTuple):
    amount: float
    """Of one machine for an hour."""
    is_estimated: bool


def machine_price(fleet: Fleet) -> Price:
    amount = price_of(fleet)
    return Price(amount, amount == worth_of(fleet.capacity, fleet.settings))
