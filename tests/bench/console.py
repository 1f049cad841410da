"""The console in a real browser, at 5,000 nodes and 150,000 pods with a week of history.

Through the week, groups grow by five machines and later lose five, pods are replaced each minute,
prices change, and groups are held. Something is appended before each page is opened, so that no
answer comes from the server's cache. Making the log takes about seven minutes: see --keep.
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from statistics import median

from events import intents, outcomes, reasons
from events import observations as seen
from events.cluster import Node, Pod, PodPhase
from events.entries import Entry
from events.groups import Machine, MachinePhase
from events.shapes import TEMPLATE_HASH
from events.verdicts import GroupPriced, NodesJudged, PodsJudged, Unplaceable, UnremovableNodes
from services.history.cost.recorder import record_costs
from services.runtime.upkeep import ENTRY_WEIGHT, FEWEST_CHANGES
from services.sandbox.autoscaler import TIDEMARK, clean_environment
from services.sandbox.processes import Processes
from store import checkpoints, heads
from store.database import open_database
from store.log import Log
from tests.bench.figures import Figure, report
from tests.e2e import shop
from tests.e2e.browser import open_browser
from tests.e2e.story import Scribe
from tests.unit.builders import ZONE, Cluster, shape

NODES, PODS_A_NODE, GROUPS, SHAPES = 5000, 30, 100, 3000
MINUTES = 7 * 24 * 60
RESIZE_EVERY, RESIZE_BY, PODS_A_MINUTE = 5, 5, 20
START = datetime(2020, 1, 1, tzinfo=UTC)
RUNS = 3
PAGES = {
    "Nodes": "view=nodes",
    "Timeline, a day": "view=timeline",
    "Timeline, a week": "view=timeline&span=604800",
    "Cost, a week by group": "view=cost&span=604800",
    "Cost, a week by team": "view=cost&span=604800&by=label:team",
}
# Gives the time, on the page's clock, of the first frame after the view is whole, and how long
# after the last byte of the view's data that was.
DRAWN = """new Promise((done) => {
  const look = () => {
    const view = document.getElementById("view");
    const isWhole = view?.querySelector(".card") && view.ariaBusy === "false";
    if (!isWhole || view.querySelector(".loading")) return requestAnimationFrame(look);
    setTimeout(() => {
      const asked = performance.getEntriesByType("resource");
      const data = asked.filter((each) => /console.(?!pulse)/.test(each.name));
      const now = performance.now();
      done([now, now - Math.max(...data.map((each) => each.responseEnd))]);
    });
  };
  requestAnimationFrame(look);
})"""


class Week(Cluster):
    """Writes its log as it goes, with checkpoints spaced as the watcher spaces them."""

    def __init__(self, sql):
        self._sql, self._batch, self._weight, self._grown = sql, [], 0, None
        self._rng, self._serials = random.Random(0), count(1)
        super().__init__(check_cold=False)

    def append(self, *events, basis=None):
        state = self.state
        self.now = self.now if state.position else START
        for event in events:
            previous = state.token
            super().append(event)
            author = shop.usual_author(event)
            self._batch.append(
                Entry(state.position, state.token, previous, self.now, author, event)
            )
            self._weight += ENTRY_WEIGHT + len(getattr(event, "seen", ()))
            self._weight += len(getattr(event, "gone", ()))

    def flush(self):
        shop.write(self._sql, "default", self._batch)
        self._batch.clear()
        if self._weight >= FEWEST_CHANGES + len(self.state.pods):
            packed, self._weight = checkpoints.pack(self.state), 0
            checkpoints.save(self._sql, "default", self.state.position, self.now, packed)

    def play(self):
        rng, groups = self._rng, [f"workers-{n}" for n in range(GROUPS)]
        shapes = [self._shape(n) for n in range(SHAPES)]
        self._shapes = [seen.NamedShape(each.name, each) for each in shapes]
        self.append(seen.ShapesChanged(tuple(self._shapes)))
        for group in groups:
            self.group(group, cpu=16, memory=64, count=NODES // GROUPS, max_size=200)
            self.append(GroupPriced(group, 0.7, False))
            self._add_nodes(group, NODES // GROUPS)
        for minute in range(MINUTES):
            if minute % RESIZE_EVERY == 0:
                self._resize(rng.choice(groups), is_last=minute + RESIZE_EVERY >= MINUTES)
            if minute % 30 == 0:
                group = rng.choice(groups)
                self.append(GroupPriced(group, rng.randrange(50, 90) / 100, False))
                self.append(intents.HoldPlaced(group, intents.Hold("rollout", "an update")))
            elif minute % 30 == 4:
                self.append(intents.HoldLifted(group, "rollout"))
            self._replace_pods(rng.choice(groups))
            for _ in range(6):
                self.now += timedelta(seconds=10)
                self.confirm()
                self.append(NodesJudged())
            if minute % 60 == 0:
                self.flush()
        self.pods(shape(64), count=200)
        too_small = reasons.Rejection(
            reasons.Mismatch(reasons.Filter.RESOURCE, "cpu"), tuple(groups)
        )
        self.append(PodsJudged((Unplaceable(shape(64).name, (too_small,)),)))
        self.flush()

    def _shape(self, n):
        labels = {"app": f"service-{n}", "team": f"team-{n % 47}", TEMPLATE_HASH: "6d5f8"}
        cpu = self._rng.choice((0.2, 0.4, 0.5))
        return shape(cpu, 1, labels=labels, namespace=f"team-{n % 47}")

    def _pod(self, node):
        named = self._rng.choice(self._shapes)
        name = (
            f"{named.shape.namespace}/{named.shape.labels['app']}-6d5f8-{next(self._serials):05x}"
        )
        return Pod(name, named.name, self.now, node, PodPhase.BOUND)

    def _add_nodes(self, group, size):
        template, rng = self.state.groups[group].template, self._rng
        zones = {
            f"ip-10-{next(self._serials)}.ec2.internal": rng.choice(shop.ZONES) for _ in range(size)
        }
        running = {"phase": MachinePhase.RUNNING}
        self.put(
            "machines", *(Machine(n, group, node=n, zone=z, **running) for n, z in zones.items())
        )
        room = {"allocatable": template.allocatable}
        self.put("nodes", *(Node(n, self.now, labels={ZONE: z}, **room) for n, z in zones.items()))
        self.put("pods", *(self._pod(node) for node in zones for _ in range(PODS_A_NODE)))
        *busy, kept = zones
        no_room = reasons.NoRoom(next(iter(self.state.pods_on[kept])))
        verdicts = (reasons.Needed(reasons.Need.BUSY), tuple(busy)), (no_room, (kept,))
        self.append(NodesJudged(kept=tuple(UnremovableNodes(*each) for each in verdicts)))

    def _resize(self, group, is_last):
        """It grows, and the group that grew before shrinks."""
        if grown := self._grown:
            leaving = self._rng.sample(list(self.state.machines_in[grown]), RESIZE_BY)
            self.append(NodesJudged(tuple(leaving)))
            for name in leaving:
                self.delete(
                    request := self.request_removal(name, intents.FLOOR, reasons.Unneeded(120))
                )
                self.drop("pods", *self.state.pods_on[name])
                self.drop("machines", name)
                self.drop("nodes", name)
                self.append(outcomes.RemovalFinished(grown, request.id))
            self.change("groups", grown, count=self.state.intents[grown].count)
        if not is_last:
            floor, self._grown = self.state.intents[group].floor, group
            why = reasons.PodsPending({self._shapes[0].name: RESIZE_BY * PODS_A_NODE})
            self.append(intents.FloorRaised(group, floor, floor + RESIZE_BY, (why,)))
            self.resize(group)
            self._add_nodes(group, RESIZE_BY)

    def _replace_pods(self, group):
        nodes = self._rng.sample(list(self.state.machines_in[group]), PODS_A_MINUTE)
        gone = tuple(next(iter(self.state.pods_on[node])) for node in nodes)
        self.append(seen.PodsChanged(tuple(map(self._pod, nodes)), gone))


async def make(url):
    async with open_database(url, create=True) as database:
        await database.write(lambda sql: Week(sql).play())
        await record_costs(Log(database, "default", random.Random()))


async def measure(url):
    command = [*TIDEMARK, "web", f"--database={url}", "--address=127.0.0.1:0", "--json"]
    with Processes() as processes:
        async with open_database(url) as database, open_browser(1440, 900) as tab:
            scribe = Scribe(database, at=START + timedelta(minutes=MINUTES))
            scribe.head = await scribe.log.read(heads.read)
            web = processes.start("web", command, env=clean_environment())
            web.wait_until(lambda: "\n" in web.output())
            page = json.loads(web.output().splitlines()[0])["url"]

            async def draw(route):
                await scribe.say("decider", NodesJudged())
                await tab.visit("about:blank")
                await tab.visit(f"{page}#{route}")
                return await tab.until(DRAWN)

            async def middle(route):
                return map(median, zip(*[await draw(route) for _ in range(RUNS)], strict=True))

            began = time.monotonic()
            await draw("")
            found = [Figure("console: Now, as the server starts", time.monotonic() - began, "s")]
            await draw("view=timeline")  # By then, the server has read the week's verdicts.
            whole, _ = await middle("")
            found.append(Figure("console: Now, from opening the page", whole, "ms", 1000))
            for name, route in PAGES.items():
                whole, after = await middle(route)
                found.append(Figure(f"console: {name}, after its data", after, "ms", 300))
                found.append(Figure(f"console: {name}, from opening the page", whole, "ms"))
            whole, _ = await draw(f"view=nodes&at={(START + timedelta(days=3)).timestamp()}")
            found.append(Figure("console: Nodes four days ago, from opening", whole, "ms"))
            status = Path(f"/proc/{web.popen.pid}/status").read_text()
            peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
            assert tab.errors == []
            return [*found, Figure("console: the server's peak memory", peak, "MiB")]


def figures(path=None):
    with tempfile.TemporaryDirectory() as folder:
        path = path or Path(folder, "week.db")
        if not path.exists():
            asyncio.run(make(f"sqlite:///{path}"))
        return asyncio.run(measure(f"sqlite:///{path}"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="Make the log here, or use the one that is here.")
    raise SystemExit(not report(figures(parser.parse_args().keep)))
