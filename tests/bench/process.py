"""The whole `tidemark run` process, on SQLite: its memory, its idle CPU and its throughput.

It reads the process' own accounts in /proc, so it needs Linux.
"""

import asyncio
import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from services.sandbox.autoscaler import Autoscaler
from services.sandbox.cluster import until
from services.sandbox.processes import Processes
from tests.bench.figures import Figure
from tests.bench.fleet import Fleet, pending_pod
from tests.bench.rig import DEFAULT_COMMAND, PATIENCE_S
from tests.bench.server import Server

CALM_S = 30
CHANGES = 60_000
OFFERED_A_SECOND = 5000
CHANGES_A_BATCH = 100


def figures():
    small, medium, large = (asyncio.run(measure(nodes)) for nodes in (500, 1000, 5000))
    return [
        Figure(
            "pod changes through watcher, log and decider, 5,000 nodes",
            large["rate"],
            "a CPU-second",
            at_least=5000,
        ),
        Figure("memory at 1,000 nodes and 30,000 pods", medium["memory"], "MiB", 180),
        Figure("memory at 5,000 nodes and 150,000 pods", large["memory"], "MiB", 400),
        Figure("the same at its peak, under those changes", large["peak"], "MiB"),
        Figure("ten times the cluster: memory", large["memory"] / small["memory"], "times", 12),
        Figure("CPU over a calm 1,000-node cluster", medium["calm"], "% of a core", 1),
        Figure("first start at 5,000 nodes, until every node is judged", large["start"], "CPU-s"),
        Figure("restart at that size, until all pods are listed again", large["relist"], "CPU-s"),
    ]


async def measure(nodes):
    fleet = Fleet(nodes)
    server, found = Server(fleet), {}
    with Processes() as processes:
        kubeconfig = processes.folder / "kubeconfig"
        command = [part.replace("{kubeconfig}", str(kubeconfig)) for part in DEFAULT_COMMAND]
        tidemark = Autoscaler(processes, processes.folder, {"tidemark": command})
        async with server.running(kubeconfig):
            tidemark.start()
            await until(lambda: tidemark.crashed or has_judged(tidemark.folder), PATIENCE_S)
            assert has_judged(tidemark.folder), tidemark.children[0].last_words()
            accounts = Accounts(tidemark.children[0].popen.pid)
            found["start"] = accounts.cpu_s()
            await asyncio.sleep(12)  # The checkpoint, and the survey that follows a rest.
            found["memory"] = accounts.mib("VmRSS")
            if nodes == 1000:
                found["calm"] = await _calm_percent(accounts)
            if nodes == 5000:
                found["rate"] = await _changes_a_cpu_second(server, fleet, accounts)
                found["peak"] = accounts.mib("VmHWM")
                found["relist"] = await _restart_cpu_s(server, tidemark)
            tidemark.stop()
    return found


class Accounts:
    def __init__(self, pid):
        self._folder = Path("/proc", str(pid))

    def cpu_s(self):
        fields = (self._folder / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def mib(self, name):
        lines = (self._folder / "status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(name)) / 1024


def has_judged(folder):
    url = f"file:{folder / 'tidemark.db'}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(url, uri=True)) as database:
        latest = "select kind from events order by position desc limit 500"
        return ("nodes_judged",) in database.execute(latest).fetchall()
    return False


async def _calm_percent(accounts):
    before = accounts.cpu_s()
    await asyncio.sleep(CALM_S)
    return 100 * (accounts.cpu_s() - before) / CALM_S


async def _changes_a_cpu_second(server, fleet, accounts):
    """Pods are replaced at a steady rate. The last needs a node, so its resize marks the end."""
    before, began = accounts.cpu_s(), time.monotonic()
    for sent in range(0, CHANGES, CHANGES_A_BATCH):
        pods = range(sent // 2, (sent + CHANGES_A_BATCH) // 2)
        server.pod_changes.put_nowait(_replacements(fleet, pods))
        await asyncio.sleep(began + sent / OFFERED_A_SECOND - time.monotonic())
    server.pod_changes.put_nowait([(b"ADDED", pending_pod(1, 0, cores=30))])
    await asyncio.wait_for(server.resized.wait(), PATIENCE_S)
    return CHANGES / (accounts.cpu_s() - before)


async def _restart_cpu_s(server, tidemark):
    tidemark.kill()
    server.listed.clear()
    tidemark.start()
    await asyncio.wait_for(server.listed.wait(), PATIENCE_S)
    return Accounts(tidemark.children[0].popen.pid).cpu_s()


def _replacements(fleet, pods):
    for number in pods:
        yield b"DELETED", fleet.pod(number)
        yield b"ADDED", fleet.pod(number, generation=1)
