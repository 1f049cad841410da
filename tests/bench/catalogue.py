"""What a full catalogue adds to a decision, and what a savings report takes, in CPU time."""

import time

from events.groups import Group, Origin, Template
from services.app.garbage_collection import ease_collector
from services.history.savings import savings_of
from services.history.why.inquiry import Inquiry
from services.providers.clusterapi.catalogue import MOST_TYPES
from tests.bench.decisions import add_pods, fill_up, paper_cluster
from tests.bench.figures import Figure, report
from tests.bench.fleet import Fleet, pending_pod
from tests.unit.builders import resources

NODES = 1000
REPEATS = 3


def figures():
    ease_collector()
    cluster = paper_cluster(Fleet(NODES))
    began = time.process_time()
    savings_of(Inquiry(cluster.state, cluster.now, None, None))
    found = [Figure("1,000 nodes: work out `tidemark savings`", time.process_time() - began, "s")]
    fill_up(cluster)
    for label in ("no catalogue", f"{MOST_TYPES} machine types"):
        for work, pods in (("one pod", 1), ("2,000 pods of 40 shapes", 2000)):
            spent = min(_decide(cluster, pods) for _ in range(REPEATS))
            found.append(Figure(f"1,000 nodes, {label}: decide for {work}", spent * 1e3, "ms"))
        _add_catalogue(cluster)
    return found


def _add_catalogue(cluster):
    base = next(iter(cluster.state.groups.values()))
    sizes = [(2 ** (1 + n % 6), 2 ** (1 + n % 3), 0.5 + n / 200) for n in range(MOST_TYPES)]
    types = tuple(
        Group(
            f"type-{number}",
            *(0, 200, 0),
            Template(resources(cpu, cpu * ratio, pods=110), base.template.labels),
            tags={"price": str(discount * cpu * (0.032 + 0.004 * ratio))},
            origin=Origin(base.name, f"type-{number}"),
        )
        for number, (cpu, ratio, discount) in enumerate(sizes)
    )
    cluster.change("groups", base.name, catalogue=types, tags={"autoprovision": "true"})


def _decide(cluster, pods):
    names = add_pods(cluster, (pending_pod(2000 + n // 50, n) for n in range(pods)))
    began = time.process_time()
    assert cluster.decide().events
    spent = time.process_time() - began
    cluster.drop("pods", *names)
    return spent


if __name__ == "__main__":
    report(figures())
