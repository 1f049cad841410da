"""Appending what an operator or a tool asks for. It needs no lease, and records who and why."""

import asyncio
import getpass
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from events.entries import Entry, Event
from events.state import State
from services.app.storage import follow
from services.cli.order_copies import OrderCopies
from services.common.errors import SetupError
from services.roller_coordinator.requests import Declined, find_group
from services.runtime.follower import Follower, mark_of
from store.errors import Conflict
from store.log import Signature

Ask = Callable[[State, str, datetime], Event]
Find = Callable[[State, str], str]


async def submit(
    follower: Follower, group: str, ask: Ask, signature: Signature, find: Find = find_group
) -> Entry:
    """Raises `Declined`. After a conflict, the second look gives the reason in plain words."""
    await follower.catch_up()
    group = find(follower.state, group)
    with suppress(Conflict):
        return await _append(follower, group, ask, signature)
    return await _append(follower, find(follower.state, group), ask, signature)


async def _append(follower: Follower, group: str, ask: Ask, signature: Signature) -> Entry:
    state = follower.state
    event = ask(state, group, follower.now())
    [entry] = await follower.append(follower.log.draft([event], signature, mark_of(state)))
    return entry


def command(
    database: str,
    cluster: str,
    nats: str | None,
    group: str,
    ask: Ask,
    why: str,
    copies: OrderCopies | None = None,
) -> Entry:
    async def run() -> Entry:
        async with follow(database, cluster, nats) as follower:
            entry = await submit(follower, group, ask, Signature(operator(), why))
            if copies:
                await copies.write(follower)
            return entry

    try:
        return asyncio.run(run())
    except Declined as declined:
        raise SetupError(str(declined)) from None


def receipt(entry: Entry) -> dict[str, object]:
    """What the JSON of every such command has."""
    return {"group": getattr(entry.event, "group", ""), "position": entry.position}


def operator() -> str:
    try:
        return f"operator:{getpass.getuser()}"
    except (KeyError, OSError):  # A container's user often has no name.
        return "operator:unknown"
