"""Adds prices to the groups that the poller reports. No poll ever waits for a price."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NoReturn

from msgspec.structs import replace

from events.groups import Group, Machine
from services.common.errors import Unavailable
from services.common.retries import WarnOnce
from services.common.tasks import Alarm, race
from services.providers.aws.api import EC2, PRICING, Aws, AwsError, NotOffered, clock
from services.providers.aws.price_lists import on_demand_prices, spot_prices
from services.providers.aws.purchasing import PriceKey, Purchasing, Quote
from services.providers.protocol import Inventory

ON_DEMAND_EVERY_S = 12 * 3600
SPOT_EVERY_S = 600
FIRST_RETRY_S, LONGEST_RETRY_S = 5, 600
ATTEMPTS = 4
"""After this many failures in a row, a price that was never read stops being pending."""
STALE_AFTER_S = 24 * 3600
NOTABLE_CHANGE = 0.02
SMALL_CHANGES_EVERY_S = 6 * 3600
"""Spot prices drift all day, and each change that is reported is logged."""


@dataclass
class _Market:
    """The reads of either on-demand or Spot prices."""

    is_spot: bool
    action: str
    every_s: float
    asked: set[PriceKey] = field(default_factory=set)
    """The keys that AWS has answered for, with a price or without."""
    read_at: float = -math.inf
    retry_at: float = -math.inf
    failures: int = 0
    trouble: str = ""
    """Why the reads fail, once that no longer seems to be passing."""
    alarm: Alarm = field(default_factory=Alarm)


@dataclass
class _Reported:
    """A group as the poller last saw it, and the price that it was last given."""

    group: Group
    machines: Sequence[Machine]
    purchasing: Purchasing
    quote: Quote = field(default_factory=Quote)
    quoted_at: float = -math.inf


class Pricer:
    """Stands between the poller and an `Inventory`, and reports a group again when repriced."""

    def __init__(self, aws: Aws, inventory: Inventory, now: Callable[[], datetime]) -> None:
        self._aws, self._inventory, self._now = aws, inventory, now
        self._groups: dict[str, _Reported] = {}
        self._prices: dict[PriceKey, float] = {}
        self._markets = {
            False: _Market(False, f"{PRICING}:GetProducts", ON_DEMAND_EVERY_S),
            True: _Market(True, f"{EC2}:DescribeSpotPriceHistory", SPOT_EVERY_S),
        }
        self._has_news = False

    def put(self, group: Group, machines: Sequence[Machine], purchasing: Purchasing) -> None:
        reported = self._groups.setdefault(group.name, _Reported(group, machines, purchasing))
        reported.group, reported.machines, reported.purchasing = group, machines, purchasing
        self._requote(reported)
        self._report(reported)
        self._has_news = True

    def reject(self, group: str, why: str) -> None:
        self._groups.pop(group, None)
        self._inventory.reject(group, why)

    def keep_only(self, groups: Collection[str]) -> None:
        """New prices are asked for only now, at the end of a poll, so that they share calls."""
        self._groups = {name: self._groups[name] for name in groups if name in self._groups}
        self._inventory.keep_only(groups)
        for market in self._markets.values() if self._has_news else ():
            market.alarm.ring()
        self._has_news = False

    async def run(self) -> None:
        await race(*map(self._follow, self._markets.values()))

    async def _follow(self, market: _Market) -> NoReturn:
        warning, wait_s = WarnOnce("prices cannot be read", action=market.action), None
        while True:
            await market.alarm.wait(wait_s)
            wanted = self._wanted(market)
            is_due = clock() >= market.read_at + market.every_s
            if clock() >= market.retry_at and (keys := wanted if is_due else wanted - market.asked):
                try:
                    await self._read(market, keys)
                except Unavailable as error:
                    warning.warn(error)
                    _note_failure(market, error)
                else:
                    warning.forget()
                    market.failures, market.trouble = 0, ""
                    if is_due:
                        market.read_at, market.asked = clock(), keys
                for reported in self._groups.values():
                    if self._requote(reported):
                        self._report(reported)
            is_retrying = clock() < market.retry_at
            next_at = market.retry_at if is_retrying else market.read_at + market.every_s
            wait_s = max(1, next_at - clock()) if wanted else None

    def _wanted(self, market: _Market) -> set[PriceKey]:
        buying = (each.purchasing for each in self._groups.values())
        in_market = (each for each in buying if market.is_spot in each.markets)
        return {key for each in in_market for key in each.keys(market.is_spot)}

    async def _read(self, market: _Market, keys: set[PriceKey]) -> None:
        for region, system in sorted({(key.region, key.system) for key in keys}):
            batch = [key for key in keys if (key.region, key.system) == (region, system)]
            types = sorted({key.instance_type for key in batch})
            found = await (
                spot_prices(self._aws, system, types, self._now())
                if market.is_spot
                else on_demand_prices(self._aws, region, system, types)
            )
            for key in batch:
                self._prices.pop(key, None)
            read = {PriceKey(market.is_spot, region, system, *at): found[at] for at in found}
            self._prices |= read
            market.asked.update(batch, read)

    def _requote(self, reported: _Reported) -> bool:
        """Whether the group's price has changed by enough to be reported."""
        old, new = reported.quote, self._quote(reported.purchasing)
        is_recent = clock() < reported.quoted_at + SMALL_CHANGES_EVERY_S
        if new == old or (is_recent and _is_close(old, new)):
            return False
        reported.quote, reported.quoted_at = new, clock()
        return True

    def _quote(self, purchasing: Purchasing) -> Quote:
        markets = [self._markets[is_spot] for is_spot in purchasing.markets]
        unread = [
            each for each in markets if not each.asked.issuperset(purchasing.keys(each.is_spot))
        ]
        if unread:
            trouble = next((each.trouble for each in unread if each.trouble), "")
            return Quote(price_doubt=trouble, price_is_pending=not trouble)
        quote = purchasing.quote(self._prices)
        for market in markets:
            if market.trouble and clock() > market.read_at + STALE_AFTER_S:
                return quote._replace(price_doubt=f"it is over a day old: {market.trouble}")
        return quote

    def _report(self, reported: _Reported) -> None:
        group = replace(reported.group, spot=reported.purchasing.spot, **reported.quote._asdict())
        self._inventory.put(group, reported.machines)


def _note_failure(market: _Market, error: Unavailable) -> None:
    """The words are the same at each failure, since they are logged with every group."""
    market.failures += 1
    wait_s = FIRST_RETRY_S * 2 ** min(market.failures - 1, 10)
    if isinstance(error, NotOffered):
        market.trouble, wait_s = str(error), LONGEST_RETRY_S
    elif isinstance(error, AwsError) and error.denied:
        market.trouble, wait_s = f"the IAM policy does not allow {market.action}", LONGEST_RETRY_S
    elif market.failures >= ATTEMPTS:
        market.trouble = f"calls of {market.action} keep failing"
    market.retry_at = clock() + min(wait_s, LONGEST_RETRY_S)


def _is_close(old: Quote, new: Quote) -> bool:
    pairs = (old.price, new.price), (old.next_price, new.next_price)
    return (
        old.price_doubt == new.price_doubt
        and old.price_is_pending == new.price_is_pending
        and all(math.isclose(one or 0, other or 0, rel_tol=NOTABLE_CHANGE) for one, other in pairs)
    )
