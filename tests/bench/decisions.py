"""The decider alone, in CPU time, on 5,000 nodes and on a tenth of that."""

import cProfile
import gc
import pstats
import statistics
import time

from events.cluster import Pod
from events.groups import Group, Machine, Template
from events.intents import FloorRaised, GroupAdopted
from events.observations import NamedShape
from events.settings import Policies, PoliciesChanged
from services.app.garbage_collection import ease_collector
from services.decider import Decider
from services.kube.client import decode
from services.kube.nodes import WireNode, node_fact
from services.kube.pods import (
    WireBudget,
    WireDaemonSet,
    WirePod,
    budget_fact,
    daemon_set_fact,
    pod_fact,
)
from services.scheduling.snapshot import Snapshot
from store import checkpoints
from tests.bench.figures import Figure
from tests.bench.fleet import DAEMONS, NODES_A_GROUP, Fleet, pending_pod
from tests.unit.builders import Cluster, of_kind, reloaded, seconds, shape

REPEATS = 5


def figures():
    ease_collector()  # As `tidemark run` does.
    large, small = measure(5000), measure(500)
    return [
        Figure("5,000 nodes, 150,000 pods: decide for one new pod", large["one"] * 1e3, "ms", 20),
        Figure("the same, with headroom in every group", large["headroom"] * 1e3, "ms", 20),
        Figure("the same: 10,000 pending pods of 200 shapes", large["burst"], "s", 1),
        Figure(f"the same: find all {large['found']} removable nodes", large["survey"], "s", 1),
        Figure("the same: load a checkpoint and decide", large["restart"], "s", 5),
        *(
            Figure(f"ten times the cluster: {work}", large[key] / small[key], "times", 12)
            for key, work in [
                ("one", "one pod"),
                ("burst", "pending pods"),
                ("survey", "removable nodes"),
                ("restart", "checkpoint"),
            ]
        ),
        Figure("the same, in calls: removable nodes", large["calls"] / small["calls"], "times", 12),
    ]


def measure(nodes):
    cluster = paper_cluster(Fleet(nodes))
    found = {
        "survey": _median(_survey, cluster),
        "found": len(cluster.state.verdicts.unneeded_since),
    }
    found["calls"] = _calls(_survey, cluster)
    found["restart"] = _median(_restart, cluster)
    fill_up(cluster)
    found["one"] = _median(_one_pod, cluster)
    found["burst"] = _median(_burst, cluster)
    cluster.append(PoliciesChanged(Policies({"headroom": "10%"})))
    found["headroom"] = _median(_one_pod, cluster)
    return found


def paper_cluster(fleet):
    cluster = Cluster(check_cold=False)
    nodes = [node_fact(decode(fleet.node(n), WireNode)) for n in range(fleet.size)]
    for number, node in enumerate(nodes[: fleet.groups]):
        template = Template(node.allocatable, fleet.hardware(number)[2])
        cluster.put("groups", Group(f"group-{number}", 0, 200, NODES_A_GROUP, template))
        cluster.append(GroupAdopted(f"group-{number}", NODES_A_GROUP))
    cluster.put("machines", *(Machine(n.name, n.labels["pool"], node=n.name) for n in nodes))
    cluster.put("nodes", *nodes)
    daemon_sets = (decode(fleet.daemon_set(n), WireDaemonSet) for n in range(len(DAEMONS)))
    cluster.put("daemon_sets", *map(daemon_set_fact, daemon_sets))
    budgets = (decode(fleet.budget(n), WireBudget) for n in range(fleet.budget_count))
    cluster.put("budgets", *map(budget_fact, budgets))
    add_pods(cluster, map(fleet.pod, range(fleet.pod_count)))
    cluster.settle()
    return cluster


def add_pods(cluster, manifests):
    facts = [pod_fact(decode(manifest, WirePod)) for manifest in manifests]
    cluster.put("shapes", *{pod.shape: NamedShape(pod.shape, each) for pod, each in facts}.values())
    cluster.put("pods", *(pod for pod, _ in facts))
    return [pod.name for pod, _ in facts]


def fill_up(cluster):
    """Take each node's spare CPU, so that pending pods need new nodes."""
    for name, site in Snapshot().refresh(cluster.state).node_infos.items():
        filler = shape(site.free("cpu") // 250 / 4, app="filler")
        cluster.put("shapes", NamedShape(filler.name, filler))
        cluster.put("pods", Pod(f"default/filler-{name}", filler.name, cluster.now, name))
    cluster.wait(seconds(11))


def _median(work, cluster):
    return statistics.median(work(cluster, number) for number in range(REPEATS))


def _calls(work, cluster):
    """Unlike time, this does not depend on how much of the cluster fits the processor's cache."""
    profile = cProfile.Profile()
    profile.runcall(work, cluster, 0)
    return pstats.Stats(profile).total_calls


def _timed(cluster):
    gc.collect()
    began = time.process_time()
    events = cluster.decide().events
    return time.process_time() - began, events


def _survey(cluster, _):
    cluster.now += seconds(11)
    cluster.confirm()
    cluster.put("pods", next(iter(cluster.state.pods.values())))
    spent, events = _timed(cluster)
    cluster.append(*events)
    return spent


def _restart(cluster, _):
    packed = checkpoints.pack(cluster.state)
    gc.collect()
    began = time.process_time()
    Decider().decide(checkpoints.unpack(0, packed), cluster.now + seconds(11))
    return time.process_time() - began


def _one_pod(cluster, number):
    names = add_pods(cluster, [pending_pod(1000 + number, 0)])
    spent, events = _timed(cluster)
    assert of_kind(events, FloorRaised)
    cluster.drop("pods", *names)
    return spent


def _burst(original, number):
    """Every decision that it takes to add nodes for all of the pods."""
    cluster, spent = Cluster(check_cold=False), []
    cluster.state, cluster.now = reloaded(original.state), original.now
    cluster.settle()
    pods, first = 2 * len(cluster.state.nodes), 2000 + 200 * number
    add_pods(cluster, (pending_pod(first + n // 50, n) for n in range(pods)))
    while raises := of_kind((timed := _timed(cluster))[1], FloorRaised):
        spent.append(timed[0])
        cluster.append(*raises)
        cluster.now += cluster.state.settings.scale_up_batch_time
    assert spent
    return sum(spent)
