"""Thirty services fall to 164 pods, and every wait is 30 s. Machines take 5 s, and a drain 2 s."""

import math
from typing import NamedTuple

from events.groups import Group, Template
from tests.bench import works
from tests.bench.optimum import MACHINES, list_price
from tests.bench.week.run import Week
from tests.bench.week.scheduler import Replica
from tests.unit.builders import minutes, resources, seconds, shape

WAIT = seconds(30)
TAGS = {"consolidate": "true", "move-after": "30s", "move-cooldown": "30s"}
SPAN = minutes(5)
TARGET = 1.2


class Fall(NamedTuple):
    """Costs are those of the nodes, over that of the pods' requests."""

    pods: int
    first: float
    last: float
    mean: float
    evictions: int
    fewest: int
    """The fewest evictions that could reach the target without new nodes, even if all pods fit."""


def fall(seed):
    groups = tuple(
        Group(
            f"{c}x{gib}", 0, 200, 0, Template(resources(c, gib, pods=110)), price=list_price(c, gib)
        )
        for c, gib in MACHINES
    )
    run = Week({}, groups, seconds(5), seconds(2), scale_down_delay_after_add=WAIT)
    (pods, left), services = works.fall(seed), []
    for number, (cores, gib, count) in enumerate(pods):
        services.append([Replica(shape(cores, gib, f"app-{number}")) for _ in range(count)])
        for replica in services[-1]:
            run.scheduler.create(replica)
    run.until(run.world.now + minutes(1))
    run.configure(TAGS, scale_down_unneeded_time=WAIT)

    for replicas, (*_, kept) in zip(services, left, strict=True):
        # A ReplicaSet ranks its pods once: those beside most twins go first, then the newest.
        replicas.sort(key=lambda each: (run.scheduler.twins_beside(each), each.since))
        for replica in replicas[kept:]:
            run.scheduler.delete(replica)
        del replicas[kept:]
    requests = [each.shape.requests for replicas in services for each in replicas]
    asked = sum(list_price(each["cpu"] / 1000, each["memory"] / 2**30) for each in requests)

    def cost():
        state = run.world.state
        return sum(state.groups[each.group].price for each in state.machines.values()) / asked

    run.scheduler.schedule()
    fewest = _fewest_evictions(run.world.state, TARGET * asked)
    first, measures = cost(), run.tally.measures
    spent, evicted = measures.cost, measures.evictions
    run.until(run.world.now + SPAN)
    mean = (measures.cost - spent) / (SPAN / minutes(60)) / asked
    return Fall(len(requests), first, cost(), mean, measures.evictions - evicted, fewest)


def _fewest_evictions(state, budget):
    """The budget keeps the nodes with most pods for their price, and a fraction of the next."""
    nodes = [
        (len(state.pods_on[m.node]), state.groups[m.group].price) for m in state.machines.values()
    ]
    evicted = 0
    for pods, price in sorted(nodes, key=lambda each: -each[0] / each[1]):
        kept = min(1, budget / price)
        budget -= kept * price
        evicted += (1 - kept) * pods
    return math.ceil(evicted)
