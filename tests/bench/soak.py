"""Real processes under changing demand, rolls and random kills. Exits with 1 if a rule breaks.

Each service has two replicas. One is killed and started again. The other is only frozen now and
then, so that it both loses its lease and lives long enough to show a leak.
"""

import argparse
import asyncio
import os
import random
import signal
import statistics
import subprocess
import time
from pathlib import Path

from services.sandbox import manifests, servers
from services.sandbox.autoscaler import SERVICES, TIDEMARK, Autoscaler, clean_environment
from services.sandbox.clusterapi import Behaviour, Cause
from services.sandbox.control_plane import control_plane
from services.sandbox.processes import Processes
from services.sandbox.stage import open_stage, until
from tests.bench import rig
from tests.bench.figures import Figure, report
from tests.e2e.harness import leftovers, work
from tests.e2e.replays import replay_logs

GROUPS = ("red", "green")
MOST_NODES = 8
TURN_S = 8
FROZEN_S = 12
FLAGS = (
    "--address=127.0.0.1:0",
    "--scale-down-unneeded-time=5s",
    "--scale-down-delay-after-add=0s",
    "--scale-down-delay-after-failure=5s",
    "--unremovable-node-recheck-timeout=5s",
    "--node-delete-delay-after-taint=2s",
    "--max-drain-parallelism=2",
    "--retention=5m",
)
POLICIES = "defaults: {max-node-age: 3m, canary-time: 5s, consolidate: true, move-after: 1m}"


class Soak:
    def __init__(self, stage, processes, store, rng):
        self._stage, self._rng = stage, rng
        (config := processes.folder / "tidemark.yaml").write_text(POLICIES)
        flags = [*FLAGS, *store, f"--kubeconfig={stage.kubeconfig}", f"--config={config}"]

        def replica(name, service):
            command = [*TIDEMARK, "run", service, *flags]
            return Autoscaler(processes, processes.folder, {f"{name}-{service}": command})

        self.victims = [replica("victim", service) for service in SERVICES]
        self.veterans = [replica("veteran", service) for service in SERVICES]
        self.apps = {group: work(group, 0, group, cpu="1300m") for group in GROUPS}
        self.replicas = dict.fromkeys(GROUPS, 0)
        self.memory = []
        self.largest = self.freezes = 0

    async def run(self, seconds):
        for group, app in self.apps.items():
            await self._stage.add_group(group, size=(0, MOST_NODES))
            await self._stage.create(app, manifests.disruption_budget(group, max_unavailable=1))
        for each in (*self.victims, *self.veterans):
            each.start()
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            await asyncio.sleep(self._rng.uniform(0, 2 * TURN_S))
            await self._rng.choice([self._shift, self._shift, self._kill, self._freeze])()
            self._observe()

    def is_settled(self):
        stage = self._stage
        return not leftovers(stage) and all(
            len(stage.running(group)) == pods
            and stage.replicas(group) == len(stage.nodes(group))
            and len(stage.nodes(group)) == len({p.spec.node_name for p in stage.running(group)})
            for group, pods in self.replicas.items()
        )

    async def _shift(self):
        group = self._rng.choice(GROUPS)
        self.replicas[group] = self._rng.randint(0, 15)
        await self._stage.scale(self.apps[group], self.replicas[group])

    async def _kill(self):
        victim = self._rng.choice(self.victims)
        victim.kill()
        victim.start()

    async def _freeze(self):
        pid = self._rng.choice(self.veterans).children[0].popen.pid
        self.freezes += 1
        os.kill(pid, signal.SIGSTOP)
        try:
            await asyncio.sleep(FROZEN_S)
        finally:
            os.kill(pid, signal.SIGCONT)

    def _observe(self):
        for each in (*self.victims, *self.veterans):
            assert not each.crashed, each.crashed.last_words()
        self.largest = max(self.largest, *map(self._stage.replicas, GROUPS))
        self.memory.append([_resident_mib(each.children[0].popen.pid) for each in self.veterans])

    def growth_mib(self):
        """The most that any service grew by, from the second quarter of the run to the last."""
        quarter = max(1, len(self.memory) // 4)
        return max(
            statistics.median(samples[-quarter:]) - statistics.median(samples[quarter:][:quarter])
            for samples in zip(*self.memory, strict=True)
        )


def _resident_mib(pid):
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


async def benchmark(options):
    with (
        control_plane() as kubeconfig,
        servers.postgres() as postgres,
        servers.nats() as nats,
        Processes() as processes,
    ):
        database = f"--database={await postgres.create_database()}"
        subprocess.run([*TIDEMARK, "db", "upgrade", database], check=True, env=clean_environment())
        async with open_stage(kubeconfig, behaviour=Behaviour(boot_s=2)) as stage:
            store, rng = [database, f"--nats={nats.url}"], random.Random(options.seed)
            soak = Soak(stage, processes, store, rng)
            await soak.run(options.minutes * 60)
            settles = await until(soak.is_settled, rig.PATIENCE_S)
            deletions = stage.controllers.deletions
        for each in (*soak.victims, *soak.veterans):
            each.stop()
        replay_logs(processes.folder, [[database]])
    undrained = [each for each in deletions if each.cause != Cause.API or each.pods]
    assert not undrained, undrained
    assert settles, "pods, nodes or marks had not settled"
    return report(
        [
            Figure("kills", sum(each.kills for each in soak.victims), ""),
            Figure("freezes", soak.freezes, ""),
            Figure("machines deleted, all by name and drained", len(deletions), "", at_least=1),
            Figure("the largest count", soak.largest, "", MOST_NODES),
            Figure("growth of memory", max(0, soak.growth_mib()), "MiB", 10),
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    rig.run(benchmark, parser.parse_args())
