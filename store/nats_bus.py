"""The bus on NATS: each entry goes out as JSON on tidemark.<cluster>.<kind>."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import structlog
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from nats.errors import MaxPayloadError

from events.base import kind_of
from events.entries import Entry, UnreadableEvent, decode_entry, encode
from store.bus import Responder
from store.nats_access import NatsAccess

FIRST_CONNECT_WAIT_S = 2
CLOSE_TIMEOUT_S = 0.25
MOST_UNSENT_BYTES = 16 * 2**20
"""Beyond this the server has stopped reading, and entries are left for followers to find in SQL."""

Handler = Callable[[Msg], Awaitable[None]]

logger = structlog.get_logger()


def subject(cluster: str, rest: str) -> str:
    """A dot, a space, * or > in the cluster's name would change the subject's meaning."""
    escaped = re.sub(rb"[^A-Za-z0-9_-]", lambda match: b"%%%02X" % match[0][0], cluster.encode())
    return f"tidemark.{escaped.decode()}.{rest}"


@asynccontextmanager
async def open_nats(urls: str) -> AsyncIterator["NatsBus"]:
    """Connect to one of several servers, named with commas, and keep reconnecting for ever."""
    bus = NatsBus(NatsAccess(urls, os.environ))
    connecting = asyncio.create_task(bus.stay_connected())
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(bus.tried.wait(), FIRST_CONNECT_WAIT_S)
        yield bus
    finally:
        connecting.cancel()
        await asyncio.wait([connecting], timeout=1)


class NatsBus:
    """A `Bus` on NATS, which drops entries while it is disconnected."""

    def __init__(self, access: NatsAccess) -> None:
        self.tried = asyncio.Event()
        self._access = access
        self._client = Client()
        self._subscriptions: list[tuple[str, str, Handler]] = []
        self._ready = False
        self._warned = False
        self._warned_of_size = False

    @property
    def is_connected(self) -> bool:
        return self._client.is_connected

    async def publish(self, cluster: str, entry: Entry) -> None:
        if not self._client.is_connected or self._client.pending_data_size > MOST_UNSENT_BYTES:
            return
        with suppress(NatsError, OSError):
            try:
                await self._client.publish(subject(cluster, kind_of(entry.event)), encode(entry))
            except MaxPayloadError:
                self._warn_of_size()

    async def subscribe(self, cluster: str, on_entry: Callable[[Entry], None]) -> None:
        async def deliver(message: Msg) -> None:
            # The follower will meet the same entry in SQL, and say there what is wrong with it.
            with suppress(UnreadableEvent):
                on_entry(decode_entry(message.data))

        await self._listen(subject(cluster, "*"), "", deliver)

    async def serve(self, cluster: str, name: str, respond: Responder) -> None:
        """Answer requests on tidemark.<cluster>.request.<name>, one replica for each."""

        async def answer(message: Msg) -> None:
            reply = await respond(message.data)
            if message.reply:
                await message.respond(reply)

        await self._listen(subject(cluster, f"request.{name}"), name, answer)

    async def stay_connected(self) -> None:
        # The client reconnects by itself, but closes for good on some errors from the server.
        while True:
            closed = asyncio.Event()
            try:
                await self._connect(closed)
                await closed.wait()
            except (NatsError, OSError) as error:
                await self._on_error(error)
            finally:
                self._ready = False
                with suppress(NatsError, OSError):
                    await asyncio.wait_for(self._client.close(), CLOSE_TIMEOUT_S)
            await asyncio.sleep(1)

    async def _connect(self, closed: asyncio.Event) -> None:
        async def on_closed() -> None:
            closed.set()

        self._client = Client()
        await self._client.connect(
            **self._access.options,
            name="tidemark",
            no_echo=True,
            max_reconnect_attempts=-1,
            reconnect_time_wait=1,
            ping_interval=5,
            max_outstanding_pings=2,
            # With a limit, a publish waits for the server, and swallows its caller's cancellation.
            pending_size=0,
            error_cb=self._on_error,
            reconnected_cb=self._on_connected,
            closed_cb=on_closed,
        )
        self._ready = True
        for name, queue, handler in list(self._subscriptions):
            await self._client.subscribe(name, queue, handler)
        await self._on_connected()

    async def _listen(self, name: str, queue: str, handler: Handler) -> None:
        self._subscriptions.append((name, queue, handler))
        if self._ready:
            with suppress(NatsError, OSError):
                await self._client.subscribe(name, queue, handler)
                for _ in range(2):  # The client's first PING overtakes the SUB that it has queued.
                    await self._client.flush(timeout=1)

    def _warn_of_size(self) -> None:
        if not self._warned_of_size:
            logger.warning(
                "an entry is too large for NATS, so it travels only by SQL. Raise max_payload.",
                max_payload=self._client.max_payload,
            )
        self._warned_of_size = True

    async def _on_connected(self) -> None:
        if self._warned:
            logger.info("NATS is back")
        self._warned = False
        self.tried.set()

    async def _on_error(self, error: Exception) -> None:
        if not self._warned:
            logger.warning(
                "NATS cannot be used, so services poll SQL until it can. Check --nats.",
                servers=",".join(self._access.servers),
                error=str(error) or "it did not answer",
            )
        self._warned = True
        self._access.reload()
        self.tried.set()
