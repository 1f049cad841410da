"""A cluster on paper whose events are kept, and can be stored as a real log in memory."""

import random
import sqlite3
from functools import cache

import sqlalchemy as sa
from msgspec.structs import replace

from events import outcomes
from events.entries import Basis, Entry
from events.state import State
from services import decider
from store import checkpoints, heads, projections, rows, schema, tables
from store.log import Log
from tests.unit.builders import Cluster


class Diary(Cluster):
    def __init__(self, **settings):
        self.entries = []
        super().__init__(check_cold=False, **settings)

    def append(self, *events, author="watcher", basis=None, note=""):
        for event in events:
            position = self.state.position + 1
            entry = Entry(
                position, f"t{position}", self.state.token, self.now, author, event, basis, note
            )
            self.entries.append(entry)
            self.state.apply(entry)

    def settle(self):
        said = []
        while events := self.decide().events:
            basis = Basis(self.state.position, self.now, decider.LOGIC)
            self.append(*events, author="decider", basis=basis)
            said += events
        return said

    def append_as_actuator(self, act):
        first = len(self.entries)
        act()
        self.entries[first:] = [replace(each, author="actuator") for each in self.entries[first:]]

    def idle(self, span):
        """Time passes under a watcher that is alive, and nobody decides."""
        end = self.now + span
        while self.now < end:
            self.now = min(end, self.now + span / 12)
            self.confirm()

    def carry_out_removals(self):
        self.settle()
        for removal in self.state.removals():
            request = removal.request
            self.append_as_actuator(lambda request=request: self._remove(request))
            self.drop("pods", *self.state.pods_on[request.node])
            self.drop("nodes", request.node)
            self.drop("machines", request.machine)
            self.change("groups", request.group, count=self.state.intents[request.group].count)

    def _remove(self, request):
        key, count = (request.group, request.id), self.state.intents[request.group].count
        self.append(
            outcomes.RemovalConfirmed(*key),
            outcomes.NodeTainted(*key),
            outcomes.DrainStarted(*key, request.pods),
            outcomes.NodeDrained(*key),
            outcomes.DeletionSent(*key, count, count - 1),
            outcomes.MachineDeleted(*key, lowered=True),
            outcomes.RemovalFinished(*key),
        )

    def log(self, pruned_to=0, without=()):
        """It replaces the log that was last made."""
        connection, last = _emptied(), self.entries[-1]
        heads.lock(connection, "default", "log")
        projections.project(connection, "default", self.entries)
        rows.insert(connection, "default", self.entries)
        heads.update(connection, "default", position=last.position, token=last.token)
        if pruned_to:
            state = State()
            for entry in self.entries[:pruned_to]:
                state.apply(entry)
            checkpoints.save(connection, "default", pruned_to, state.at, checkpoints.pack(state))
        position = tables.events.c.position
        connection.execute(
            sa.delete(tables.events).where((position <= pruned_to) | position.in_(without))
        )
        return Log(_InMemory(connection, self.now), "default", random.Random())


class _InMemory:
    def __init__(self, connection, now):
        self._connection, self._now = connection, now

    async def read(self, work):
        return work(self._connection)

    def now(self, _connection):
        return self._now


@cache
def _migrated():
    connection = sa.create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(":memory:")
    ).connect()
    schema.upgrade(connection)
    connection.commit()
    return connection


def _emptied():
    _migrated().rollback()
    return _migrated()
