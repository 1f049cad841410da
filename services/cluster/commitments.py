"""Capacity that is already paid for, and how much of it the groups use."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from events.settings import Policies
from services.cluster.groups import GroupState
from services.cluster.prices import CHEAPEST, price_of
from services.policies.purchasing import COMMITMENTS, Commitment, Unit


@dataclass
class SharedCommitment:
    """One commitment, with the groups that draw on it."""

    terms: Commitment
    """If the groups state different amounts, the least."""
    groups: list[str] = field(default_factory=list)
    used: float = 0

    @property
    def left(self) -> float:
        """Below zero, that much is paid for on top."""
        return round(self.terms.amount - self.used, 9)


class Commitments:
    """Counts machines against commitments. `size_of` says how many each group starts with."""

    def __init__(
        self, groups: Iterable[GroupState], policies: Policies, size_of: Callable[[GroupState], int]
    ) -> None:
        self._draws: dict[str, tuple[SharedCommitment, float]] = {}
        """By group: its commitment, and how much of that one machine uses."""
        by_name: dict[object, SharedCommitment] = {}
        for group in groups:
            if terms := COMMITMENTS.or_default(group.spec, policies).committed:
                key = (terms.name, terms.unit) if terms.name else group.name
                shared = by_name.setdefault(key, SharedCommitment(terms))
                shared.terms = min(shared.terms, terms)
                shared.groups.append(group.name)
                self._draws[group.name] = shared, max(CHEAPEST, _draw(group, terms.unit))
                self.add(group.name, size_of(group))

    def __bool__(self) -> bool:
        return bool(self._draws)

    def of(self, group: str) -> SharedCommitment | None:
        return self._draws[group][0] if group in self._draws else None

    def add(self, group: str, machines: int) -> None:
        if group in self._draws:
            shared, draw = self._draws[group]
            shared.used += machines * draw

    def has_room(self, group: str) -> bool:
        """Whether one more machine would be paid for, wholly or for the greater part."""
        return self.unpaid_machines(group, 1) < 0.5

    def is_paid_for(self, group: str) -> bool:
        """Whether removing one of the group's machines would save nothing."""
        return group in self._draws and self._draws[group][0].left >= 0

    def unpaid_machines(self, group: str, change: int) -> float:
        """By how many machines' prices the bill would change, if the group's size did by this."""
        if group not in self._draws:
            return change
        shared, draw = self._draws[group]
        return (max(0, change * draw - shared.left) - max(0, -shared.left)) / draw

    def unpaid_share(self, group: str) -> float:
        """How much of the group's cost comes on top. Groups that share split that evenly."""
        if (shared := self.of(group)) is None:
            return 1
        return -shared.left / shared.used if shared.left < 0 else 0


def _draw(group: GroupState, unit: Unit) -> float:
    match unit:
        case Unit.MACHINES:
            return 1
        case Unit.CORES:
            return group.footprint["cores"]
        case Unit.MONEY:
            return price_of(group)
