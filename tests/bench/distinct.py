"""`tidemark plan` on pods that all differ, over its CPU time for 10,000 like pods.

Each figure is the whole command on a JSON dump, as the least of three runs.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from services.sandbox import manifests
from services.sandbox.autoscaler import TIDEMARK
from tests.bench.figures import Figure
from tests.bench.fleet import CREATED, HOST, UNSCHEDULABLE
from tests.fakes import builders

RUNS = 3
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss, file=sys.stderr)
"""
"""A small process in between, since a child's peak memory is at least its parent's."""
MACHINES = [(cores, cores * gib) for cores in (8, 32) for gib in (2, 4, 8)]


class Run(NamedTuple):
    cpu_s: float
    peak_mib: float
    plan: dict


def like(size):
    return [*groups(6), *(pod(n, {"app": "web"}, (1000, 2048)) for n in range(size))]


def own_labels(size):
    return [*groups(6), *(pod(n, own(n), (1000, 2048)) for n in range(size))]


def own_requests(size):
    return [*groups(6), *(pod(n, own(n), requests_of(n)) for n in range(size))]


def too_large(size):
    return [*groups(6), *(pod(n, own(n), (40_000 + n, 2048 + n)) for n in range(size))]


def apart(size):
    def rules(number):
        others = [
            {"key": "job", "operator": "Exists"},
            {"key": "job", "operator": "NotIn", "values": [own(number)["job"]]},
        ]
        term = {"labelSelector": {"matchExpressions": others}, "topologyKey": HOST}
        return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    pods = (pod(n, own(n), (1000, 2048), affinity=rules(n)) for n in range(size))
    return [*groups(6), *pods]


def running(size):
    nodes = size // 10
    pods = (pod(n, own(n), requests_of(n, 1500), f"node-{n % nodes}") for n in range(size))
    return [group(0, 32, 128, nodes), *(each for n in range(nodes) for each in machine(n)), *pods]


def many_groups(size):
    """No two groups have the same machine, and every pod may use any."""
    made = (group(n, 4 + n % 61, (4 + n % 61) * (2 + n % 7)) for n in range(size // 4))
    return [*made, *(pod(n, own(n), requests_of(n)) for n in range(size))]


def own_groups(size):
    """Each group is for four of the pods."""
    pools = [{"pool": f"group-{n // 4}"} for n in range(size)]
    pods = (pod(n, own(n), requests_of(n), nodeSelector=pools[n]) for n in range(size))
    return [*groups(size // 4), *pods]


WORK = {
    "10,000 pending pods, each with a label of its own": (own_labels, 10_000),
    "the same, each with its own requests": (own_requests, 10_000),
    "the same, and no group can take them": (too_large, 10_000),
    "1,000 pending pods that share a node with no other job": (apart, 1000),
    "1,000 nodes with 10,000 running pods, all different": (running, 10_000),
    "2,000 different pods over 500 different groups": (many_groups, 2000),
    "the same, each group for four of the pods": (own_groups, 2000),
}


def figures():
    base = measure(like(10_000))
    found = [Figure("plan for 10,000 like pods", base.cpu_s, "CPU-s")]
    for work, (make, size) in WORK.items():
        usual, large = measure(make(size)), measure(make(10 * size), runs=1)
        found += [
            Figure(work, usual.cpu_s / base.cpu_s, "times", 2.5),
            Figure("  ten times the size: time", large.cpu_s / usual.cpu_s, "times", 12),
            Figure("  ten times the size: memory", large.peak_mib / usual.peak_mib, "times", 12),
        ]
    return found


def measure(items, runs=RUNS):
    with tempfile.TemporaryDirectory() as folder:
        dump = Path(folder, "dump.json")
        dump.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        return min((_run(dump) for _ in range(runs)), key=lambda run: run.cpu_s)


def _run(dump):
    command = [*TIDEMARK, "plan", "--json", "--cores-total=0:9999999", dump]
    done = subprocess.run([sys.executable, "-c", METER, *command], capture_output=True, check=True)
    plan, (cpu_s, peak_kib) = json.loads(done.stdout), map(float, done.stderr.split()[-2:])
    assert plan["grow"] or plan["remove"] or plan["unplaceable"], plan
    return Run(cpu_s, peak_kib / 1024, plan)


def own(number):
    return {"app": "ci", "job": f"job-{number}"}


def requests_of(number, most_millicores=4000):
    rng = random.Random(number)
    millicores = rng.randrange(100, most_millicores)
    return millicores, int(millicores * rng.uniform(1, 8))


def groups(count):
    return [group(n, *MACHINES[n % len(MACHINES)]) for n in range(count)]


def group(number, cores, gib, nodes=0):
    name = f"group-{number}"
    annotations = manifests.capacity_annotations(str(cores), f"{gib}Gi", {"pool": name})
    made = builders.machine_set(name, replicas=nodes, size=(0, 100_000), annotations=annotations)
    made["metadata"] |= _meta(name)
    return {**made, "status": {"replicas": nodes}}


def machine(number):
    name, room = f"node-{number}", {"cpu": "32", "memory": "128Gi", "pods": "110"}
    machine_set = group(0, 32, 128)
    template, identity = machine_set["spec"]["template"], {"providerID": f"bench://{name}"}
    owners = [{"kind": "MachineSet", "name": "group-0", "uid": "group-0", "controller": True}]
    yield {
        "apiVersion": machine_set["apiVersion"],
        "kind": "Machine",
        "metadata": _meta(name, ownerReferences=owners, **template["metadata"]),
        "spec": template["spec"] | identity,
        "status": {"nodeRef": {"name": name}},
    }
    yield {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": _meta(name, labels={HOST: name, "pool": "group-0"}),
        "spec": identity,
        "status": {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def pod(number, labels, requests, node="", **spec):
    amounts = {"cpu": f"{requests[0]}m", "memory": f"{requests[1]}Mi"}
    containers = [{"name": "main", "image": "ci", "resources": {"requests": amounts}}]
    owners = [{"kind": "ReplicaSet", "name": f"ci-{number}", "uid": "ci", "controller": True}]
    status = {"phase": "Running"} if node else {"phase": "Pending", "conditions": [UNSCHEDULABLE]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": _meta(f"pod-{number}", labels=labels, ownerReferences=owners),
        "spec": {"containers": containers, "nodeName": node, **spec},
        "status": status,
    }


def _meta(name, **fields):
    return {"name": name, "uid": name, "creationTimestamp": CREATED, **fields}
