"""What the nodes cost once the real scheduler has placed about 600 pods of 30 shapes."""

import asyncio
import random

from services.sandbox import manifests
from tests.bench import rig
from tests.bench.figures import Figure, report
from tests.bench.optimum import MACHINES, list_price, workloads

TARGET = 1.13


async def measure(options):
    pods = workloads(random.Random(options.seed))
    async with rig.rig(options, [], boot_s=3) as (stage, wait):
        groups = {f"c{cores}-m{gib}": (cores, gib) for cores, gib in MACHINES}
        for name, (cores, gib) in groups.items():
            await _add_group(stage, name, str(cores), f"{gib}Gi")
        await asyncio.sleep(1)
        for number, (cores, gib, replicas) in enumerate(pods):
            requests = {"cpu": str(cores), "memory": f"{round(gib * 1024)}Mi"}
            await stage.create(
                manifests.deployment(f"app-{number}", replicas, node_selector=_PRICED, **requests)
            )
        total = 1 + sum(replicas for *_, replicas in pods)
        await wait(lambda: len(stage.running()) == total)
        nodes = {name: stage.replicas(name) for name in groups}
    print(f"{total - 1} pods on {nodes}")
    paid = sum(list_price(*groups[name]) * count for name, count in nodes.items())
    asked = sum(list_price(cores, gib) * replicas for cores, gib, replicas in pods)
    return Figure(
        "the nodes' cost over their pods' requests, real scheduler", paid / asked, "times", TARGET
    )


_PRICED = {"priced": "yes"}


async def _add_group(stage, name, cpu, memory):
    await stage.add_group(
        name,
        cpu=cpu,
        hardware={"memory": memory, "labels": _PRICED, "reserved": {}},
        annotations=manifests.capacity_annotations(cpu, memory, _PRICED),
        size=(0, 500),
    )


def parser():
    parser = rig.parser(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    return parser


async def benchmark(options):
    return report([await measure(options)])


if __name__ == "__main__":
    rig.run(benchmark, parser().parse_args())
