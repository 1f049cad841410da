"""The slowest decision, in CPU time, at 1,000 nodes: with queued gangs, and with large buffers.

uv run python -m tests.bench.gangs
"""

import time

from tests.unit.builders import HOST, near, shape
from tests.unit.decider.test_capacity_apis import buffer, with_capacity_apis
from tests.unit.decider.test_gangs import gang


def queued_gangs(cluster):
    for number in range(500):
        gang(cluster, f"gang-{number}", 8, cpu=4)


def many_buffers(cluster):
    for number in range(100):
        buffer(cluster, 10, f"buffer-{number}", cpu=1 + number / 100)


def one_pod_a_node(cluster):
    buffer(cluster, 1000, "apart", cpu=0.1, anti_affinity=near(HOST, app="apart"))


def slowest_ms(load):
    cluster = with_capacity_apis(check_cold=False)
    for node in cluster.group(nodes=1000, max_size=1100):
        cluster.pods(shape(cpu=1), on=node)
    load(cluster)
    times = []
    for _ in range(6):
        began = time.process_time()
        events = cluster.decide().events
        times.append(time.process_time() - began)
        cluster.append(*events)
    return 1000 * max(times)


if __name__ == "__main__":
    for load in (queued_gangs, many_buffers, one_pod_a_node):
        print(f"{load.__name__}: {slowest_ms(load):.0f} ms", flush=True)
