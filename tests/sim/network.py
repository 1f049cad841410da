"""Transports to the simulated API server: a perfect one for the world, and Tidemark's."""

import asyncio

from services.common.errors import Unavailable
from services.kube.client import Response
from tests.sim.kube.server import Stream, failure, route_of
from tests.sim.process import Link


class DirectTransport:
    def __init__(self, server):
        self._server = server

    async def request(self, method, path, query, body):
        return self._server.serve(None, method, path, query, body)

    async def watch(self, path, query, on_line):
        stream = Stream(self._server.storage, path, query)
        try:
            while lines := await stream.take():
                for line in lines:
                    on_line(line)
        finally:
            stream.close()
        return Response(200)


class Network:
    """What lies between Tidemark and the API server."""

    def __init__(self, server, rng):
        self.server = server
        self.rng = rng
        self.link = Link("the API server", Unavailable)
        self.throttled = 0.0
        """The share of requests that get a 429."""
        self.lag_s = {}
        """How far behind the watches of each plural are."""
        self.streams = {}
        """The open watches, and what has befallen each."""

    def break_watches(self, how, share=1.0):
        """A "cut" connection fails, an "ended" one closes early, and a "silent" one just hangs."""
        for stream in self.streams:
            if self.rng.random() < share:
                self.streams[stream] = how
                stream.close()


class FaultyTransport:
    def __init__(self, network, process):
        self._network = network
        self._process = process

    async def request(self, method, path, query, body):
        network, route = self._network, route_of(path)

        def serve(call):
            if network.throttled and network.rng.random() < network.throttled:
                return Response(429, failure(429, "Too many requests, please try again later."), 1)
            return network.server.serve(call, method, path, query, body)

        write = "" if method == "GET" else f"{method} {route.subresource or route.plural}"
        return await self._process.call(network.link, serve, write)

    async def watch(self, path, query, on_line):
        network = self._network
        self._process.require_life()
        if network.link.down:
            raise Unavailable("the API server cannot be reached")
        if route_of(path).api_version in network.server.retired:
            return Response(404, b"404 page not found")
        stream = Stream(network.server.storage, path, query)
        network.streams[stream] = None
        try:
            await self._relay(stream, route_of(path).plural, on_line)
        finally:
            stream.close()
            del network.streams[stream]
        return Response(200)

    async def _relay(self, stream, plural, on_line):
        network = self._network
        while lines := await stream.take():
            if lag_s := network.lag_s.get(plural):
                await asyncio.sleep(lag_s)
            if network.streams[stream]:
                break
            for line in lines:
                on_line(line)
        if network.streams[stream] == "cut":
            raise Unavailable("the connection was reset")
        if network.streams[stream] == "silent":
            await asyncio.Event().wait()
