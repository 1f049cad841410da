"""A directed run: one group, and a workload that fills its nodes."""

from contextlib import contextmanager
from datetime import timedelta

from msgspec.structs import replace

from services.sandbox.aws import Cause
from services.sandbox.aws.account import CapacityGauge
from tests.sim.aws.rolls import TAGGED
from tests.sim.kube.pods import is_serving, node_of, taints_of, tolerates
from tests.sim.simulation import Simulation

PATIENCE_S = 3600
SETTLE_S = 960
"""A node's last Event may be held back for ten minutes, and the quiet only begins after it."""


class Shop:
    """`pods` and `scale` count in nodes' worth, of `per_node` pods each."""

    def __init__(self, sim, pods, roller, per_node=1, stop_s=1, max_unavailable=None, **options):
        self._per_node = per_node
        self.sim, self.cloud, self.storage = sim, sim.world.cloud, sim.cluster.storage
        self.group = sim.world.add_group("web", pods, roller, **options)
        self.gauge = CapacityGauge(pods)
        cpu = f"{3000 // per_node}m"
        sim.demand.add("shop", pods * per_node, cpu, stop_s=stop_s, max_unavailable=max_unavailable)
        for plural in ("pods", "nodes"):
            self.storage.listeners[plural].append(self._measure)

    @property
    def running(self):
        return sum(map(is_serving, self.storage["pods"].values()))

    @property
    def outdated(self):
        return sum(map(self.group.outdates, self.group.instances.values()))

    @property
    def intent(self):
        return self.sim.auditor.state.intents.get("web")

    def events(self, kind):
        return [entry.event for entry in self.sim.auditor.entries if isinstance(entry.event, kind)]

    def undrained(self):
        """aws-asg-roller evicts the pods of a node that it names, and does not wait for them."""
        ends = [(each.cause, each.caller) for each in self.cloud.scaling.terminations if each.pods]
        return [each for each in ends if each != (Cause.NAMED, TAGGED)]

    def scale(self, pods):
        self.gauge.demand = pods
        self.sim.demand.scale("shop", pods * self._per_node)

    def rests_at(self, count):
        is_served = self.running == count * self._per_node
        return is_served and self.group.desired == len(self.group.instances) == count

    def wait(self, seconds):
        self.sim.loop.run_until(self.sim.loop.now + seconds)

    def until(self, condition, step_s=1, patience_s=PATIENCE_S):
        deadline = self.sim.loop.now + patience_s
        while not condition():
            assert self.sim.loop.now < deadline, "\n".join(self.sim.trace.lines(40))
            self.wait(step_s)

    def settle(self):
        """Every check of a random run's end."""
        self.sim.calm_at = self.sim.loop.now
        self.sim.settle(until=self.sim.loop.now + SETTLE_S)

    def _measure(self, _change):
        serving = {node_of(pod) for pod in self.storage["pods"].values() if is_serving(pod)}
        nodes = self.storage["nodes"].items()
        usable = [
            n for n, node in nodes if n in serving or tolerates({"spec": {}}, taints_of(node))
        ]
        self.gauge.observe(len(serving), len(usable))


@contextmanager
def open_shop(roller, *, pods=6, seed=0, layout=None, settings=None, pace=None, **options):
    """With an empty `layout`, no Tidemark runs."""
    with Simulation(seed, "aws") as sim:
        sim.calm_at = float("inf")
        shop = Shop(sim, pods, roller, **options)
        fleet = sim.fleet
        fleet.layout = fleet.layout if layout is None else layout
        fleet.pace = pace or fleet.pace
        unneeded = {"scale_down_unneeded_time": timedelta(minutes=1)}
        fleet.settings = replace(fleet.settings, **unneeded | (settings or {}))
        shop.until(lambda: shop.rests_at(pods))
        fleet.start()
        shop.until(lambda: shop.intent or not fleet.layout)
        shop.wait(30)
        yield shop
