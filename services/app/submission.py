"""Logs what an operator or a tool asks for, with who and why. That needs no lease."""

import asyncio
import getpass
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from events.entries import Entry, Event
from events.state import State
from services.app.order_copies import OrderCopies
from services.app.storage import LogStorage
from services.common.errors import SetupError
from services.roller_coordinator.requests import find_group
from services.runtime.follower import Follower, log_position_of
from store import heads
from store.errors import Conflict
from store.log import Signature

MakeEvent = Callable[[State, str, datetime], Event]
"""Makes the event for a request from the state, the group's name and the time, or declines."""
FindGroup = Callable[[State, str], str]


async def submit(
    follower: Follower,
    group: str,
    make_event: MakeEvent,
    signature: Signature,
    find: FindGroup = find_group,
) -> Entry:
    """Raises `Declined`. A conflict is tried once more, so that its cause is told in words."""
    await follower.catch_up()
    group = find(follower.state, group)
    with suppress(Conflict):
        return await _append(follower, group, make_event, signature)
    return await _append(follower, find(follower.state, group), make_event, signature)


async def _append(
    follower: Follower, group: str, make_event: MakeEvent, signature: Signature
) -> Entry:
    state = follower.state
    event = make_event(state, group, follower.now())
    [entry] = await follower.append(follower.log.draft([event], signature, log_position_of(state)))
    return entry


@dataclass(frozen=True)
class Submitter:
    """Logs the orders that an operator gives on the command line."""

    storage: LogStorage
    nats: str | None
    why: str
    copies: OrderCopies | None = None

    async def send(
        self, group: str, make_event: MakeEvent, find: FindGroup = find_group
    ) -> tuple[Entry, State]:
        """Returns the order's entry, and the state after it. Raises `Declined`."""
        async with self.storage.follow(self.nats) as follower:
            entry = await submit(follower, group, make_event, Signature(operator(), self.why), find)
            if self.copies:
                await self.copies.write(follower)
            return entry, follower.state

    def run(self, group: str, make_event: MakeEvent) -> Entry:
        return asyncio.run(self.send(group, make_event))[0]

    async def for_each_cluster(self) -> list["Submitter"]:
        async with self.storage.open() as opened:
            if not (clusters := await opened.read(heads.clusters)):
                raise SetupError("The database has no cluster yet. Check --database.")
        storages = (replace(self.storage, cluster=cluster) for cluster in clusters)
        return [replace(self, storage=storage, nats=None) for storage in storages]


def receipt(entry: Entry) -> dict[str, object]:
    """The fields that the --json output of every order and claim has."""
    return {"group": getattr(entry.event, "group", ""), "position": entry.position}


def operator() -> str:
    try:
        return f"operator:{getpass.getuser()}"
    except (KeyError, OSError):  # A container's user often has no name.
        return "operator:unknown"
