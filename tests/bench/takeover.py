"""From a signal to a leader until its standby leads, for each role, at the default pace.

All is real: two processes a role, the API server, PostgreSQL and NATS. An actuator leads only once
it holds both the Kubernetes Lease and its lease in SQL.
"""

import argparse
import asyncio
import random
import signal
import sys
import time

from services.sandbox.autoscaler import SERVICES, TIDEMARK, Autoscaler
from services.sandbox.cluster import open_sandbox, until
from services.sandbox.control_plane import control_plane
from services.sandbox.processes import Processes
from store.database import open_database
from tests.bench.figures import Figure, report
from tests.bench.rig import PATIENCE_S
from tests.fakes import servers

TARGETS_S = {signal.SIGKILL: 10, signal.SIGTERM: 1}


def figures(samples=3):
    with (
        control_plane() as kubeconfig,
        servers.postgres() as postgres,
        servers.nats() as nats,
        Processes() as processes,
    ):
        return asyncio.run(_measure(kubeconfig, postgres, nats, processes, samples))


async def _measure(kubeconfig, postgres, nats, processes, samples):
    database = await postgres.create_database()
    flags = [f"--kubeconfig={kubeconfig}", f"--database={database}", f"--nats={nats.url}"]
    async with open_database(database, upgrade=True), open_sandbox(kubeconfig) as sandbox:
        await sandbox.add_group("workers", replicas=2)
        pairs = [Pair(processes, role, [*flags, "--address=127.0.0.1:0"]) for role in SERVICES]
        found = []
        for how, target_s in TARGETS_S.items():
            for pair in pairs:
                longest_s = max([await pair.take_over(how) for _ in range(samples)])
                work = f"the {pair.role}'s standby leads after {how.name}, worst of {samples}"
                found.append(Figure(work, longest_s, "s", target_s))
        return found


class Pair:
    def __init__(self, processes, role, flags):
        self.role = role
        self._processes = processes
        self._command = [*TIDEMARK, "run", role, *flags]
        self._started = 0
        self._leader = self._start()

    async def take_over(self, how):
        await _says(self._leader, '"leading"')
        standby = self._start()
        await _says(standby, '"started"')
        await asyncio.sleep(random.uniform(1, 3))  # Anywhere between two renewals.
        began = time.perf_counter()
        self._leader.popen.send_signal(how)
        await _says(standby, '"leading"')
        self._leader = standby
        return time.perf_counter() - began

    def _start(self):
        self._started += 1
        commands = {f"{self.role}-{self._started}": self._command}
        autoscaler = Autoscaler(self._processes, self._processes.folder, commands)
        autoscaler.start()
        return autoscaler.children[0]


async def _says(process, text):
    await until(lambda: text in process.output() or not process.running, PATIENCE_S)
    assert text in process.output(), process.last_words()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=3)
    sys.exit(not report(figures(parser.parse_args().samples)))
