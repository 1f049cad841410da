"""A loopback relay, by which one test loses a server that others share."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from services.sandbox.processes import HOST


class Relay:
    def __init__(self, url):
        self.url = url
        """The same URL, by way of the relay."""
        self._port = urlsplit(url).port
        self._is_cut = False
        self._ends = set()

    def cut(self):
        self._is_cut = True
        for end in self._ends:
            end.transport.abort()

    def strand(self):
        """Open connections fall silent and stay open, as after a failover. New ones work."""
        for end in self._ends:
            end.transport.pause_reading()

    def mend(self):
        self._is_cut = False

    async def carry(self, near_reader, near):
        self._ends.add(near)
        far = near
        with suppress(OSError, asyncio.CancelledError):
            if not self._is_cut:
                far_reader, far = await asyncio.open_connection(HOST, self._port)
                await asyncio.gather(_copy(near_reader, far), _copy(far_reader, near))
        self._ends.discard(near)
        near.close()
        far.close()


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
    writer.close()


@asynccontextmanager
async def relayed(url):
    relay = Relay(url)
    server = await asyncio.start_server(relay.carry, HOST, 0)
    port = server.sockets[0].getsockname()[1]
    relay.url = url.replace(f"{HOST}:{urlsplit(url).port}", f"{HOST}:{port}")
    try:
        yield relay
    finally:
        server.close()
        relay.cut()


@asynccontextmanager
async def relayed_cluster(kubeconfig, copy):
    """Writes to `copy` a kubeconfig that goes by way of the relay."""
    text = kubeconfig.read_text()
    server = json.loads(text)["clusters"][0]["cluster"]["server"]
    async with relayed(server) as relay:
        copy.write_text(text.replace(server, relay.url))
        yield relay
