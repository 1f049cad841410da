"""The metrics of a process that follows a cluster on paper."""

import random
from types import SimpleNamespace

from events.entries import Entry
from services.app.metrics import StateCollector
from services.common.roles import Role
from services.runtime.follower import Follower
from store.bus import LocalBus


class Scraped:
    def __init__(self, cluster, leading=tuple(Role)):
        self.follower = Follower(SimpleNamespace(database=None), LocalBus(), random.Random())
        self.follower.state, self.follower.is_loaded = cluster.state, True
        self.follower.now = lambda: cluster.now
        self.follower.leading.update(leading)
        self.collector = StateCollector(self.follower)

    def hears(self, author, *events, basis=None):
        state, now = self.follower.state, self.follower.now()
        for event in events:
            self.follower._receive(
                Entry(state.position + 1, "t", state.token, now, author, event, basis)
            )

    def names(self):
        return {each.name for family in self.collector.collect() for each in family.samples}

    def __getitem__(self, name):
        """Its samples' values, by their labels' values."""
        samples = (each for family in self.collector.collect() for each in family.samples)
        return {" ".join(x.labels.values()): x.value for x in samples if x.name == name}
