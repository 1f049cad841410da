"""The simulated scheduler's filters, where kube-scheduler's are least obvious."""

import random
from collections import defaultdict

import pytest

from services.sandbox import manifests
from tests.sim.cluster import Cluster
from tests.sim.features.placement import host_port, pod_term, spread
from tests.sim.kube.filters import Snapshot, new_node
from tests.sim.kube.pods import HOSTNAME, ZONE, mounting, node_of
from tests.sim.kube.stateful_sets import StatefulSet
from tests.sim.kube.storage import key_of, merge
from tests.sim.kube.volumes import CLAIMS, CSI_NODES, CsiDriver, selected_node
from tests.sim.loop import VirtualLoop

ZONES = {"east1": "east", "east2": "east", "west": "west", "nowhere": None}
CORDONED = {"spec": {"unschedulable": True, "taints": [{"key": "cordon", "effect": "NoSchedule"}]}}
TERMINATING = {"metadata": {"deletionTimestamp": "now"}}
FINISHED = {"status": {"phase": "Succeeded"}}


def node(name):
    labels = {HOSTNAME: name, ZONE: ZONES[name]}
    made = new_node({}, [], {"cpu": "4", "memory": "8Gi"})
    return merge(made, {"metadata": {"name": name, "labels": labels}})


def pod(app, on="", spec=None, container=None, **options):
    made = manifests.pod(app, nodeName=on, **options | (spec or {}))
    made["spec"]["containers"][0] |= container or {}
    return made | {"status": {"phase": "Running"}}


def apart(app, key):
    return pod_term("podAntiAffinity", app, key)


def beside(app, key):
    return pod_term("podAffinity", app, key)


def spread_web(**options):
    return pod("web", spec={"topologySpreadConstraints": [spread("web", ZONE, **options)]})


def homes(newcomer, running, west=None):
    tables = defaultdict(dict, pods=dict(enumerate(running)))
    tables["nodes"] = {name: node(name) for name in ZONES} | {
        "west": merge(node("west"), west or {})
    }
    return " ".join(Snapshot(tables).homes(newcomer))


@pytest.mark.parametrize(
    ("newcomer", "running", "expected"),
    [
        (pod("web", memory="5Gi"), [pod("db", "west", memory="5Gi")], "east1 east2 nowhere"),
        (pod("web"), [merge(pod("db", "west", cpu="4"), FINISHED)], "east1 east2 west nowhere"),
        (pod("web", spec=apart("db", ZONE)), [pod("db", "east1")], "west nowhere"),
        (pod("web"), [merge(pod("db", "east1", apart("web", ZONE)), TERMINATING)], "west nowhere"),
        (pod("web", spec=beside("db", ZONE)), [pod("db", "east1")], "east1 east2"),
        (pod("web", spec=beside("db", HOSTNAME)), [], ""),
        (pod("web", spec=beside("web", ZONE)), [pod("web", "nowhere")], "east1 east2 west"),
        (spread_web(), [pod("web", "east1")], "west"),
        (spread_web(), [merge(pod("web", "east1"), TERMINATING)], "east1 east2 west"),
        (spread_web(minDomains=3), [pod("web", "east1"), pod("web", "west")], ""),
        (
            pod("web", container=host_port(80)),
            [pod("a", "east1", None, host_port(80)), pod("b", "west", None, host_port(80, "UDP"))],
            "east2 west nowhere",
        ),
        (pod("web", spec=mounting(["missing"])), [], ""),
    ],
)
def test_the_nodes_that_take_a_pod(newcomer, running, expected):
    assert homes(newcomer, running) == expected


def test_a_cordoned_node_makes_a_domain_unless_taints_are_honoured():
    running = [pod("web", "east1")]

    assert homes(spread_web(), running, west=CORDONED) == ""
    assert homes(spread_web(nodeTaintsPolicy="Honor"), running, west=CORDONED) == "east1 east2"


def test_a_disk_is_made_late_in_an_allowed_zone_and_counts_against_the_limit():
    loop, rng = VirtualLoop(), random.Random(0)
    cluster = Cluster(loop, rng)
    storage = cluster.storage
    for name in ("east1", "west"):
        storage.create("nodes", node(name))
    CsiDriver(storage, rng, ZONE, ["west"], attach_limit=1)
    StatefulSet(cluster, manifests.deployment("db", 2), CsiDriver.STORAGE_CLASS, claims_each=1)

    def placed():
        return {key_of(each): node_of(each) for each in storage["pods"].values() if node_of(each)}

    loop.run_until(2)
    assert [selected_node(claim) for claim in storage[CLAIMS].values()] == ["west", None]
    assert not placed()

    loop.run_until(10)
    assert placed() == {"default/db-0": "west"}

    storage.delete(CSI_NODES, "west")
    loop.run_until(20)
    assert placed() == {"default/db-0": "west", "default/db-1": "west"}
    loop.close()
