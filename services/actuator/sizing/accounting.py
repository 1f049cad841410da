"""Brings the log in line with a count, or with machines, that it did not ask for."""

import structlog

from events.intents import FloorRaised
from events.ledger import Intent
from events.outcomes import ForeignWriteSeen, ResizeSent, ResizeSettled
from events.reasons import GrownInOutage, MachinesArrived
from services.providers.protocol import Reading
from services.runtime.leading import Term
from services.scheduling import Clock
from services.scheduling.rollers import drained_by_others, is_contested

logger = structlog.get_logger()


async def account_for(term: Term, intent: Intent, reading: Reading) -> None:
    """For a fresh reading whose count is not the ledger's."""
    group = reading.group
    grown_to = min(group.count, term.state.orders.grown.get(group.name, 0))
    if grown_to > intent.count:
        await _record_outage_growth(term, group.name, intent, grown_to)
    else:
        await _record_foreign_write(term, intent, reading)


async def keep_arrivals(term: Term, group: str, machines: int) -> None:
    """Machines beyond the intent join the floor, since only a removal may take one away."""
    intent = term.state.intents.get(group)
    if intent and (surplus := machines - intent.desired) > 0:
        floor = intent.floor
        await term.append(FloorRaised(group, floor, floor + surplus, (MachinesArrived(),)))


async def _record_outage_growth(term: Term, group: str, intent: Intent, count: int) -> None:
    """Tidemark's own write, logged late. The decider may have asked for as much by now."""
    write, floor = term.new_id(), count - intent.claimed
    raised = [FloorRaised(group, intent.floor, floor, (GrownInOutage(),))]
    await term.append(
        *(raised if floor > intent.floor else ()),
        ResizeSent(group, write, intent.count, count),
        ResizeSettled(group, write, True),
    )


async def _record_foreign_write(term: Term, intent: Intent, reading: Reading) -> None:
    group, before, after = reading.group.name, intent.count, reading.group.count
    logger.info("someone else set the count", group=group, before=before, after=after)
    until = term.now() + term.state.settings.foreign_claim_grace
    drained = after < before and drained_by_others(term.state, group, reading.machines)
    await term.append(
        ForeignWriteSeen(group, term.new_id(), before, after, reading.writer, until, drained)
    )
    if is_contested(term.state.intents.get(group, intent), Clock(term.now())):
        logger.error("contested: backing off", group=group, writer=reading.writer)
