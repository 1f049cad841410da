"""How current the log's picture of the world is."""

from datetime import datetime, timedelta

import msgspec

from events.observations import ViewConfirmed

FRESH_FOR = timedelta(seconds=30)
LONGEST_GAP = timedelta(minutes=2)


class View(msgspec.Struct):
    """Up to when each of the watcher's sources is known to be in the log."""

    sources: tuple[str, ...] = ()
    confirmed: dict[str, datetime] = {}
    """The current watcher's confirmations. Sources that it has yet to list are missing."""
    whole_at: datetime | None = None
    """The last moment up to which any watcher has confirmed every source."""
    unbroken_since: datetime | None = None
    """The end of the last long gap. No idle timer reaches back past it."""

    @property
    def synced(self) -> bool:
        return bool(self.sources) and self.has(*self.sources)

    def has(self, *sources: str) -> bool:
        return all(map(self.confirmed.__contains__, sources))

    def is_fresh(self, now: datetime) -> bool:
        # A confirmation from the future, after the clock was set back, proves nothing either.
        return self.synced and self.whole_at is not None and abs(now - self.whole_at) < FRESH_FOR

    def confirm(self, event: ViewConfirmed, at: datetime) -> None:
        self.confirmed = event.current_at
        if self.synced:
            whole_at = min(self.confirmed.values())
            if self.whole_at is None or abs(whole_at - self.whole_at) > LONGEST_GAP:
                self.unbroken_since = at
            self.whole_at = whole_at
