"""What the nodes cost once the real scheduler has placed some hundred pods on six machine types."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from services.common.errors import Unavailable
from services.common.tasks import stop
from services.kube.client import Conflict, NotFound
from services.kube.objects import NODES
from services.sandbox import manifests
from services.sandbox.cluster import until
from tests.bench import rig, works
from tests.bench.bounds import lower_bound
from tests.bench.figures import Figure, report
from tests.bench.optimum import MACHINES, list_price

GROUPS = {f"c{cores}-m{gib}": (cores, gib) for cores, gib in MACHINES}
PRICED = {"priced": "yes"}
"""Keeps the pods off the rig's warm-up group."""
HELD = {"key": "startup-taint.cluster-autoscaler.kubernetes.io/held", "effect": "NoSchedule"}
"""Stands for the time in which a real node has registered, and is not ready."""
BOOT_S = 3


class Work(NamedTuple):
    pods: Callable
    target: float
    is_over_optimum: bool = False


WORKS = {
    "mix": Work(lambda options: works.mix(options.seed), 1.07),
    "530": Work(lambda options: works.mix(options.seed, 530), 1.06),
    "trace": Work(lambda options: works.trace(options.seed, options.trace), 1.03, True),
}


async def measure(options):
    pods = WORKS[options.work].pods(options)
    total = sum(replicas for *_, replicas in pods)

    async def prepare(sandbox):
        await add_groups(sandbox, options)
        starter.append(asyncio.create_task(start_nodes(sandbox, options)))
        if not options.arriving:
            await deploy(sandbox, pods)
            await until(lambda: len(sandbox.pods()) == total, rig.PATIENCE_S)

    starter = []
    async with rig.rig(options, [], BOOT_S, prepare) as (sandbox, wait):
        if options.arriving:
            await deploy(sandbox, pods)
        await wait(lambda: sum(bool(pod.spec.node_name) for pod in sandbox.pods()) > total)
        await stop(*starter)
        nodes = {name: sandbox.replicas(name) for name in GROUPS}
    return figure(options, pods, nodes)


def figure(options, pods, nodes):
    """The work's figure, given how many nodes each of `GROUPS` has in the end."""
    work = WORKS[options.work]
    paid = sum(list_price(*GROUPS[name]) * count for name, count in nodes.items())
    asked = sum(list_price(cores, gib) * replicas for cores, gib, replicas in pods)
    print(f"{sum(n for *_, n in pods)} pods on {nodes}: {paid / asked:.3f} times their requests")
    if not work.is_over_optimum:
        return Figure(
            "the nodes' cost over their pods' requests", paid / asked, "times", work.target
        )
    least = lower_bound(pods, MACHINES, [list_price(*machine) for machine in MACHINES])
    print(f"no plan costs less than {least / asked:.3f} times their requests")
    return Figure("the nodes' cost over a bound on the optimum", paid / least, "times", work.target)


async def start_nodes(sandbox, options):
    """Lifts `HELD` from each node when its time has come. Runs until it is cancelled."""
    clock, seen_at, released = asyncio.get_running_loop().time, {}, set()
    while True:
        due = [
            node
            for node in _held(sandbox)
            if clock() - seen_at.setdefault(node.metadata.name, clock()) >= options.starting
            and (node.metadata.name, node.metadata.resource_version) not in released
        ]
        if due and (not options.together or _are_all_held(sandbox)):
            due = _held(sandbox) if options.together else due
            await asyncio.gather(*(_release(sandbox, node, released) for node in due))
        await asyncio.sleep(0.02)


def _held(sandbox):
    return [node for node in sandbox.nodes() if node.has_taint(HELD["key"])]


def _are_all_held(sandbox):
    """Whether every machine that was asked for has joined, and waits for nothing else."""
    joined = [node for node in sandbox.nodes() if PRICED.items() <= node.metadata.labels.items()]
    is_whole = len(joined) == sum(map(sandbox.replicas, GROUPS))
    return is_whole and (held := _held(sandbox)) and all(len(n.spec.taints) == 1 for n in held)


async def _release(sandbox, node, released):
    name, version = node.metadata.name, node.metadata.resource_version
    taints = [taint for taint in node.spec.taints if taint["key"] != HELD["key"]]
    with suppress(Conflict, NotFound, Unavailable):
        change = {"spec": {"taints": taints or None}}
        await sandbox.workload.patch(NODES.path(name), change, version=version)
        released.add((name, version))


async def deploy(sandbox, pods):
    for number, (cores, gib, replicas) in enumerate(pods):
        cpu, memory = f"{round(cores * 1000)}m", f"{round(gib * 1024)}Mi"
        spec = {"cpu": cpu, "memory": memory, "node_selector": PRICED}
        await sandbox.create(manifests.deployment(f"app-{number}", replicas, **spec))


def held_taints(options):
    return [HELD] if options.together or options.starting > 0 else []


async def add_groups(sandbox, options):
    for name, (cores, gib) in GROUPS.items():
        cpu, memory, taints = str(cores), f"{gib}Gi", held_taints(options)
        await sandbox.add_group(
            name,
            cpu=cpu,
            hardware={"memory": memory, "labels": PRICED, "reserved": {}, "taints": taints},
            annotations=manifests.capacity_annotations(cpu, memory, PRICED),
            size=(0, 500),
        )
        sandbox.controllers.configure(f"default/{name}", boot_spread_s=options.spread)


def parser(description=__doc__):
    parser = rig.parser(description)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--work",
        choices=WORKS,
        default="mix",
        help="About 600 pods of 30 shapes, 530 of them, or 300 pods of --trace.",
    )
    parser.add_argument("--trace", help="A CSV file with the columns cpu_milli and memory_mib.")
    parser.add_argument(
        "--starting",
        type=float,
        default=5,
        help="Seconds from a node's registration until it takes pods.",
    )
    parser.add_argument(
        "--spread",
        type=float,
        default=0,
        help="Each machine boots for 3 s, and for a random part of this many seconds more.",
    )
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
