"""One autoscaler's week. Machines take two minutes to come, and a drain takes 30 s."""

import statistics
from datetime import timedelta
from typing import NamedTuple

from msgspec.structs import replace

from events.entries import Decision
from events.groups import Group, Template
from events.observations import GroupsChanged
from events.settings import Policies, PoliciesChanged, SettingsChanged
from services.decider import Decider
from services.forecast.whatif.actuator import Actuator
from services.forecast.whatif.cloud import Cloud
from services.forecast.whatif.machines import RecordedMachines
from services.forecast.whatif.tally import Tally
from services.forecast.world import World
from tests.bench.week import trace
from tests.bench.week.scheduler import Scheduler
from tests.unit.builders import Cluster, resources, seconds

FAMILIES = {"c": (2, 0.0425), "m": (4, 0.048), "r": (8, 0.063)}
"""GiB a core, and the price of a core for an hour: on demand, as of AWS's c6i, m6i and r6i."""
CORES = (4, 8, 16)
LONGEST_STEP = seconds(100)
BOOT, DRAIN = seconds(120), seconds(30)
MOST_ROUNDS = 1000


class Result(NamedTuple):
    cost: float
    p95_wait_s: float
    mean_wait_s: float
    evictions_a_pod_a_day: float
    moves: int
    given_up: int


def groups(tags):
    """The kubelet and the DaemonSets take 0.3 cores, 0.5 GiB and 5% of the memory."""
    return tuple(
        Group(
            f"{family}{cores}",
            *(0, 200, 0),
            Template(resources(cores - 0.3, cores * gib * 0.95 - 0.5, pods=110)),
            tags={"price": str(cores * price), **tags},
        )
        for family, (gib, price) in FAMILIES.items()
        for cores in CORES
    )


class Machines(RecordedMachines):
    usual_boot = BOOT


class Week:
    def __init__(self, tags, declared=None, boot=BOOT, teardown=DRAIN, **settings):
        cluster = Cluster(**settings)
        self.tally = Tally(cluster.state, cluster.now)
        self.world = world = World(cluster.state, cluster.now, self.tally.note)
        self.scheduler = Scheduler(world)
        recorded = Machines(world.state, world.now)
        recorded.usual_boot = boot
        cloud = Cloud(world, recorded, self.scheduler)
        self._actuator = Actuator(world, cloud, self.scheduler, teardown)
        self._decider = Decider()
        self._pod_days = 0
        self.moves = {}
        cloud.declare(GroupsChanged(declared or groups(tags)))

    def configure(self, tags, **settings):
        changed = SettingsChanged(replace(self.world.state.settings, **settings))
        self.world.append(changed, PoliciesChanged(Policies(tags)))

    def run(self, seed, days=7, is_steady=False):
        trace.play(self.world, self.scheduler, seed, days, is_steady)
        self.until(self.world.now + timedelta(days=days))
        measures, waits = self.tally.measures, self.scheduler.waits
        return Result(
            measures.cost,
            statistics.quantiles(waits, n=20)[-1],
            statistics.mean(waits),
            measures.evictions / self._pod_days,
            len(self.moves),
            sum(bool(move.end.setback) for move in self.moves.values()),
        )

    def until(self, end):
        world = self.world
        while world.now < end:
            world.confirm_view()
            wake_at = world.settle([self._decide], MOST_ROUNDS, self._act)
            assert wake_at != world.now, "the decider does not settle"
            soonest = min(filter(None, (wake_at, world.next_at, world.now + LONGEST_STEP, end)))
            self._pod_days += len(world.state.pods) * (soonest - world.now) / timedelta(days=1)
            self.moves |= {move.id: move for move in world.state.verdicts.moves.past[-10:]}
            world.now = soonest
        self.tally.run_to(end)

    def _decide(self, state, now):
        decision = self._decider.decide(state, now)
        assert self.world.append(*decision.events)
        return Decision((), decision.wake_at)

    def _act(self, clock):
        position = None
        while position != (position := self.world.state.position):
            self._actuator.act(clock)
            self.scheduler.schedule()
