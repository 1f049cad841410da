"""Consolidation and rolls of nodes whose pods claim devices."""

import pytest

from events.cluster import Controller
from events.shapes import TEMPLATE_HASH
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.disruption.start_first import may_start_first
from services.sandbox import gpus
from services.sandbox.gpus import Gpus
from tests.unit.builders import Cluster, minutes, selector
from tests.unit.decider.move_builders import ON, aged, plans
from tests.unit.gpus import claimant, gpu_group, install, publish, run
from tests.unit.roller.paper import Rolled


@pytest.mark.parametrize(
    ("cheap", "buys"),
    [(Gpus(3), [{"cheap": 1}]), (Gpus(2), [{"cheap": 2}]), (Gpus(1), []), (Gpus(4, "old"), [])],
    ids=["one-is-enough", "two-are-needed", "three-cost-more", "another-model"],
)
def test_pods_move_to_cheaper_nodes_that_have_their_devices(cheap, buys):
    cluster = aged()
    [node] = gpu_group(cluster, "dear", Gpus(4), nodes=1, tags={"price": "10", **ON})
    gpu_group(cluster, "cheap", cheap, tags={"price": "4", **ON})
    for index in range(3):
        run(cluster, claimant(cluster, gpus.of_model("small")), node, index)

    assert [plan.buys for plan in plans(cluster)] == buys


def test_a_roll_drains_a_node_only_once_its_replacement_has_published_its_devices():
    cluster, hardware = Rolled(nodes=1, canary_time="0s"), Gpus(4)
    [old] = cluster.old
    install(cluster)
    publish(cluster, *hardware.slices(old))
    cluster.drop("pods", *cluster.state.pods)
    cluster.think()
    cluster.set_template("v2")

    cluster.run(minutes(4))
    [new] = cluster.state.nodes.keys() - {old}
    publish(cluster, hardware.slices(new)[0])
    assert cluster.run(minutes(2)).gone == []

    publish(cluster, hardware.slices(new)[1])
    assert (cluster.run(minutes(3)).gone, cluster.most) == ([old], 2)


class RolledGpus(Rolled):
    """Its nodes publish `hardware` as they join, and an evicted pod's own claim goes."""

    def __init__(self, nodes):
        super().__init__(nodes, canary_time="0s")
        self.hardware = Gpus(2)
        self.drop("pods", *self.state.pods)
        install(self)
        self._boot()

    def _boot(self):
        super()._boot()
        for node in self.state.nodes:
            if not self.state.slices_on[node]:
                publish(self, *self.hardware.slices(node))

    def _remove(self):
        super()._remove()
        for node in self.gone:
            self.drop("resource_slices", *self.state.slices_on[node])
            self.drop("resource_claims", *self.state.claims_on[node])


@pytest.mark.parametrize(
    ("hardware", "rolled"),
    [(Gpus(2), 2), (Gpus(1), 0), (Gpus(2, "large"), 0), (Gpus(0), 0)],
    ids=["the-same", "too-few", "another-model", "no-driver"],
)
def test_a_roll_evicts_a_claim_only_if_a_new_node_can_allocate_it(hardware, rolled):
    cluster = RolledGpus(nodes=2)
    for node in cluster.old:
        run(cluster, claimant(cluster, gpus.of_model("small"), count=2), node, 0, 1)
    cluster.think()
    cluster.hardware = hardware
    cluster.set_template("v2")

    cluster.run(minutes(25))

    assert (len(set(cluster.gone) & set(cluster.old)), cluster.most) == (rolled, 3)


def test_a_roll_does_not_wait_for_a_driver_that_has_left_the_group():
    cluster = RolledGpus(nodes=1)
    cluster.think()
    cluster.hardware = Gpus(0)
    cluster.drop("resource_slices", *cluster.state.resource_slices)
    cluster.set_template("v2")

    assert cluster.run(minutes(25)).gone == cluster.old


@pytest.mark.parametrize("shared", [True, False])
def test_a_replacement_starts_first_only_if_it_gets_a_claim_of_its_own(shared):
    cluster, labels = Cluster(), {TEMPLATE_HASH: "7d9"}
    [node] = gpu_group(cluster, "a", Gpus(1), nodes=1, tags={"start-first": "true"})
    shape = claimant(cluster, shared=shared, labels=labels)
    cluster.put(
        "replica_sets", Controller("default/web", selector(**labels), shape, may_surge=True)
    )
    pod = cluster.state.pods[run(cluster, shape, node, 0)]

    assert may_start_first(ClusterState(cluster.state, Clock(cluster.now)), pod, shape) != shared
