"""What a group's machine costs an hour, in any one currency."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from events.settings import Settings
from events.verdicts import GroupPriced
from services.cluster.groups import GroupState
from services.cluster.limits import GIB
from services.policies.values import DEAREST, parse_price
from services.scheduling.readiness import GPUS

CHEAPEST = 1e-6


def price_of(group: GroupState) -> float:
    """Never zero: even of free machines, fewer are better."""
    stated = (price for price in _stated_prices(group) if 0 <= price <= DEAREST)
    return max(CHEAPEST, next(stated, worth_of(group.capacity, group.settings)))


def price_changes(groups: Iterable[GroupState]) -> list[GroupPriced]:
    """Logged so that SQL can tell what each machine has cost."""
    prices = ((group, round(price_of(group), 6)) for group in groups)
    return [GroupPriced(group.name, new) for group, new in prices if new != group.record.price]


def worth_of(resources: Mapping[str, int], settings: Settings) -> float:
    return (
        resources.get("cpu", 0) / 1000 * settings.price_per_core
        + resources.get("memory", 0) / GIB * settings.price_per_gib
        + sum(resources.get(gpu, 0) for gpu in GPUS) * settings.price_per_gpu
    )


def _stated_prices(group_state: GroupState) -> Iterator[float]:
    with suppress(KeyError, ValueError):
        yield parse_price(group_state.spec.tags["price"])
    for text in group_state.settings.group_price:
        group, _, price = text.rpartition("=")
        if group == group_state.name or group_state.name.endswith(f"/{group}"):
            yield float(price)
    if group_state.spec.price is not None:
        yield group_state.spec.price


HOURS_A_MONTH = 730
ESTIMATED = "* Estimated from its size. Set --group-price, or the annotation tidemark.dev/price."


class Price(NamedTuple):
    amount: float
    """Of one machine for an hour."""
    is_estimated: bool


def machine_price(group: GroupState) -> Price:
    amount = price_of(group)
    return Price(amount, amount == worth_of(group.capacity, group.settings))
