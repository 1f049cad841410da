"""A short history of two clusters, appended at known times, for the SQL and web tests."""

import random
from datetime import timedelta
from itertools import count

from events import intents, outcomes, reasons, rolls
from events import observations as seen
from events.cluster import Node, Pod, PodPhase
from events.groups import Group, Machine, MachinePhase
from events.intents import FLOOR, Claim, ClaimKind, Hold
from events.verdicts import GroupPriced, NodesJudged, UnremovableNodes
from store.heads import LogPosition
from store.log import Log, Signature
from tests.unit.builders import NOON

WORKERS = "MachineDeployment/default/workers"
HOSTILE = '=cmd|<img src=x onerror="document.title=1">'


class Scribe:
    """Appends to one cluster's log, on a clock of its own. It is its log's database."""

    def __init__(self, database, cluster="default", at=NOON):
        self.read, self.write = database.read, database.write
        self.log, self.start, self.time = Log(self, cluster, random.Random()), at, at
        self.head, self._ids = LogPosition(0, ""), count(1)

    def now(self, _connection):
        return self.time

    def at(self, minutes):
        self.time = self.start + timedelta(minutes=minutes)
        return self

    async def say(self, who, *events, why=""):
        entries = await self.log.append(self.log.draft(events, Signature(who, why), self.head))
        self.head = LogPosition(entries[-1].position, entries[-1].token)

    async def see(self, *events):
        await self.say("watcher", *events)

    async def found(self, group, *names, price):
        await self.see(seen.GroupsChanged((Group(group, 0, 100, len(names)),)))
        await self.see(machines(group, *names), nodes(*names))
        await self.say(
            "decider", intents.GroupAdopted(group, len(names)), GroupPriced(group, price)
        )

    async def resize(self, group, before, after):
        write = f"w{next(self._ids)}"
        sent = outcomes.ResizeSent(group, write, before, after)
        await self.say("actuator", sent, outcomes.ResizeSettled(group, write, True))

    async def remove(self, group, name, size, reason, payer=FLOOR):
        key = (group, f"r{next(self._ids)}")
        request = intents.RemovalRequested(*key, name, "", f"node-{name}", payer, reason)
        await self.say("decider", request)
        await self.say(
            "actuator",
            outcomes.RemovalConfirmed(*key),
            outcomes.NodeTainted(*key),
            outcomes.DrainStarted(*key, ("shop/web-0",)),
            outcomes.NodeDrained(*key),
            outcomes.DeletionSent(*key, size, size - 1),
        )
        await self.see(seen.MachinesChanged(gone=(name,)), seen.NodesChanged(gone=(request.node,)))
        await self.say(
            "actuator", outcomes.MachineDeleted(*key, True), outcomes.RemovalFinished(*key)
        )

    async def foreign(self, group, before, after, by):
        write, until = f"f{next(self._ids)}", self.time + timedelta(minutes=10)
        await self.say(
            "actuator", outcomes.ForeignWriteSeen(group, write, before, after, by, until)
        )


def machines(group, *names, phase=MachinePhase.RUNNING):
    """As on AWS, only the provider's id tells a machine's node."""
    made = (Machine(name, group, phase=phase, provider_id=f"aws:///z/{name}") for name in names)
    return seen.MachinesChanged(tuple(made))


def nodes(*names, ready=True):
    made = (Node(f"node-{name}", NOON, f"aws:////{name}", ready=ready) for name in names)
    return seen.NodesChanged(tuple(made))


def pods(*names, on="", created=NOON):
    phase = PodPhase.BOUND if on else PodPhase.UNSCHEDULABLE
    return seen.PodsChanged(tuple(Pod(name, "s1", created, on, phase) for name in names))


async def tell(database):
    """Four hours of the cluster "default", whose scribe it returns, and a moment of "staging"."""
    scribe = Scribe(database)
    await scribe.found(WORKERS, "a", "b", price=0.5)
    await scribe.found("gpu", "g", price=3.0)
    for chapter in (_demand_comes_and_goes, _a_roll, _others_write, _what_stands):
        await chapter(scribe)
    await Scribe(database, "staging").at(30).found("spot", "s", price=0.1)
    return scribe


async def _demand_comes_and_goes(scribe):
    await scribe.at(10).see(pods("shop/web-1", "shop/web-2", "batch/job-1"))
    too_dear = reasons.PassedOver((reasons.Rejection(reasons.Outbid(), ("gpu",)),))
    why = (reasons.PodsPending({"s1": 3}), too_dear)
    await scribe.say("decider", intents.FloorRaised(WORKERS, 2, 4, why))
    await scribe.resize(WORKERS, 2, 4)
    await scribe.see(machines(WORKERS, "c", "d", phase=MachinePhase.COMING))
    await scribe.at(11).see(nodes("c", "d", ready=False), seen.PodsChanged(gone=("batch/job-1",)))
    await scribe.at(12).see(nodes("c"), pods("shop/web-1", on="node-c"))
    await scribe.at(14).see(nodes("d"), pods("shop/web-2", on="node-d"))
    await scribe.at(40).remove(WORKERS, "d", 4, reasons.Unneeded(120))


async def _a_roll(scribe):
    start = rolls.RollStarted(WORKERS, "roll-1", rolls.RollCause.REQUEST, "v2")
    await scribe.at(60).say("operator:alice", start, why="a new kernel")
    surge = Claim("surge", ClaimKind.ROLL, 1, "roll-1", "surge")
    await scribe.say("roller", intents.ClaimTaken(WORKERS, surge))
    await scribe.resize(WORKERS, 3, 4)
    await scribe.see(machines(WORKERS, "e"))
    await scribe.at(63).see(nodes("e"))
    await scribe.at(90).remove(WORKERS, "a", 4, reasons.Outdated("roll-1"), payer="surge")
    await scribe.say("roller", rolls.RollEnded(WORKERS, "roll-1"))


async def _others_write(scribe):
    await scribe.at(100).foreign(WORKERS, 3, 5, HOSTILE)
    await scribe.at(110).foreign(WORKERS, 5, 3, "argocd")
    await scribe.at(120).say("decider", GroupPriced("gpu", 1.0))
    await scribe.at(180).say("roller", intents.HoldPlaced("gpu", Hold("rollout", "eks: update")))


async def _what_stands(scribe):
    await scribe.at(200).see(pods("ml/train-0"))
    budget = UnremovableNodes(reasons.BudgetBlocks("shop/web-1", "shop/web"), ("node-b", "node-c"))
    held = UnremovableNodes(reasons.Needed(reasons.Need.HELD, "rollout"), ("node-g",))
    await scribe.at(240).say("decider", NodesJudged(("node-e",), (budget, held)))
