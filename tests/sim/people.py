"""A person or a tool at the command line."""

import random
from contextlib import suppress
from datetime import timedelta
from functools import partial

from services.actuator.outage.memory_store import copy_orders
from services.app.submission import submit
from services.common.errors import Unavailable
from services.kube.client import Kube
from services.roller_coordinator import requests
from services.runtime.follower import Follower
from store.bus import LocalBus
from store.errors import Conflict, DatabaseDown
from store.log import Log, Signature
from tests.sim.database import DatabaseClient
from tests.sim.network import DirectTransport
from tests.sim.process import Process, Traps

MEMORY = "kube-system/tidemark-memory"


class Operator:
    def __init__(self, sim, rng):
        self._sim = sim
        self._rng = rng

    def command_roll(self, group):
        action = self._rng.choice(["start", "start", "pause", "resume", "abort"])
        self.ask(group, requests.ROLL_REQUESTS[action])

    def claim(self, group):
        length = timedelta(seconds=self._rng.choice([20, 200]))
        take = partial(requests.take_claim, extra=self._rng.randint(1, 2), length=length, reason="")
        request = self._rng.choice([take, take, requests.release_claim])
        self.ask(group, partial(request, owner="tool"))

    def ask(self, group, request, find=requests.find_group, on_done=lambda: None):
        """As `tidemark roll` and `tidemark claim` do."""
        sim, seed = self._sim, self._rng.getrandbits(64)
        process = Process("operator", (), sim.loop, Traps(), seed)
        database = DatabaseClient(sim.database, process, quick=True)
        rng, server = random.Random(seed), sim.cluster.network.server

        async def run():
            with suppress(requests.Declined, Conflict, DatabaseDown, Unavailable):
                follower = Follower(Log(database, "sim", rng), LocalBus(), rng)
                await submit(follower, group, request, Signature("operator"), find)
                await copy_orders(follower, Kube(DirectTransport(server)), MEMORY)
                on_done()

        sim.loop.spawn(run())
