"""What a group's machine costs an hour, in any one currency."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from events.settings import Settings
from services.cluster.groups import GroupState
from services.cluster.limits import GIB
from services.policies.values import HIGHEST_PRICE, parse_price
from services.scheduling.node_info import GPUS

CHEAPEST = 1e-6


def price_of(group: GroupState) -> float:
    """Never zero, so that even of free machines, fewer are better."""
    stated = (price for price in _stated_prices(group) if 0 <= price <= HIGHEST_PRICE)
    return max(CHEAPEST, next(stated, worth_of(group.capacity, group.settings)))


def worth_of(resources: Mapping[str, int], settings: Settings) -> float:
    """The hourly price of some resources, at the configured rates per core, GiB and GPU."""
    return (
        resources.get("cpu", 0) / 1000 * settings.price_per_core
        + resources.get("memory", 0) / GIB * settings.price_per_gib
        + sum(resources.get(gpu, 0) for gpu in GPUS) * settings.price_per_gpu
    )


def _stated_prices(group: GroupState) -> Iterator[float]:
    with suppress(KeyError, ValueError):
        yield parse_price(group.spec.tags["price"])
    for text in group.settings.group_price:
        name, _, price = text.rpartition("=")
        if name == group.name or group.name.endswith(f"/{name}"):
            yield float(price)
    if group.spec.price is not None:
        yield group.spec.price


HOURS_A_MONTH = 730
ESTIMATED = "* Estimated from its size. Set --group-price, or the annotation tidemark.dev/price."


class Price(NamedTuple):
    """What one machine costs an hour, and whether that is only estimated from its size."""

    amount: float
    is_estimated: bool


def machine_price(group: GroupState) -> Price:
    amount = price_of(group)
    return Price(amount, amount == worth_of(group.capacity, group.settings))
