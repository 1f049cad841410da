"""Gives Tidemark, Karpenter or Cluster Autoscaler the same pods, on the real scheduler.

First all pods are pending, and the autoscaler buys. With --fall, half of them then end.
"""

import asyncio
import statistics
import tempfile
from collections import Counter
from pathlib import Path

from services.common.tasks import race, stop
from services.kube.nodes import WireNode, node_fact
from services.kube.objects import NODES
from services.sandbox import manifests
from services.sandbox.cluster import until
from tests.bench import cost, rig, works
from tests.bench.contenders import CONTENDERS
from tests.bench.figures import Figure, report
from tests.bench.optimum import list_price
from tests.bench.works import LEFT

FALL_S, SAMPLE_S = 300, 5


async def measure(options):
    before, left = works.fall(options.seed)
    pods = before if options.fall else cost.WORKS[options.work].pods(options)
    total = sum(replicas for *_, replicas in pods)

    async def prepare(sandbox):
        await contender.prepare(sandbox, options)
        machines = race(contender.run_machines(sandbox), cost.start_nodes(sandbox, options))
        running.append(asyncio.create_task(machines))
        await cost.deploy(sandbox, pods)
        await until(lambda: len(sandbox.pods()) == total, rig.PATIENCE_S)

    with tempfile.TemporaryDirectory() as folder:
        contender = CONTENDERS[options.autoscaler](Path(folder), "30s" if options.fall else "10m")
        running = []
        options.command = contender.command
        async with rig.rig(options, [], cost.BOOT_S, prepare) as (sandbox, wait):
            await wait(lambda: len(sandbox.running()) > total)
            bought = cost.figure(options, pods, await _nodes(sandbox))
            found = await _fall(sandbox, wait, left) if options.fall else [bought]
            await stop(*running)
    return found


async def _fall(sandbox, wait, pods):
    """An evicted pod is counted by its replacement, however it was made to leave."""
    before = {pod.metadata.uid for pod in sandbox.pods()}
    seen, costs, clock = set(), [], asyncio.get_running_loop().time
    sandbox.kubelet.pods.on_change.append(lambda pod: seen.add(pod.metadata.uid))
    began = clock()
    for number, (*_, replicas) in enumerate(pods):
        await sandbox.scale(manifests.deployment(f"app-{number}", 0), replicas)
    asked = sum(list_price(cores, gib) * replicas for cores, gib, replicas in pods)
    for due_s in range(SAMPLE_S, FALL_S + 1, SAMPLE_S):
        await asyncio.sleep(began + due_s - clock())
        nodes = await _nodes(sandbox)
        costs.append(sum(list_price(*cost.GROUPS[name]) * n for name, n in nodes.items()) / asked)
    await wait(lambda: len(sandbox.running()) > LEFT)
    print("each half minute:", *(f"{each:.2f}" for each in costs[5::6]))
    return [
        Figure(f"{LEFT} pods are left: cost after five minutes", costs[-1], "times", 1.2),
        Figure("the same: mean cost over those minutes", statistics.mean(costs), "times", 1.3),
        Figure("the same: evictions", len(seen - before), "", 65),
    ]


async def _nodes(sandbox):
    """How many nodes of each machine type there are, ready or not."""
    names = {size: name for name, size in cost.GROUPS.items()}
    nodes = map(node_fact, await sandbox.workload.list(NODES.path(), WireNode))
    rooms = (each.allocatable for each in nodes if cost.PRICED.items() <= each.labels.items())
    return Counter(names[room["cpu"] / 1000, room["memory"] / 2**30] for room in rooms)


async def benchmark(options):
    return report(await measure(options))


if __name__ == "__main__":
    parser = cost.parser(__doc__)
    parser.add_argument("--autoscaler", choices=CONTENDERS, default="tidemark")
    parser.add_argument("--fall", action="store_true", help=f"Halve {2 * LEFT} pods, not --work.")
    rig.run(benchmark, parser.parse_args())
