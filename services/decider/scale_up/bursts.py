"""Lets pods gather. Bought for a few at a time, they get many small, lopsided nodes."""

from datetime import datetime, timedelta

from services.cluster.state import Census
from services.decider.demand import Demand
from services.decider.scale_up.options import Offer
from services.scheduling.simulation import Wants

LULL = timedelta(milliseconds=500)
FEWEST_PODS = 10
LONGEST_LANDING = 6
"""In batch times, from the first node's arrival."""


def is_gathering(census: Census, demand: Demand, offers: list[Offer], unmet: Wants) -> bool:
    """A burst's first pods never wait, and nor do pods with no machine types to choose from."""
    raised_at = max(filter(None, (fleet.record.raised_at for fleet in census.fleets)), default=None)
    if raised_at is None or _is_ahead(census, raised_at) or not _have_a_choice(offers, unmet):
        return False
    return _is_bursting(census, demand, raised_at) or _is_landing(census, demand, unmet, raised_at)


def _is_bursting(census: Census, demand: Demand, raised_at: datetime) -> bool:
    return (
        sum(demand.wants.values()) >= FEWEST_PODS
        and census.clock.within(LULL, census.state.verdicts.pended_at)
        and census.clock.within(census.state.settings.scale_up_batch_time, raised_at)
    )


def _is_landing(census: Census, demand: Demand, unmet: Wants, raised_at: datetime) -> bool:
    """As the scheduler fills new nodes in its own way, the pods left over show one by one."""
    is_filling = sum(demand.wants.values()) > sum(unmet.values())
    is_urgent = any(fleet.doomed for fleet in census.fleets)
    if is_urgent or not is_filling or not _are_left_over(census, demand, unmet):
        return False
    lives, lull = census.state.node_lives, census.state.settings.scale_up_batch_time
    ready = (lives[node.name].readiness_since for each in census.fleets for _, node in each.ready)
    arrivals = [at for at in ready if at >= raised_at and not _is_ahead(census, at)]
    return (
        bool(arrivals)
        and census.clock.within(lull, max(arrivals))
        and census.clock.within(LONGEST_LANDING * lull, min(arrivals))
    )


def _are_left_over(census: Census, demand: Demand, unmet: Wants) -> bool:
    """Whether these pods are all pending, and nodes were bought for them once already."""
    promises = [promise for fleet in census.fleets if (promise := fleet.record.promise)]
    return all(
        len(pods := demand.pods.get(kind, ())) == len(demand.with_displaced[kind])
        and any(
            kind.name in promise.pods and all(pod.created <= promise.newest for pod in pods)
            for promise in promises
        )
        for kind in unmet
    )


def _have_a_choice(offers: list[Offer], unmet: Wants) -> bool:
    return any(
        len({offer.price for offer in offers if not offer.objection(kind)}) > 1 for kind in unmet
    )


def _is_ahead(census: Census, moment: datetime) -> bool:
    """A moment from the future, after the clock was set back, must not hold growth up."""
    return not census.clock.reached(moment - LULL)
