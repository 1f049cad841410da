"""What the nodes cost once the real scheduler has placed about 600 pods of 30 shapes."""

import random

from services.sandbox import manifests
from services.sandbox.stage import until
from tests.bench import rig
from tests.bench.figures import Figure, report
from tests.bench.optimum import MACHINES, list_price, workloads

TARGET = 1.13
GROUPS = {f"c{cores}-m{gib}": (cores, gib) for cores, gib in MACHINES}
PRICED = {"priced": "yes"}
"""Keeps the pods off the rig's warm-up group."""


async def measure(options):
    pods = workloads(random.Random(options.seed))
    total = sum(replicas for *_, replicas in pods)

    async def prepare(stage):
        for name, (cores, gib) in GROUPS.items():
            await _add_group(stage, name, str(cores), f"{gib}Gi")
        if not options.arriving:
            await _deploy(stage, pods)
            await until(lambda: len(stage.pods()) == total, rig.PATIENCE_S)

    async with rig.rig(options, [], boot_s=3, prepare=prepare) as (stage, wait):
        if options.arriving:
            await _deploy(stage, pods)
        await wait(lambda: sum(bool(pod.spec.node_name) for pod in stage.pods()) > total)
        nodes = {name: stage.replicas(name) for name in GROUPS}
    print(f"{total} pods on {nodes}")
    paid = sum(list_price(*GROUPS[name]) * count for name, count in nodes.items())
    asked = sum(list_price(cores, gib) * replicas for cores, gib, replicas in pods)
    return Figure("the nodes' cost over their pods' requests", paid / asked, "times", TARGET)


async def _deploy(stage, pods):
    for number, (cores, gib, replicas) in enumerate(pods):
        spec = {"cpu": str(cores), "memory": f"{round(gib * 1024)}Mi", "node_selector": PRICED}
        await stage.create(manifests.deployment(f"app-{number}", replicas, **spec))


async def _add_group(stage, name, cpu, memory):
    await stage.add_group(
        name,
        cpu=cpu,
        hardware={"memory": memory, "labels": PRICED, "reserved": {}},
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
    return parser


async def benchmark(options):
    return report([await measure(options)])


if __name__ == "__main__":
    rig.run(benchmark, parser().parse_args())
