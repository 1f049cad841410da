"""`tidemark scale` and `tidemark claim`: two ways to keep more machines than demand needs."""

from datetime import datetime
from functools import partial
from typing import Annotated, Any

import typer

from events.orders import MinimumOrdered
from services.cli.flags import options
from services.cli.flags.options import AS_TEXT, typed_flag
from services.cli.flags.storage import storage_from, submitter_from, with_order_flags
from services.cli.output.terminal import say, say_json
from services.common.errors import SetupError
from services.common.times import moment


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


def claim(
    words: Annotated[list[str], typer.Argument(metavar="[renew|release] GROUP", help="The group.")],
    owner: Annotated[
        str, typed_flag("owner", "Whose claim it is. Each has one on a group.", **AS_TEXT)
    ],
    extra: Annotated[
        int, typed_flag("extra", "How many machines, on top of what demand needs.", min=1)
    ] = 1,
    length: options.For = "30m",  # type: ignore[assignment]
    why: options.Why = None,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    nats: options.NatsUrl = None,
    as_json: options.AsJson = False,
) -> None:
    """Hold extra machines in a group for a while. The claim expires unless it is renewed."""
    from services.app.claim_requests import claim_maker, claim_receipt
    from services.app.submission import Submitter

    *verb, group = words
    if verb not in ([], ["renew"], ["release"]):
        raise SetupError("Write `claim GROUP`, `claim renew GROUP` or `claim release GROUP`.")
    make_event = claim_maker((*verb, "take")[0], owner, extra, length, why or "")
    done = claim_receipt(
        Submitter(storage_from(database, cluster), nats, why or "").run(group, make_event)
    )
    if as_json:
        say_json(done)
    elif isinstance(until := done["until"], datetime):
        say(f"The claim of {owner} on {done['group']} stands until {moment(until)}.")
    else:
        say(f"The claim of {owner} on {done['group']} is released. Idle nodes will go as usual.")
