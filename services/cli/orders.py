"""`tidemark pause`, `resume` and `scale`."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from events.orders import CLUSTER, MinimumOrdered, PauseLifted, PauseOrdered
from events.state import State
from services.cli import options
from services.cli.options import flag
from services.cli.output import moment, say, say_json
from services.durations import parse_duration
from services.errors import SetupError

if TYPE_CHECKING:
    from services.cli.commands import Ask
    from services.runtime.follower import Follower

Scope = Annotated[
    str | None, typer.Argument(metavar="[GROUP]", help="The group. Without one, the whole cluster.")
]


def pause(
    group: Scope = None,
    hands_off: Annotated[
        bool, flag("hands-off", "Stop growing and waking too. Pods will wait.", metavar="")
    ] = False,
    why: options.Why = None,
    all_clusters: options.AllClusters = False,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    nats: options.NatsUrl = None,
    as_json: options.AsJson = False,
) -> None:
    """Remove nothing, roll nothing and put nothing to sleep. Growth goes on."""
    from services.cli.commands import operator
    from services.roller_coordinator import orders

    def tell(state: State, scope: str) -> str:
        if state.orders.is_hands_off(state.groups.get(scope)):
            return "is paused, hands off: nothing is removed, and nothing grows."
        return "is paused: nothing is removed, and growth goes on."

    ask = partial(orders.pause, who=operator(), why=why or "", hands_off=hands_off)
    followers = _followers(database, cluster, nats, group, all_clusters)
    asyncio.run(_order(followers, group, ask, why, tell, all_clusters, as_json))


def resume(
    group: Scope = None,
    why: options.Why = None,
    all_clusters: options.AllClusters = False,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    nats: options.NatsUrl = None,
    as_json: options.AsJson = False,
) -> None:
    """Lift a pause that `tidemark pause` placed."""
    from services.roller_coordinator import orders

    def tell(state: State, scope: str) -> str:
        return f"is resumed. {orders.still_paused(state, scope)}".rstrip()

    followers = _followers(database, cluster, nats, group, all_clusters)
    asyncio.run(_order(followers, group, orders.resume, why, tell, all_clusters, as_json))


def scale(
    group: Annotated[str, typer.Argument(metavar="GROUP", help="The group.")],
    at_least: Annotated[int, flag("at-least", "How many machines. 0 ends the order.", min=0)],
    length: Annotated[str, flag("for", "How long the order stands.", metavar="DURATION")] = "1h",
    why: options.Why = None,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    nats: options.NatsUrl = None,
    as_json: options.AsJson = False,
) -> None:
    """Keep a group at a size or above it for a while, whatever demand needs."""
    from services.cli.commands import command, operator
    from services.roller_coordinator.orders import order_minimum

    try:
        span = parse_duration(length)
    except ValueError as error:
        raise SetupError(f"In --for, {error}.") from None
    ask = partial(order_minimum, at_least=at_least, length=span, who=operator(), why=why or "")
    entry = command(database, cluster, nats, group, ask, why or "")
    order = entry.event
    assert isinstance(order, MinimumOrdered)
    if as_json:
        say_json({"group": order.group, "at_least": at_least, "until": order.until})
    elif at_least:
        say(f"{order.group} is kept at {at_least} or more until {moment(order.until)}.")
    else:
        say(f"{order.group} has no ordered minimum. Idle nodes will go as usual.")


async def _followers(
    database: str, cluster: str, nats: str | None, group: str | None, all_clusters: bool
) -> AsyncIterator["Follower"]:
    from services.cli.storage import follow, follow_each

    if group == CLUSTER:  # An unset variable in a script must not mean the whole cluster.
        raise SetupError("The group's name is empty. Name one, or leave it out for the cluster.")
    if group and all_clusters:
        raise SetupError("A group is of one cluster. Leave out either GROUP or --all-clusters.")
    if all_clusters:
        async for follower in follow_each(database):
            yield follower
    else:
        async with follow(database, cluster, nats) as follower:
            yield follower


async def _order(
    followers: AsyncIterator["Follower"],
    group: str | None,
    ask: "Ask",
    why: str | None,
    tell: Callable[[State, str], str],
    all_clusters: bool,
    as_json: bool,
) -> None:
    from services.cli.commands import operator, submit
    from services.roller_coordinator.orders import find_scope
    from services.roller_coordinator.requests import Declined
    from store.log import Signature

    receipts, refusal = [], ""
    async for follower in followers:
        cluster, signature = follower.log.cluster, Signature(operator(), why or "")
        try:
            entry = await submit(follower, group or CLUSTER, ask, signature, find_scope)
        except Declined as declined:
            refusal = line = f"{cluster}: {declined}" if all_clusters else str(declined)
        else:
            assert isinstance(entry.event, PauseOrdered | PauseLifted)
            scope = entry.event.group
            receipts.append({"cluster": cluster, "group": scope, "position": entry.position})
            line = f"{scope or f'Cluster {cluster}'} {tell(follower.state, scope)}"
        if not as_json and (receipts or all_clusters):
            say(line)
    if not (receipts or (all_clusters and refusal)):
        raise SetupError(refusal or "The database has no cluster yet. Check --database.")
    if as_json:
        say_json(receipts)
