"""What waves of one-off pods leave behind in the whole `tidemark run` process, on SQLite."""

import asyncio
import random

from services.sandbox.autoscaler import Autoscaler
from services.sandbox.processes import Processes
from store import checkpoints, past
from store.database import open_database
from store.log import Log
from tests.bench.figures import Figure
from tests.bench.fleet import Fleet, pending_pod
from tests.bench.process import Accounts
from tests.bench.rig import DEFAULT_COMMAND, PATIENCE_S
from tests.bench.server import Server

NODES = 50
WAVES, PODS_A_WAVE = 5, 1000
"""The first measurement comes after this many waves, and the second after eight times as many."""
PENDING_ONE_IN = 20


def figures(command=DEFAULT_COMMAND):
    (early_kib, early_mib), (late_kib, late_mib) = asyncio.run(measure(command))
    bytes_a_pod = (late_mib - early_mib) * 2**20 / (7 * WAVES * PODS_A_WAVE)
    return [
        Figure("a checkpoint after 5,000 one-off pods", early_kib, "KiB"),
        Figure("the same after 40,000", late_kib, "KiB", round(1.5 * early_kib)),
        Figure("memory after 5,000 one-off pods", early_mib, "MiB"),
        Figure("the same after 40,000", late_mib, "MiB"),
        Figure("memory that a dead pod keeps", bytes_a_pod, "B", 400),
    ]


async def measure(command):
    fleet, found = Fleet(NODES), []
    server = Server(fleet)
    with Processes() as processes:
        kubeconfig = processes.folder / "kubeconfig"
        command = [part.replace("{kubeconfig}", str(kubeconfig)) for part in command]
        tidemark = Autoscaler(processes, processes.folder, {"tidemark": command})
        async with server.running(kubeconfig):
            tidemark.start()
            await asyncio.wait_for(server.listed.wait(), PATIENCE_S)
            accounts = Accounts(tidemark.children[0].popen.pid)
            async with open_database(f"sqlite:///{tidemark.folder}/tidemark.db") as database:
                log = Log(database, "default", random.Random())
                state = await past.state_at(log, 0)
                for wave in range(8 * WAVES):
                    pods = [_one_off(fleet, wave * PODS_A_WAVE + n) for n in range(PODS_A_WAVE)]
                    for kind, extra in ((b"ADDED", PODS_A_WAVE), (b"DELETED", 0)):
                        server.pod_changes.put_nowait([(kind, pod) for pod in pods])
                        await _follow(log, state, fleet.pod_count + extra)
                    if wave + 1 in (WAVES, 8 * WAVES):
                        await asyncio.sleep(2)
                        await _follow(log, state, fleet.pod_count)
                        found.append((len(checkpoints.pack(state)) / 1024, accounts.mib("VmRSS")))
            tidemark.stop()
    return found


def _one_off(fleet, number):
    """Most run. The others are too large for any group, and so get verdicts and Events."""
    if number % PENDING_ONE_IN:
        pod = fleet.pod(number % (fleet.pod_count // 2), generation=number + 1)
    else:
        pod = pending_pod(1, number, cores=500)
    return pod.replace(b"5d8f7c9b6d", b"%010d" % number)


async def _follow(log, state, pods):
    async with asyncio.timeout(PATIENCE_S):
        while True:
            tail = await log.tail(state.position)
            for entry in tail.entries:
                state.apply(entry)
            if len(state.pods) == pods and state.position == tail.head.position:
                return
            await asyncio.sleep(0.1)
