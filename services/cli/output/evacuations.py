"""An evacuation's preview and its progress, in words."""

from collections.abc import Iterator, Sequence

from events.wording import counted, listed
from services.app.evacuation_status import OrdersStatus, OrderStatus
from services.cli.output.terminal import say, say_table
from services.common.times import moment
from services.forecast.evacuation import EvacuationPreview

MOST_LINES = 20
MOST_NAMES = 8
STALE_VIEW = (
    "The watcher has not confirmed its view lately, so this may be out of date, and no node will "
    "be removed until it does. `tidemark status` says what is not running."
)


def say_preview(preview: EvacuationPreview) -> None:
    staying = {each.node for each in preview.hindrances}
    going = [node for node in preview.nodes if node not in staying]
    if preview.closed_groups:
        say(f"Closed to growth until it is cancelled: {listed(preview.closed_groups, MOST_NAMES)}.")
    if preview.buys:
        say(f"Added first: {', '.join(f'{n} in {group}' for group, n in preview.buys.items())}.")
    if going:
        say(
            f"{counted(len(going), 'node')} can go, with {counted(preview.evictions, 'eviction')}: "
            f"{listed(going, MOST_NAMES)}."
        )
    if preview.jobs:
        say(f"These pods of Jobs lose their work: {listed(preview.jobs, MOST_NAMES)}.")
    if staying:
        say(f"{counted(len(staying), 'node')} cannot go yet:")
        _say_causes([(each.node, each.cause, each.fix) for each in preview.hindrances])
    if not preview.nodes:
        say("No node is there now.")


def say_orders(status: OrdersStatus) -> None:
    if not status.orders:
        say("No order stands.")
    else:
        say_table(
            ("ORDER", "WHAT", "PHASE", "GONE", "LEFT", "SINCE", "BY"),
            [
                (o.id, f"{o.verb} {o.subject}", o.phase, o.gone, o.left, moment(o.since), o.who)
                for o in status.orders
            ],
        )
    for order in (each for each in status.orders if each.cancel):
        say()
        say(f"{order.id}: {' '.join(_details(order))}")
        _say_causes([(each.node, each.cause, each.fix) for each in order.kept])
    for each in status.ignored:
        say(f"Ignored on {each.object}: {each.cause}. {each.fix}")
    if not status.view_fresh:
        say(STALE_VIEW)


def _details(order: OrderStatus) -> Iterator[str]:
    if order.why:
        yield f'"{order.why}".'
    if order.closed_groups:
        yield f"Closed to growth: {listed(order.closed_groups, MOST_NAMES)}."
    if order.draining:
        yield f"Draining: {listed(order.draining, MOST_NAMES)}."
    if waiting := order.left - len(order.draining) - len(order.kept):
        yield f"Waiting for room or their turn: {waiting}."
    yield order.cancel


def _say_causes(causes: Sequence[tuple[str, str, str]]) -> None:
    """A fix is given once, however many nodes it is for."""
    told = {""}
    for node, cause, fix in causes[:MOST_LINES]:
        say(f"  {node}: {cause}.")
        if fix not in told:
            say(f"    {fix}")
            told.add(fix)
    if len(causes) > MOST_LINES:
        say(f"  And {len(causes) - MOST_LINES} more, which --json lists.")
