"""The decider alone, in CPU time, on 1,000 nodes of 8 devices with 2,000 pending claims."""

import gc
import random
import statistics
import time

from events.devices import Device, DeviceConstraint, Version
from events.intents import FloorRaised
from services.app.garbage_collection import ease_collector
from services.decider import Decider
from tests.bench.figures import Figure
from tests.unit.builders import of_kind, reloaded, seconds
from tests.unit.claims import DRIVER, DeviceCluster, asking, exactly, milli, pool

NODES, DEVICES, CLAIMS, KINDS, REPEATS = 1000, 8, 2000, 50, 5
MEMORY_GIB = {"l4": 24, "l40": 48, "a100": 80, "h200": 141}


def figures():
    ease_collector()  # As `tidemark run` does.
    cluster = busy_cluster()
    quiet = reloaded(cluster.state)
    for spec in kinds():
        cluster.pods(cluster.claiming(spec, cpu=2, memory=8), CLAIMS // KINDS)
    runs = [_burst(cluster, quiet) for _ in range(REPEATS)]
    spent, decisions, nodes = (statistics.median(each) for each in zip(*runs, strict=True))
    work = f"{NODES:,} nodes of {DEVICES} devices: {CLAIMS:,} pending claims of {KINDS} kinds"
    return [
        Figure(work, spent, "s", 1),
        Figure("the same: decisions that it takes", decisions, ""),
        Figure("the same: nodes added", nodes, ""),
    ]


def busy_cluster():
    """Four models of GPU. Three in four are in use, in no order."""
    rng, cluster = random.Random(0), DeviceCluster(check_cold=False)
    resident = cluster.claiming(asking(exactly()), cpu=2, app="resident")
    for model, memory in MEMORY_GIB.items():
        attributes = {"model": model, "cuda": Version(f"12.{memory // 24}.0")}
        content = pool(
            Device(f"gpu-{n}", attributes | {"numa": n // 4}, milli(memory=memory * 2**30))
            for n in range(DEVICES)
        )
        for node in cluster.gpu_group(model, content, NODES // 4, memory=512, max_size=2000):
            uuids = tuple(f"GPU-{node}-{n}" for n in range(DEVICES))
            cluster.publish(node, content, identities={"uuid": uuids})
            for number in range(DEVICES):
                if rng.random() < 0.75:
                    cluster.running(resident, node, number)
    cluster.settle()
    return cluster


def kinds():
    """Each has a selector of its own."""
    same_numa = [DeviceConstraint(f"{DRIVER}/numa")]
    for kind in range(KINDS):
        model, count = list(MEMORY_GIB)[kind % 4], (1, 2, 1, 4, 2, 1, 8)[kind % 7]
        memory = f"device.capacity['{DRIVER}'].memory.compareTo(quantity('{2 * kind}Gi')) >= 0"
        cuda = f"it.cuda.isGreaterThan(semver('12.{kind % 3}.{kind}'))"
        named = f"it.model in ['{model}', 'next-{kind}']"
        yield [
            asking(exactly(count, memory)),
            asking(exactly(count, named)),
            asking(exactly(min(count, 4), cuda), constraints=same_numa),
            asking([exactly(count, named), exactly(count, memory)]),
            asking(exactly(1, memory), exactly(min(count, 2), cuda), constraints=same_numa),
        ][kind % 5]


def _burst(original, quiet):
    """Every decision that it takes to add nodes for all, by a decider that has met none of them."""
    cluster, spent, added = DeviceCluster(check_cold=False), [], 0
    cluster.state, cluster.now, cluster.decider = reloaded(quiet), original.now, Decider()
    cluster.settle()
    for table in ("claim_specs", "claim_templates", "shapes", "pods"):
        known, wanted = getattr(quiet, table), getattr(original.state, table)
        cluster.put(table, *(fact for name, fact in wanted.items() if name not in known))
    while True:
        gc.collect()
        began = time.process_time()
        raises = of_kind(cluster.decide().events, FloorRaised)
        if not raises:
            break
        spent.append(time.process_time() - began)
        added += sum(each.after - each.before for each in raises)
        cluster.append(*raises)
        cluster.now += cluster.state.settings.scale_up_batch_time
    assert not of_kind(cluster.wait(seconds(11)), FloorRaised)
    assert spent and not cluster.state.verdicts.unplaceable
    return sum(spent), len(spent), added
