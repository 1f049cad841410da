"""What goes wrong on every cloud. A subclass names its fake, and adds the faults of its own."""

from contextlib import nullcontext

from events.rolls import RollPhase
from services.roller_coordinator import requests
from services.roller_coordinator.holds import RUNAWAY_ROLLER
from tests.fakes.cloud import Cause, Launches, Pace
from tests.sim.cloud import outages
from tests.sim.cloud.rolls import AGE, RESCUE_S, roll_tags, unfinished_rolls
from tests.sim.cloud.witness import Transport, Witness
from tests.sim.cluster import fork
from tests.sim.kube.pods import workloads_on
from tests.sim.kube.storage import key_of
from tests.sim.people import Operator
from tests.sim.world import POOL, GroupView

ROLL = "tidemark.dev/roll"


class CloudWorld:
    fake = None
    """The subclass of `FakeCloud`."""

    def __init__(self, sim):
        self.sim = sim
        self.rng = rng = fork(sim.rng)
        self.cloud = cloud = self.fake(
            sim.cluster.kube,
            now=sim.cluster.now,
            rng=fork(rng),
            pods_on=lambda node: [key_of(pod) for pod in workloads_on(sim.cluster.storage, node)],
            pace=Pace(join_s=rng.choice([20, 45]), shutdown_s=rng.choice([2, 2, 25])),
            loop=sim.loop,
        )
        cloud.api_faults.stale_s = rng.choice([0, cloud.pace.lag_s / 2, cloud.pace.lag_s])
        self.writes = cloud.writes
        self.witness = Witness(sim, cloud)
        self._operator = operator = Operator(sim, fork(rng))
        sim.loop.spawn(cloud.run())
        self.faults = {
            self.edit_count: 3,
            self.lose_machine: 2,
            self.break_launches: 3,
            self.cut_cloud: 1,
            self.spoil_cloud: 3,
            operator.claim: 2,
        }
        if cloud.rolls:
            self.faults |= {self.release: 6, self.roll_out: 2, operator.command_roll: 3}

    def draw_fields(self):
        """The further fields of a seed's next group."""
        return {}

    def populate(self):
        rng = self.rng
        for name in ("red", "green")[: rng.randint(1, 2)]:
            least = rng.choice([0, 0, 1])
            fields = {
                "pool": rng.choice(["general", "general", "batch", "gpu"]),
                "cores": rng.choice([2, 4]),
                "min_size": least,
                "max_size": rng.randint(4, 7),
                "zones": (rng.choice(self.cloud.zones),),
                "tags": roll_tags(rng) if self.cloud.rolls and rng.random() < 0.7 else {},
            }
            self.add_group(name, rng.randint(least, 3), **fields | self.draw_fields())

    def add_group(self, name, count, pool="general", **fields):
        taints = [{"key": pool, "effect": "NoSchedule"}] if pool == "gpu" else []
        return self.cloud.add_group(name, count, labels={POOL: pool}, taints=taints, **fields)

    def provider(self, process):
        transport = Transport(self.witness, process)
        return lambda context: nullcontext(self.cloud.provider(transport, context))

    def groups(self):
        return [
            GroupView(
                name,
                group.desired,
                group.min_size,
                group.max_size,
                [each.node if each.joined else "" for each in group.counted],
                group.cores * 1000,
                group.labels,
                group.taints,
                self.shrinks(group),
            )
            for name, group in self.cloud.groups.items()
        ]

    def shrinks(self, group):
        """Whether an empty node of the group must go in the end."""
        return True

    def heal(self):
        for group in self.cloud.groups.values():
            group.tags.pop(AGE, None)
            for machine in group.machines.values():
                machine.protected = False
            if len(group.counted) > group.desired:
                # Whoever lowered the count past protected machines tries again.
                self.cloud.reconcile(group)
            self.cloud.change(group)
            for turn in (1, 2, 3):
                self.sim.loop.after(turn * RESCUE_S, self._rescue, group.name)

    def leftovers(self):
        def is_due(name):
            return ROLL in self.cloud.groups[name].tags and self.cloud.groups[name].outdated

        return list(unfinished_rolls(self.sim.auditor.state, is_due))

    def edit_count(self, name):
        group = self.cloud.groups[name]
        count = group.desired + self.rng.choice([-2, -1, -1, 1, 1, 2])
        self.cloud.set_count(group, min(max(count, group.min_size), group.max_size))

    def lose_machine(self, name):
        if machines := self.cloud.groups[name].counted:
            self.cloud.end(self.rng.choice(machines), Cause.LOST)

    def protect_machine(self, name):
        """Not among `faults` by itself, since not every cloud has protection."""
        if machines := [each for each in self.cloud.groups[name].counted if each.joined]:
            self.rng.choice(machines).protected = True
            self.cloud.change(self.cloud.groups[name])

    def break_launches(self, name):
        fault = self.rng.choice([Launches.STOCK_OUT, Launches.OVER_QUOTA, Launches.NEVER_JOIN])
        self.set_for_a_while(name, "launches", fault, Launches.FINE, longest_s=600)

    def release(self, name):
        self.cloud.release(self.cloud.groups[name])

    def roll_out(self, name):
        if not self.cloud.groups[name].rolling:
            self.cloud.roll_out(self.cloud.groups[name], self.rng.choice([20, 60]))

    def cut_cloud(self, _name):
        outages.cut(self.sim, self.witness.link)

    def spoil_cloud(self, _name):
        outages.spoil(self.sim, self.rng, self.witness.link, self.cloud.api_faults)

    def set_for_a_while(self, name, field, value, usual, longest_s=200):
        def assign(value):
            self.cloud.change(self.cloud.groups[name], **{field: value})

        self.sim.during(assign, value, usual, longest_s)

    def _rescue(self, name):
        intent = self.sim.auditor.state.intents.get(name)
        if intent and intent.roll and intent.roll.phase is not RollPhase.RUNNING:
            self._operator.ask(name, requests.resume_roll)
            self.sim.allow_time()
        if intent and RUNAWAY_ROLLER in intent.holds:
            # A person's edits can earn this hold. It ends once no machine is outdated.
            group = self.cloud.groups[name]
            for machine in group.outdated:
                machine.revision = group.revision
            self.cloud.change(group)
            self.sim.allow_time()
