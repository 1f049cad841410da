"""How much dearer a plan is than a lower bound on the optimum, over 50 seeded mixes."""

import random
import statistics

from tests.bench.bounds import lower_bound
from tests.bench.figures import Figure
from tests.unit.builders import Cluster, shape

MACHINES = [(cores, cores * gib) for cores in (8, 32) for gib in (2, 4, 8)]
MIXES = 50


def figures():
    gaps = [100 * (planned_cost(*mix(seed)) / bound(*mix(seed)) - 1) for seed in range(MIXES)]
    return [
        Figure(
            f"a plan's cost over its bound, mean of {MIXES} mixes", statistics.mean(gaps), "%", 3
        ),
        Figure("the same, the worst mix", max(gaps), "%"),
    ]


def workloads(rng, shapes=30):
    """Cores, GiB and replicas: 0.5 to 5 cores, 1 to 10 GiB a core, and about 20 pods a shape."""
    sizes = (rng.randrange(2, 21) / 4 for _ in range(shapes))
    return [(cores, cores * rng.randrange(1, 11), rng.randrange(5, 36)) for cores in sizes]


def list_price(cores, gib):
    return cores + gib / 8


def mix(seed):
    """Every other mix has prices up to 30% off the list, as spot markets and discounts do."""
    rng = random.Random(seed)
    prices = [list_price(*machine) * (1 - seed % 2 * rng.uniform(0, 0.3)) for machine in MACHINES]
    return workloads(rng, rng.randrange(5, 41)), prices


def planned_cost(pods, prices):
    cluster = Cluster(check_cold=False)
    for number, ((cores, gib), price) in enumerate(zip(MACHINES, prices, strict=True)):
        cluster.group(f"type-{number}", cpu=cores, memory=gib, max_size=1000, price=price)
    for number, (cores, gib, replicas) in enumerate(pods):
        cluster.pods(shape(cores, gib, app=f"app-{number}"), replicas)
    floors = cluster.floors().values()
    assert not cluster.state.verdicts.unplaceable
    return sum(floor * price for floor, price in zip(floors, prices, strict=True))


def bound(pods, prices):
    return lower_bound(pods, MACHINES, prices)
