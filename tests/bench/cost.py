"""What the nodes cost once the real scheduler has placed about 600 pods of 30 shapes."""

import asyncio
import random

from services.kube.objects import NODES
from services.sandbox import manifests
from services.sandbox.cluster import until
from tests.bench import rig
from tests.bench.figures import Figure, report
from tests.bench.optimum import MACHINES, list_price, workloads

TARGET = 1.13
GROUPS = {f"c{cores}-m{gib}": (cores, gib) for cores, gib in MACHINES}
PRICED = {"priced": "yes"}
"""Keeps the pods off the rig's warm-up group."""
HELD = {"key": "startup-taint.cluster-autoscaler.kubernetes.io/held", "effect": "NoSchedule"}


async def measure(options):
    pods = workloads(random.Random(options.seed))
    total = sum(replicas for *_, replicas in pods)

    def is_done(sandbox):
        return sum(bool(pod.spec.node_name) for pod in sandbox.pods()) > total

    async def prepare(sandbox):
        for name, (cores, gib) in GROUPS.items():
            await _add_group(sandbox, name, str(cores), f"{gib}Gi", [HELD] * options.together)
        if not options.arriving:
            await _deploy(sandbox, pods)
            await until(lambda: len(sandbox.pods()) == total, rig.PATIENCE_S)

    async with rig.rig(options, [], boot_s=3, prepare=prepare) as (sandbox, wait):
        if options.arriving:
            await _deploy(sandbox, pods)
        while not is_done(sandbox):
            await wait(lambda: is_done(sandbox) or _are_all_held(sandbox))
            await asyncio.gather(*(_release(sandbox, node) for node in _held(sandbox)))
        nodes = {name: sandbox.replicas(name) for name in GROUPS}
    print(f"{total} pods on {nodes}")
    paid = sum(list_price(*GROUPS[name]) * count for name, count in nodes.items())
    asked = sum(list_price(cores, gib) * replicas for cores, gib, replicas in pods)
    return Figure("the nodes' cost over their pods' requests", paid / asked, "times", TARGET)


def _held(sandbox):
    return [node for node in sandbox.nodes() if node.has_taint(HELD["key"])]


def _are_all_held(sandbox):
    """Whether every machine that was asked for has joined, and waits for nothing else."""
    joined = [node for node in sandbox.nodes() if PRICED.items() <= node.metadata.labels.items()]
    is_whole = len(joined) == sum(map(sandbox.replicas, GROUPS))
    return is_whole and (held := _held(sandbox)) and all(len(n.spec.taints) == 1 for n in held)


async def _release(sandbox, node):
    path = NODES.path(node.metadata.name)
    await sandbox.workload.patch(path, {"spec": {"taints": None}}, version=None)


async def _deploy(sandbox, pods):
    for number, (cores, gib, replicas) in enumerate(pods):
        spec = {"cpu": str(cores), "memory": f"{round(gib * 1024)}Mi", "node_selector": PRICED}
        await sandbox.create(manifests.deployment(f"app-{number}", replicas, **spec))


async def _add_group(sandbox, name, cpu, memory, taints):
    await sandbox.add_group(
        name,
        cpu=cpu,
        hardware={"memory": memory, "labels": PRICED, "reserved": {}, "taints": taints},
        annotations=manifests.capacity_annotations(cpu, memory, PRICED),
        size=(0, 500),
    )


def parser():
    parser = rig.parser(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--arriving",
        action="store_true",
        help="Make the pods while the autoscaler runs, not before.",
    )
    parser.add_argument(
        "--together",
        action="store_true",
        help="Keep new nodes tainted until all have joined, so that the scheduler has a choice.",
    )
    return parser


async def benchmark(options):
    return report([await measure(options)])


if __name__ == "__main__":
    rig.run(benchmark, parser().parse_args())
