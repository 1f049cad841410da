"""Six hours of a shop's cluster, for the console's tests. The real decider sizes its groups."""

from datetime import UTC, datetime, timedelta
from itertools import count

from events import intents, outcomes, reasons, rolls
from events import observations as seen
from events.cluster import Pod, PodPhase
from events.entries import Entry
from events.groups import Machine
from events.intents import Claim, ClaimKind, Hold
from events.ledger import Stage
from events.orders import Pause, PauseOrdered
from events.shapes import TEMPLATE_HASH
from events.workloads import OptedOut, WorkloadSlept, WorkloadWoke
from services.common.roles import Role
from services.history.cost.recorder import record_costs
from store import heads, projections, rows
from tests.e2e.story import HOSTILE
from tests.unit.builders import ZONE, Cluster, minutes, selector, shape

WEB, BATCH, GPU = (f"MachineDeployment/prod/{name}" for name in ("web", "batch", "gpu"))
MAILER = "Deployment/shop/mailer"
END = datetime(2020, 3, 4, 18, tzinfo=UTC)
LENGTH = timedelta(hours=6)
ZONES = ("eu-west-1a", "eu-west-1b", "eu-west-1c")


class Shop(Cluster):
    """Plays the watcher, the actuator, the provider and the scheduler, and keeps each entry."""

    def __init__(self, start):
        self.entries, self.start, self._author = [], start, None
        self._serials, self._pools = count(1), {}
        super().__init__(check_cold=False)

    def append(self, *events, basis=None):
        self.now = self.now if self.entries else self.start
        for event in events:
            previous = self.state.token
            super().append(event)
            who, note = self._author or (usual_author(event), "")
            place = self.state.position, self.state.token, previous
            self.entries.append(Entry(*place, self.now, who, event, note=note))

    def say(self, who, *events, why=""):
        self._author = who, why
        self.append(*events)
        self._author = None

    def at(self, minute):
        return self.start + minutes(minute)

    def until(self, minute):
        while self.now < self.at(minute):
            self.settle()
            self.act()
            self.now = min(self.at(minute), self.now + timedelta(seconds=100))
            self.confirm()

    def found(self, group, size, price, **fields):
        machines = [self.launch(group) for _ in range(size)]
        self.group(group, count=size, price=price, **fields)
        for machine in machines:
            self.boot(machine)

    def launch(self, group):
        taken = [each.zone for each in self.state.machines_in[group].values()]
        name = f"{group.rpartition('/')[2]}-{next(self._serials):03}"
        self.put("machines", Machine(name, group, zone=min(ZONES, key=taken.count)))
        return name

    def boot(self, name):
        machine = self.state.machines[name]
        labels = self.state.groups[machine.group].template.labels
        self.join(name, labels={**labels, ZONE: machine.zone})

    def end(self, name):
        for pod in list(self.state.pods_on[name]):
            self.change("pods", pod, node="", phase=PodPhase.UNSCHEDULABLE)
        self.drop("machines", name)
        self.drop("nodes", name)

    def deploy(self, app, replicas, group, cpu=1, **fields):
        """Scales the Deployment "namespace/name"."""
        namespace, _, name = app.partition("/")
        labels = {"app": name, "team": namespace, TEMPLATE_HASH: "6d5f8"}
        placement = {"namespace": namespace, "node_terms": (selector(group=group),)}
        made = shape(cpu, 3 * cpu, labels=labels, **placement, **fields)
        self._pools[made.name] = group
        have = [each.name for each in self.state.pods.values() if each.shape == made.name]
        names = (f"{app}-6d5f8-{next(self._serials):05}" for _ in range(replicas - len(have)))
        new = tuple(Pod(each, made.name, self.now, phase=PodPhase.UNSCHEDULABLE) for each in names)
        self.append(seen.ShapesChanged((seen.NamedShape(made.name, made),)))
        self.append(seen.PodsChanged(new, tuple(sorted(have)[replicas:])))
        self.schedule()

    def act(self):
        state = self.state
        for machine in [each for each in state.machines.values() if not each.node]:
            self.boot(machine.name)
        for removal in state.removals():
            if removal.stage is Stage.REQUESTED:
                self.remove(removal.request)
        for group, intent in list(state.intents.items()):
            if intent.desired > intent.count:
                self.resize(group)
            for _ in range(state.intents[group].count - len(state.machines_in[group])):
                self.launch(group)
        self.schedule()

    def remove(self, request):
        self.delete(request)
        self.change("groups", request.group, count=self.state.intents[request.group].count)
        self.end(request.machine)
        self.append(outcomes.RemovalFinished(request.group, request.id))

    def schedule(self):
        state = self.state

        def free(node):
            used = (state.shape_of(pod).requests["cpu"] for pod in state.pods_on[node].values())
            return state.nodes[node].allocatable["cpu"] - sum(used)

        for pod in list(state.pods_on[""].values()):
            nodes = (m.node for m in state.machines_in[self._pools[pod.shape]].values() if m.node)
            fitting = [n for n in nodes if free(n) >= state.shape_of(pod).requests["cpu"]]
            if fitting:
                self.bind(pod.name, min(fitting, key=free))

    def foreign_write(self, group, by, change):
        before, write = self.state.intents[group].count, f"f{next(self._serials)}"
        until = self.now + minutes(10)
        self.append(outcomes.ForeignWriteSeen(group, write, before, before + change, by, until))
        self.change("groups", group, count=before + change)


def usual_author(event):
    if isinstance(getattr(event, "reason", None), reasons.Outdated):
        return "roller"
    module = type(event).__module__.rpartition(".")[2]
    return {"observations": "watcher", "outcomes": "actuator"}.get(module, "decider")


def six_hours(end=END, writer=HOSTILE):
    """`writer` is the name under which someone else resizes a group."""
    shop = Shop(end - LENGTH)
    shop.found(WEB, 3, 0.192, min_size=2, max_size=20)
    shop.found(BATCH, 2, 0.384, cpu=8, memory=32, max_size=10)
    shop.found(GPU, 1, None, cpu=8, memory=64, min_size=1, max_size=2)
    shop.deploy("shop/storefront", 7, WEB)
    shop.deploy("payments/ledger", 3, WEB, cpu=1.25)
    shop.deploy("data/etl", 5, BATCH, cpu=2.5)
    shop.deploy("ml/notebook", 1, GPU, cpu=2)
    _a_rush(shop)
    _a_roll(shop)
    _others_write(shop, writer)
    _what_stands(shop)
    return shop


def _a_rush(shop):
    shop.until(20)
    shop.say("decider", WorkloadSlept(MAILER, False, 1, 0.006))
    shop.until(30)
    shop.deploy("shop/storefront", 15, WEB)
    shop.until(50)
    shop.say("decider", WorkloadWoke(MAILER, 2, (OptedOut(),)))
    shop.deploy("shop/storefront", 27, WEB)
    shop.deploy("data/etl", 11, BATCH, cpu=2.5)
    shop.until(90)
    shop.deploy("shop/storefront", 11, WEB)
    shop.until(130)


def _a_roll(shop):
    old = list(shop.state.machines_in[WEB])
    start = rolls.RollStarted(WEB, "roll-1", rolls.RollCause.REQUEST, "")
    shop.say("operator:platform", start, why="a new kernel")
    for number, machine in enumerate(old):
        surge = Claim(f"surge-{number}", ClaimKind.ROLL, 1, "roll-1", "surge")
        shop.say("roller", intents.ClaimTaken(WEB, surge))
        shop.until(minute := (shop.now - shop.start) / minutes(1) + 9)
        shop.remove(shop.request_removal(machine, surge.id, reasons.Outdated("roll-1")))
        shop.schedule()
        if number == 1:
            shop.say("operator:on-call", rolls.RollPaused(WEB, "roll-1"), why="checkout is slow")
            shop.until(minute := minute + 25)
            shop.say("operator:on-call", rolls.RollResumed(WEB, "roll-1"))
        shop.until(minute + 5)
    shop.say("roller", rolls.RollEnded(WEB, "roll-1"))


def _others_write(shop, writer):
    shop.until(230)
    shop.change("groups", BATCH, price=10.0 if writer == HOSTILE else 0.42)
    shop.say("roller", intents.HoldPlaced(BATCH, Hold("rollout", "eks: an update of the nodes")))
    shop.foreign_write(BATCH, writer, +1)
    shop.until(250)
    shop.end(next(iter(shop.state.machines_in[BATCH])))
    shop.foreign_write(BATCH, "eks", -1)
    shop.schedule()
    shop.until(265)
    shop.say("roller", intents.HoldLifted(BATCH, "rollout"))


def _what_stands(shop):
    shop.budget(0, "payments/ledger", app="ledger")
    shop.deploy("shop/storefront", 23, WEB)
    shop.deploy("payments/ledger", 6, WEB, cpu=1.25)
    shop.until(300)
    shop.deploy("shop/storefront", 13, WEB)
    shop.until(340)
    shop.deploy("ml/trainer", 2, GPU, cpu=24)
    pause = Pause("operator:ml-team", "a benchmark is running", since=shop.now)
    shop.say("operator:ml-team", PauseOrdered(GPU, pause))
    hold = Hold("paused", f"paused by {pause.who}: {pause.why}")
    shop.say("roller", intents.HoldPlaced(GPU, hold))
    shop.until(354)
    shop.deploy("data/etl", 7, BATCH, cpu=2.5)
    shop.until(360)
    shop.settle()


def write(connection, cluster, entries):
    heads.lock(connection, cluster, "shop")
    projections.project(connection, cluster, entries)
    rows.insert(connection, cluster, entries)
    heads.update(connection, cluster, position=entries[-1].position, token=entries[-1].token)


async def save(shop, log):
    """As a Tidemark that is still running would have left it."""
    await log.database.write(lambda sql: write(sql, log.cluster, shop.entries))
    await record_costs(log)
    for role in Role:
        await log.take_lease(role, "a process", timedelta(hours=1))
