"""`tidemark scale`."""

from functools import partial
from typing import Annotated, Any

import typer

from events.orders import MinimumOrdered
from services.cli.flags import options
from services.cli.flags.options import typed_flag
from services.cli.flags.storage import submitter_from, with_order_flags
from services.cli.output.terminal import moment, say, say_json


@with_order_flags
def scale(
    group: Annotated[str, typer.Argument(metavar="GROUP", help="The group.")],
    at_least: Annotated[int, typed_flag("at-least", "How many machines. 0 ends the order.", min=0)],
    length: options.For = "1h",  # type: ignore[assignment]
    as_json: options.AsJson = False,
    **flags: Any,
) -> None:
    """Keep a group at a size or above it for a while, whatever demand needs."""
    from services.app.submission import operator, receipt
    from services.roller_coordinator.orders import order_minimum

    submitter = submitter_from(**flags)
    make_event = partial(
        order_minimum, at_least=at_least, length=length, who=operator(), why=submitter.why
    )
    entry = submitter.run(group, make_event)
    order = entry.event
    assert isinstance(order, MinimumOrdered)
    if as_json:
        say_json({**receipt(entry), "at_least": at_least, "until": order.until})
    elif at_least:
        say(f"{order.group} is kept at {at_least} or more until {moment(order.until)}.")
    else:
        say(f"{order.group} has no ordered minimum. Idle nodes will go as usual.")
