"""Lets a burst of pods gather. Bought for a few at a time, they get many small, lopsided nodes."""

from datetime import timedelta

from services.decider.census import Census
from services.decider.offers import Offer
from services.scheduling.simulation import Wants

LULL = timedelta(milliseconds=500)
FEWEST_PODS = 10


def is_gathering(census: Census, offers: list[Offer], pending: Wants, unmet: Wants) -> bool:
    """A burst's first pods never wait, and nor do pods with no machine types to choose from."""
    state, clock = census.state, census.clock
    raised_at = max(filter(None, (fleet.record.raised_at for fleet in census.fleets)), default=None)
    # A raise from the future, after the clock was set back, must not hold growth up.
    if raised_at is None or raised_at - clock.now > LULL or sum(pending.values()) < FEWEST_PODS:
        return False
    return (
        clock.within(LULL, state.verdicts.pended_at)
        and clock.within(state.settings.scale_up_batch_time, raised_at)
        and any(
            len({offer.price for offer in offers if not offer.objection(kind)}) > 1
            for kind in unmet
        )
    )
