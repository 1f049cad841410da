"""Opens the real database, bus, cluster and provider, and runs the services until told to stop."""

import asyncio
import math
import random
import signal
import socket
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from functools import partial

import structlog

from services.actuator.outage.order_file import order_file
from services.app.assembly import Assembly, World
from services.app.claim_requests import serve_claims
from services.app.config_file import ConfigFile
from services.app.garbage_collection import collect_now_and_then, ease_collector
from services.app.metrics import StateCollector
from services.app.providers import installed_provider, provider_context_of
from services.app.storage import open_bus
from services.cli.flags.launch import Launch
from services.common.roles import Role
from services.common.tasks import race
from services.providers.protocol import Connect
from services.runtime.follower import Follower
from services.runtime.health import serve_health
from services.runtime.pace import Pace
from store.errors import DatabaseDown
from store.log import Log
from store.reconnecting import SILENCE_S, open_for_service
from store.urls import parse_database_url

LEAST_INACTIVITY_S = 3 * SILENCE_S
"""Any less, and waiting for a silent dependency would look like being stuck."""

logger = structlog.get_logger()


async def serve(launch: Launch) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    await race(_serve(launch), stopping.wait())
    logger.info("stopped")


async def _serve(launch: Launch) -> None:
    rng, is_sqlite = random.Random(), parse_database_url(launch.database).is_sqlite
    connect = installed_provider(launch.cloud_provider) if launch.needs_world else None
    async with AsyncExitStack() as stack:
        bus = await stack.enter_async_context(open_bus(launch.nats))
        database = await stack.enter_async_context(open_for_service(launch.database))
        follower = Follower(Log(database, launch.cluster, rng), bus, rng)
        follower.set_clock(datetime.now(UTC))
        with suppress(DatabaseDown):
            await follower.catch_up()
        config = ConfigFile(launch.config) if launch.config else None
        if Role.ROLLER in launch.roles:
            if config:
                config.check(follower.state.policies)
            await serve_claims(bus, follower)
        assembly = Assembly(
            follower,
            identity=f"{socket.gethostname()}-{follower.log.new_token()[:8]}",
            rng=rng,
            world=await _open_world(stack, launch, connect, follower, rng) if connect else None,
            settings=launch.settings,
            lease=launch.lease,
            alone=is_sqlite or launch.lease is None,
            namespace=launch.namespace,
            retention=launch.retention,
            reports=launch.reports,
            order_file=order_file(launch.database, launch.cluster),
            pace=_pace(launch),
            policies=config.read if config else None,
        )
        patience_s = max(launch.max_inactivity.total_seconds(), LEAST_INACTIVITY_S)
        stuck = partial(follower.watchdog.stuck, patience_s)
        address = await stack.enter_async_context(
            serve_health(launch.address, StateCollector(follower), stuck)
        )
        ease_collector()
        collect_now_and_then()
        await assembly.look_at_the_log()
        logger.info("started", cluster=launch.cluster, database=str(database.url), address=address)
        await assembly.run(launch.roles)


def _pace(launch: Launch) -> Pace:
    deadline = launch.renew_deadline
    return Pace(
        lease_s=launch.lease_duration.total_seconds(),
        renew_s=launch.retry_period.total_seconds(),
        renew_deadline_s=deadline.total_seconds() if deadline else math.inf,
        outage_s=launch.grow_only_after.total_seconds(),
    )


async def _open_world(
    stack: AsyncExitStack, launch: Launch, connect: Connect, follower: Follower, rng: random.Random
) -> World:
    from services.kube import http

    kube = await stack.enter_async_context(http.connect(launch.kubeconfig))
    context = provider_context_of(launch, kube, follower.now, rng)
    open_provider = partial(connect, context)
    return World(kube, await stack.enter_async_context(open_provider()), open_provider)
