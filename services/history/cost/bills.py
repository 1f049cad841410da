"""What each group cost in a period: its machines' lives, cut to it, at the prices of the time."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import pairwise
from math import isclose

from store.history.costs.amounts import HOUR, Amount, Period, Price, PriceChange
from store.history.costs.queries import BilledMachine


class PriceHistory:
    """Each group's prices, up to `end`. Nothing is known of them during a gap."""

    def __init__(
        self, changes: Iterable[PriceChange], gaps: Sequence[Period], end: datetime
    ) -> None:
        self._gaps, self._end = sorted(gaps), end
        self._times = defaultdict[str, list[datetime]](list)
        self._prices = defaultdict[str, list[Price]](list)
        for group, at, price in sorted(changes, key=lambda change: change.at):
            self._times[group].append(at)
            self._prices[group].append(price)

    def bills(
        self, lives: Iterable[BilledMachine], times: Sequence[datetime]
    ) -> dict[str, list[Amount]]:
        """By group, the amount between each two neighbouring times."""
        by_group = defaultdict[str, list[BilledMachine]](list)
        for life in lives:
            by_group[life.group].append(life)
        return {group: self._bill(group, own, times) for group, own in by_group.items()}

    def _bill(
        self, group: str, lives: list[BilledMachine], times: Sequence[datetime]
    ) -> list[Amount]:
        """One sweep, over the moments at which a machine comes or goes, or a price changes."""
        at_group_price = defaultdict[datetime, int](int)
        at_own_price = defaultdict[datetime, Amount](Amount)
        last_gap_end = max((gap.end for gap in self._gaps), default=None)
        for life in lives:
            if life.price is not None and not (last_gap_end and life.seen_at < last_gap_end):
                at_group_price[life.seen_at] += 1
                at_group_price[life.gone_at or self._end] -= 1
                continue
            whole = Period(life.seen_at, life.gone_at or self._end)
            missed = [whole] if life.price is None else whole.within(self._gaps)
            for start, end in whole.without(missed):
                at_group_price[start] += 1
                at_group_price[end] -= 1
            for start, end in missed:
                hourly = Amount.hourly(self._mean_price(life, whole, missed))
                at_own_price[start].add(hourly)
                at_own_price[end].add(hourly, -1)
        amounts, machines, others = [Amount() for _ in times[1:]], 0, Amount()
        moments = sorted({*times, *at_group_price, *at_own_price, *self._times[group]})
        for start, end in pairwise(moments):
            machines += at_group_price.get(start, 0)
            if start in at_own_price:
                others.add(at_own_price[start])
            if times[0] <= start < times[-1]:
                amount, hours = amounts[bisect_right(times, start) - 1], (end - start) / HOUR
                amount.add(Amount.hourly(self._price_at(group, start)), machines * hours)
                amount.add(others, hours)
        return amounts

    def _mean_price(self, life: BilledMachine, whole: Period, missed: list[Period]) -> Price | None:
        """The machine's own row still has its total, though not when its price changed."""
        if life.price is None:
            return None
        known = whole.without(missed)
        total = life.accrued + life.price * ((whole.end - life.priced_at) / HOUR)
        total -= sum(self._cost_of_one(life.group, part) for part in known)
        mean = max(0.0, total / sum(part.hours for part in missed))
        later = self._price_at(life.group, missed[-1].end) if known else None
        is_steady = isclose(mean, later.amount if later else life.price, rel_tol=1e-6)
        return Price(mean, life.estimated != 0 or not is_steady)

    def _cost_of_one(self, group: str, period: Period) -> float:
        times = self._times[group]
        inside = times[bisect_right(times, period.start) : bisect_left(times, period.end)]
        return sum(
            price.amount * ((end - start) / HOUR)
            for start, end in pairwise((period.start, *inside, period.end))
            if (price := self._price_at(group, start))
        )

    def _price_at(self, group: str, at: datetime) -> Price | None:
        index = bisect_right(self._times[group], at)
        return self._prices[group][index - 1] if index else None
