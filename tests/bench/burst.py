"""Until 400 one-core pods are bound, on ten empty groups of four-core machines that boot in 3 s."""

import time

from services.sandbox import manifests
from services.sandbox.cluster import POOL_LABEL
from tests.bench import rig

GROUPS = [f"group-{number}" for number in range(10)]
PODS_EACH = 40
NODES_EACH = 10
TARGET_S = 10


async def benchmark(options):
    async with rig.rig(options, GROUPS, boot_s=3) as (sandbox, wait):
        pods = sandbox.controllers.manager.pods
        total = len(GROUPS) * PODS_EACH
        expected = len(pods.items) + total
        began = time.perf_counter()
        for group in GROUPS:
            await sandbox.create(
                manifests.deployment(group, PODS_EACH, node_selector={POOL_LABEL: group})
            )
        await wait(lambda: len(pods.items) == expected)
        created_s = time.perf_counter() - began
        await wait(lambda: all(sandbox.replicas(group) >= NODES_EACH for group in GROUPS))
        asked_s = time.perf_counter() - began
        await wait(lambda: not pods.under(""))
        bound_s = time.perf_counter() - began
        nodes = sum(map(sandbox.replicas, GROUPS))
    print(
        f"{total} pods: created after {created_s:.1f} s, machines asked for after {asked_s:.1f} s, "
        f"bound after {bound_s:.1f} s, with {nodes} nodes (target: {TARGET_S} s, 100 nodes)"
    )
    return bound_s <= TARGET_S and nodes == len(GROUPS) * NODES_EACH


if __name__ == "__main__":
    rig.run(benchmark, rig.parser(__doc__).parse_args())
