"""From creating a pod that fits nowhere to the write that resizes its group."""

import asyncio
import random
import statistics
import time

from services.sandbox import manifests
from services.sandbox.cluster import POOL_LABEL
from tests.bench import rig

TARGET_S = 0.25


async def benchmark(options):
    async with rig.rig(options, ["workers"], boot_s=0.2) as (sandbox, wait):
        resized_at = {}
        sandbox.controllers.manager.deployments.on_arrival.append(
            lambda group: (
                group.metadata.name == "workers"
                and resized_at.setdefault(group.replicas, time.perf_counter())
            )
        )
        delays_s = []
        for size in range(1, options.samples + 1):
            # At a random moment, so as not to fall in step with an autoscaler that scans.
            await asyncio.sleep(random.uniform(0.2, 1.2))
            pod = manifests.pod(f"pod-{size}", cpu="3", node_selector={POOL_LABEL: "workers"})
            began = time.perf_counter()
            await sandbox.create(pod)
            await wait(lambda size=size: sandbox.running(f"pod-{size}"))
            delays_s.append(resized_at[size] - began)
    median_s = statistics.median(delays_s)
    print(
        f"pod to resize, {len(delays_s)} samples: median {median_s:.3f} s, "
        f"least {min(delays_s):.3f} s, most {max(delays_s):.3f} s (target: {TARGET_S} s)"
    )
    return median_s <= TARGET_S


if __name__ == "__main__":
    parser = rig.parser(__doc__)
    parser.add_argument("--samples", type=int, choices=range(1, 101), default=15, metavar="1..100")
    rig.run(benchmark, parser.parse_args())
