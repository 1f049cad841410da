"""What a group's machine costs an hour, in any one currency."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from events.settings import Settings
from events.verdicts import GroupPriced
from services.cluster.groups import Fleet
from services.cluster.limits import GIB
from services.policies.values import DEAREST, parse_price
from services.scheduling.readiness import GPUS

CHEAPEST = 1e-6


def price_of(fleet: Fleet) -> float:
    """Never zero: even of free machines, fewer are better."""
    stated = (price for price in _stated_prices(fleet) if 0 <= price <= DEAREST)
    return max(CHEAPEST, next(stated, worth_of(fleet.capacity, fleet.settings)))


def price_changes(fleets: Iterable[Fleet]) -> list[GroupPriced]:
    """Logged so that SQL can tell what each machine has cost."""
    prices = ((fleet, round(price_of(fleet), 6)) for fleet in fleets)
    return [GroupPriced(fleet.name, new) for fleet, new in prices if new != fleet.record.price]


def worth_of(resources: Mapping[str, int], settings: Settings) -> float:
    return (
        resources.get("cpu", 0) / 1000 * settings.price_per_core
        + resources.get("memory", 0) / GIB * settings.price_per_gib
        + sum(resources.get(gpu, 0) for gpu in GPUS) * settings.price_per_gpu
    )


def _stated_prices(fleet: Fleet) -> Iterator[float]:
    with suppress(KeyError, ValueError):
        yield parse_price(fleet.group.tags["price"])
    for text in fleet.settings.group_price:
        group, _, price = text.rpartition("=")
        if group == fleet.name or fleet.name.endswith(f"/{group}"):
            yield float(price)
    if fleet.group.price is not None:
        yield fleet.group.price


HOURS_A_MONTH = 730
ESTIMATED = "* Estimated from its size. Set --group-price, or the annotation tidemark.dev/price."


class Price(NamedTuple):
    amount: float
    """Of one machine for an hour."""
    is_estimated: bool


def machine_price(fleet: Fleet) -> Price:
    amount = price_of(fleet)
    return Price(amount, amount == worth_of(fleet.capacity, fleet.settings))
