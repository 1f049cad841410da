"""What can go wrong in any world. Each fault befalls one process, or one group."""

from functools import partial

from events.entries import KINDS
from events.ledger import GroupEvent

WATCHED = ("pods", "nodes", "machines", "machinesets", "machinedeployments")
APPENDS = tuple(tag for tag, kind in KINDS.items() if issubclass(kind, GroupEvent))
WRITES = ("PATCH nodes", "POST eviction", "PATCH leases", "_changed", "take_lease", "checkpoint")
"""With the appends and a world's own, every kind of write that Tidemark makes."""


def set_database_down(sim, down):
    sim.database.link.down = down
    sim.referee.database_is(down)


class ProcessFaults:
    def __init__(self, sim, rng):
        self._sim = sim
        self._rng = rng
        self.weights = {self.kill: 6, self.terminate: 1, self.freeze: 4}

    def kill(self, process):
        self._sim.fleet.kill(process, self._rng.choice([0.5, 5, 40, 150]))

    def terminate(self, process):
        process.terminate()

    def freeze(self, process):
        lease_s = self._sim.fleet.pace.lease_s
        seconds = self._rng.choice([3, lease_s * 0.8, lease_s * 1.5, lease_s + 130])
        process.freeze(self._sim.within_storm(seconds))


class CallFaults:
    """These befall one write, and so only traps can bring them."""

    def __init__(self, sim, rng):
        self._sim = sim
        self._rng = rng
        self.weights = {self.lose_answer: 4, self.delay: 2}

    def lose_answer(self, call):
        call.answer_lost = True

    def delay(self, call):
        """Past its sender's patience, now and then."""
        call.delay_s = self._rng.choice([1, 6, 20, 50])


class SystemFaults:
    def __init__(self, sim, rng):
        self._sim = sim
        self._rng = rng
        self._network = sim.cluster.network
        self._storage = sim.cluster.storage
        self.weights = {
            self.lose_messages: 2,
            self.disorder_messages: 2,
            self.cut_api: 1,
            self.spoil_api: 2,
            self.lag_watch: 3,
            self.break_watches: 2,
            self.expire_watches: 2,
            self.cut_database: 2,
            self.spoil_database: 2,
            self.rewind_database: 2,
            self.step_database_clock: 1,
            self.decide_slowly: 2,
            self.bind_late: 2,
            self.land_pod: 3,
            self.kill_node: 2,
            self.mark_node: 1,
            self.delete_node: 0.5,
        }

    def lose_messages(self, _group):
        self._set(self._sim.broker, "loss", self._rng.choice([0.3, 1]))

    def disorder_messages(self, _group):
        self._set(self._sim.broker, "disorder_s", self._rng.choice([0.1, 5, 60]))

    def cut_api(self, _group):
        self._set(self._network.link, "down", True)
        self._network.break_watches("cut")

    def spoil_api(self, _group):
        link = self._network.link
        ways = [(link, "loss", 0.4), (link, "slow_s", 3), (self._network, "throttled", 0.3)]
        self._set(*self._rng.choice(ways))

    def lag_watch(self, _group):
        plural, lags = self._rng.choice(WATCHED), self._network.lag_s
        self._sim.during(lambda s: lags.update({plural: s}), self._rng.choice([1, 4, 25]), 0)

    def break_watches(self, _group):
        self._network.break_watches(self._rng.choice(["cut", "ended", "silent"]), share=0.5)

    def expire_watches(self, _group):
        self._network.break_watches("cut")
        self._storage.compact()

    def cut_database(self, _group):
        """For long, and with new demand, so that Tidemark must grow without it."""
        sim, app = self._sim, self._rng.choice(self._sim.demand.lasting())
        sim.during(partial(set_database_down, sim), True, False, longest_s=600)
        sim.demand.scale(app["metadata"]["name"], min(app["spec"]["replicas"] + 3, 9))

    def spoil_database(self, _group):
        self._set(self._sim.database.link, *self._rng.choice([("loss", 0.3), ("slow_s", 2)]))

    def rewind_database(self, _group):
        """To a backup that is taken now or, rarely, to nothing."""
        database = self._sim.database
        backup = database.empty if self._rng.random() < 0.1 else database.back_up()

        def restore():
            self._sim.trace("the database is restored")
            database.restore(backup)

        self._sim.loop.after(self._sim.within_storm(self._rng.choice([0.2, 7, 60, 400])), restore)

    def step_database_clock(self, _group):
        """Tidemark reads no other wall clock, so this also sets it apart from the cluster's."""
        self._sim.database.skew_s += self._rng.choice([-200, -20, -3, 3, 20, 200, 3600])

    def decide_slowly(self, _group):
        """For longer than a lease, now and then."""
        seconds = self._rng.choice([1, 5, self._sim.fleet.pace.lease_s * 1.5])
        self._set(self._sim.loop, "thread_s", seconds)

    def bind_late(self, _group):
        scheduler = self._sim.cluster.scheduler
        self._set(scheduler, "binding_s", self._rng.choice([3, 12, 30]), usual=0.02)

    def land_pod(self, group):
        """A pod that was scheduled just before its node was tainted."""
        nodes = self._storage["nodes"]
        standing = [node for node in self._nodes_of(group) if node in nodes]
        marked = [node for node in standing if self._sim.referee.is_being_removed(node)]
        demand = self._sim.demand
        for node in marked[:1]:
            owner = self._rng.choice(demand.lasting())
            after_s = self._rng.choice([0.01, 2, 6, 12])
            if demand.land(owner, node, self._sim.referee.marked_at[node], after_s):
                self._sim.referee.tally["replicas that land on a tainted node"] += 1
                demand.scale(owner["metadata"]["name"], owner["spec"]["replicas"] + 1)

    def kill_node(self, group):
        if nodes := self._nodes_of(group):
            node, cluster = self._rng.choice(nodes), self._sim.cluster
            self._sim.during(lambda ready: cluster.set_ready(node, ready), False, True, 900)

    def delete_node(self, group):
        """A person deletes the Node, and its machine stays."""
        if nodes := [each for each in self._nodes_of(group) if each in self._storage["nodes"]]:
            self._storage.delete("nodes", self._rng.choice(nodes))

    def mark_node(self, group):
        """A person cordons a node for a while."""

        def cordon(value):
            if node in self._storage["nodes"]:
                self._storage.patch("nodes", node, {"spec": {"unschedulable": value}})

        if nodes := self._nodes_of(group):
            node = self._rng.choice(nodes)
            self._sim.during(cordon, True, None, longest_s=900)

    def _nodes_of(self, name):
        return [
            n for group in self._sim.world.groups() if group.name == name for n in group.nodes if n
        ]

    def _set(self, target, field, value, usual=0):
        self._sim.during(lambda value: setattr(target, field, value), value, usual)
