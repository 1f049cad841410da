"""How long a roll of 100 nodes takes on the simulator's clock, against its ideal.

In the ideal, each step takes only what is not Tidemark's to shorten: the launch, the time that
bindings are given to land, and the pod's stop. The canary's wait comes once.
"""

import math
import sys
from datetime import timedelta

from services.providers.aws.provider import LAG_S
from services.sandbox.aws import Behaviour
from tests.bench.figures import Figure, report
from tests.sim.aws.rolls import OWN
from tests.sim.aws.shop import open_shop
from tests.sim.fleet import EMBEDDED, LEISURELY

NODES, CANARY_S, TAINT_S, STOP_S = 100, 60, 5, 1
MACHINE = Behaviour(react_s=2, join_s=90, unlist_s=60)
TARGET = 1.1


def figures():
    return [measure(10), measure(1)]


def measure(surge):
    policy = {"max-surge": surge, "max-unavailable": 0, "max-node-age": 0, "canary-time": "1m"}
    tags = {f"tidemark.dev/{key}": str(value) for key, value in policy.items()}
    settings = {
        "node_delete_delay_after_taint": timedelta(seconds=TAINT_S),
        "max_drain_parallelism": surge,
    }
    options = {"tags": tags, "max_size": 2 * NODES, "behaviour": MACHINE, "pace": LEISURELY}
    with open_shop(OWN, pods=NODES, layout=EMBEDDED, settings=settings, **options) as shop:
        shop.cloud.api_faults.stale_s = LAG_S
        shop.cloud.release(shop.group)
        began, ended = shop.sim.loop.now, shop.cloud.scaling.terminations
        shop.until(lambda: len(ended) == NODES, step_s=10, patience_s=86400)
        assert not shop.undrained() and not any(map(shop.group.outdates, shop.group.counted))
        length_s = ended[-1].at - began
    steps = 1 + math.ceil((NODES - 1) / surge)
    ideal_s = CANARY_S + steps * (MACHINE.react_s + MACHINE.join_s + TAINT_S + STOP_S)
    work = f"a roll of {NODES} nodes with a surge of {surge}, over its ideal"
    return Figure(work, length_s / ideal_s, "times", TARGET)


if __name__ == "__main__":
    sys.exit(not report(figures()))
