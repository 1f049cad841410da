"""`tidemark scale`."""

from functools import partial
from typing import Annotated

import typer

from events.orders import MinimumOrdered
from services.cli import order_copies
from services.cli.flags import options
from services.cli.flags.options import typed_flag
from services.cli.output.terminal import moment, say, say_json


def scale(
    group: Annotated[str, typer.Argument(metavar="GROUP", help="The group.")],
    at_least: Annotated[int, typed_flag("at-least", "How many machines. 0 ends the order.", min=0)],
    length: options.For = "1h",  # type: ignore[assignment]
    why: options.Why = None,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    nats: options.NatsUrl = None,
    kubeconfig: order_copies.Kubeconfig = None,
    namespace: order_copies.Namespace = order_copies.NAMESPACE,
    lease_name: order_copies.LeaseName = order_copies.LEASE_NAME,
    as_json: options.AsJson = False,
) -> None:
    """Keep a group at a size or above it for a while, whatever demand needs."""
    from services.app.submission import command, operator, receipt
    from services.roller_coordinator.orders import order_minimum

    ask = partial(order_minimum, at_least=at_least, length=length, who=operator(), why=why or "")
    copies = order_copies.OrderCopies(database, kubeconfig, namespace, lease_name)
    entry = command(database, cluster, nats, group, ask, why or "", copies)
    order = entry.event
    assert isinstance(order, MinimumOrdered)
    if as_json:
        say_json({**receipt(entry), "at_least": at_least, "until": order.until})
    elif at_least:
        say(f"{order.group} is kept at {at_least} or more until {moment(order.until)}.")
    else:
        say(f"{order.group} has no ordered minimum. Idle nodes will go as usual.")
