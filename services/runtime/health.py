"""Serves /health-check and /metrics."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.registry import Collector

from services.common.errors import SetupError


def health_app(collector: Collector, stuck: Callable[[], Sequence[str]]) -> web.Application:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(collector)

    async def health(_: web.Request) -> web.Response:
        # Only a stuck loop fails the check: a restart would not cure a dependency that is down.
        if work := stuck():
            return web.Response(status=500, text=f"Stuck: {'; '.join(work)}")
        return web.Response(text="OK")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    app = web.Application()
    app.add_routes([web.get("/health-check", health), web.get("/metrics", metrics)])
    return app


@asynccontextmanager
async def serve_app(address: str, app: web.Application) -> AsyncIterator[str]:
    """Yields the address that was bound, which tells the port if 0 was asked for."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    try:
        await _listen(runner, address)
        yield "{}:{}".format(*runner.addresses[0])
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, address: str) -> None:
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
        raise SetupError(f"--address={address} is not valid. Write HOST:PORT, or :PORT.")
    try:
        await web.TCPSite(runner, host.strip("[]") or None, int(port)).start()
    except (OSError, UnicodeError) as error:
        raise SetupError(f"Cannot listen on {address}: {error}. Pass another --address.") from None
