"""A person or a tool at the command line."""

import random
from contextlib import suppress
from datetime import timedelta
from functools import partial

from services.cli.submission import submit
from services.roller_coordinator import requests
from services.runtime.follower import Follower
from store.bus import LocalBus
from store.errors import Conflict, DatabaseDown
from store.log import Log, Signature
from tests.sim.database import DatabaseClient
from tests.sim.process import Process, Traps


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

    def ask(self, group, request, find=requests.find_group):
        """As `tidemark roll` and `tidemark claim` do."""
        sim, seed = self._sim, self._rng.getrandbits(64)
        process = Process("operator", (), sim.loop, Traps(), seed)
        database = DatabaseClient(sim.database, process, quick=True)
        rng = random.Random(seed)

        async def run():
            with suppress(requests.Declined, Conflict, DatabaseDown):
                follower = Follower(Log(database, "sim", rng), LocalBus(), rng)
                await submit(follower, group, request, Signature("operator"), find)

        sim.loop.spawn(run())
