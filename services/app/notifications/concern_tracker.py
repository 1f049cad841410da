"""Chooses when to raise and clear concerns, so that neither many nor a flapping one flood."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta

from events.concerns import Concern
from events.concerns import ConcernKind as Kind
from events.notifications import ConcernCleared, ConcernRaised, Notifications
from events.wording import listed

MOST_OF_A_KIND = 5
"""Any more of one kind are raised together, with the subject `OTHERS`."""
OTHERS = "*"
CALM = timedelta(minutes=5)
"""A concern is over once it has been gone this long. Each relapse multiplies that by four."""
MOST_RELAPSES = 3

USUAL_PATIENCE = timedelta(minutes=1)
PATIENCE = {
    Kind.VIEW_STALE: timedelta(minutes=5),
    Kind.CLUSTER_UNHEALTHY: timedelta(minutes=5),
    Kind.PODS_UNPLACEABLE: timedelta(minutes=10),
    Kind.ROLL_BLOCKED: timedelta(minutes=30),
    Kind.ORDER_BLOCKED: timedelta(minutes=5),
    Kind.REPAIR_HALTED: timedelta(minutes=5),
    Kind.EVICTION_REFUSED: timedelta(minutes=15),
    Kind.WORKLOAD_TROUBLE: timedelta(minutes=5),
    Kind.SET_ASIDE: timedelta(minutes=10),
    # These never pass by themselves, or have waited already.
    **dict.fromkeys(
        (
            Kind.WORKLOAD_CANNOT_WAKE,
            Kind.GROUP_FAILS_TO_GROW,
            Kind.REMOVAL_STUCK,
            Kind.HOLD_TOO_LONG,
            Kind.LOG_REWOUND,
            Kind.SETTINGS_REFUSED,
            Kind.SETTING_MALFORMED,
        ),
        timedelta(0),
    ),
}


class ConcernTracker:
    """Times concerns in memory, so a new leader only waits longer. What was raised is logged."""

    def __init__(self, now: datetime) -> None:
        self._started_at = now
        self._first_seen: dict[str, datetime] = {}
        self._last_seen: dict[str, datetime] = {}

    def review(
        self, present: list[Concern], told: Notifications, now: datetime
    ) -> list[ConcernRaised | ConcernCleared]:
        raised = {concern.key: concern for concern in told.raised}
        self._forget(raised, now)
        self._last_seen.update((concern.key, now) for concern in present)
        due = [each for each in present if self._has_lasted(each, now) and each.key not in raised]
        # `RollHalted` is a notification itself. `notify` raises the halts from before it began.
        due = [each for each in due if each.kind is not Kind.ROLL_HALTED]
        chosen = list(_within_limits(due, told.raised))
        self._last_seen.update((concern.key, now) for concern in chosen)
        return [
            *(ConcernCleared(each) for each in told.raised if self._is_over(each, told, now)),
            *(ConcernRaised(each) for each in chosen if each.key not in raised),
        ]

    def _has_lasted(self, concern: Concern, now: datetime) -> bool:
        since = self._first_seen.setdefault(concern.key, now)
        return now - since >= PATIENCE.get(concern.kind, USUAL_PATIENCE)

    def _is_over(self, concern: Concern, told: Notifications, now: datetime) -> bool:
        calm: timedelta = CALM * 4 ** min(told.times_cleared(concern), MOST_RELAPSES)
        return now - self._last_seen.get(concern.key, self._started_at) >= calm

    def _forget(self, raised: dict[str, Concern], now: datetime) -> None:
        """A short gap does not restart the wait, or a flapping cause would never be told."""
        for key, at in list(self._last_seen.items()):
            if now - at >= CALM and key not in raised:
                del self._last_seen[key]
                self._first_seen.pop(key, None)


def _within_limits(due: list[Concern], raised: list[Concern]) -> Iterator[Concern]:
    taken = Counter(each.kind for each in raised if each.subject != OTHERS)
    overflowed = {each.kind for each in raised if each.subject == OTHERS}
    others: dict[Kind, list[str]] = {}
    for concern in due:
        # Once a kind has overflowed, its new concerns join `OTHERS` too. Otherwise each concern
        # that ends would have the next one raised, one by one.
        if taken[concern.kind] < MOST_OF_A_KIND and concern.kind not in overflowed:
            taken[concern.kind] += 1
            yield concern
        else:
            others.setdefault(concern.kind, []).append(concern.subject)
    for kind, subjects in others.items():
        summary = f"Others have the trouble {kind} too: {listed(subjects, 10)}."
        yield Concern(kind, OTHERS, summary, "See them all in the console, `tidemark web`.")
