"""Which request of a pod a node cannot meet, and which selector, taint or constraint is why."""

from msgspec.structs import replace

from events.reasons import DeviceCause, DeviceMisfit
from services.scheduling.devices.allocator import Outcome, allocate
from services.scheduling.devices.claims import Misfit
from services.scheduling.devices.offers import Candidates, Offer
from services.scheduling.devices.pools import Usage


def misfit_of(offer: Offer, usage: Usage, outcome: Outcome) -> Misfit:
    """`outcome` is that of a search which failed."""
    if outcome.fault:
        return outcome.fault
    claim, candidates = offer.ask.requests[outcome.stuck_at].claim, offer.requests[outcome.stuck_at]
    last = candidates[-1]
    wanted = last.alternative.exact.count or max(1, last.selected.bit_count())
    why = _unsuited(offer, last, wanted) or _constrained(offer, usage, outcome, last)
    if why is None:
        free = (last.devices & ~usage.taken).bit_count()
        why = replace(last.alternative.misfit(DeviceCause.TOO_FEW), found=min(free, wanted - 1))
    return Misfit(claim, replace(why, wanted=wanted))


def _unsuited(offer: Offer, candidates: Candidates, wanted: int) -> DeviceMisfit | None:
    """The first test that leaves too few devices. If there never were enough, that leaves none."""
    layout, misfit = offer.layout, candidates.alternative.misfit
    if candidates.devices.bit_count() >= wanted:
        return None
    if layout.awaited:
        return misfit(DeviceCause.INCOMPLETE_POOL, detail=layout.awaited)
    if not layout.usable:
        return misfit(DeviceCause.NO_DEVICES)
    enough = wanted if layout.usable.bit_count() >= wanted else 1
    for why, devices in candidates.tests:
        if devices.bit_count() < enough:
            return replace(why, found=candidates.devices.bit_count())
    return None


def _constrained(
    offer: Offer, usage: Usage, outcome: Outcome, candidates: Candidates
) -> DeviceMisfit | None:
    """The last constraint, without which and those after it the search would get further."""
    for kept in reversed(range(len(offer.ask.constraints))):
        looser = allocate(offer, usage, kept)
        if looser.picks is not None or looser.stuck_at > outcome.stuck_at:
            attribute = offer.ask.constraints[kept].attribute
            return candidates.alternative.misfit(DeviceCause.CONSTRAINT, detail=attribute)
    return None
