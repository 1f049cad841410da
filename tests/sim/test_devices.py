"""Scenes of device claims. Each of the first few must catch a mutant of Tidemark."""

import pytest

from services.sandbox import gpus
from services.sandbox.gpus import Gpus
from tests.sim import scenes
from tests.sim.checks.violation import Rule, Violation
from tests.sim.features.devices import add_claimant, add_gpu_group, install_driver
from tests.sim.kube.devices import API, DEVICE_CLAIMS, TEMPLATES
from tests.sim.kube.pods import node_of
from tests.sim.mutants import mutated
from tests.sim.test_placement import let_it_age

PAIR = Gpus(2)


def gpu_nodes(scene, count, hardware=PAIR):
    """The driver, and the nodes of a new group."""
    sim = scene.sim
    driver = install_driver(sim)
    group = add_gpu_group(sim, "gpu", hardware, hardware.counted(), count)
    add_claimant(sim, gpus.claim_template("server"))
    sim.loop.run_until(sim.loop.now + 60)
    return driver, next(each.nodes for each in sim.world.groups() if each.name == group)


def serve_on(scene, *nodes):
    for node in nodes:
        scene.sim.demand.bind_new_pod("server", node, after_s=0)


def server_pods(scene):
    return {key: node_of(pod) for key, pod in scene.storage["pods"].items() if "server" in key}


def must(scene, at_s, rule, condition, complaint):
    scene.later(at_s, lambda: condition() or scene.sim.loop.fail(Violation(rule, complaint)))


def the_other_nodes_have_cpu_left_and_no_gpu(scene):
    _, (full, half) = gpu_nodes(scene, 2)
    serve_on(scene, full, full, half)
    let_it_age(scene)


def a_claim_comes_for_an_empty_group_and_its_api_only_later(scene):
    gpu_nodes(scene, 0)
    kinds = scene.sim.cluster.server.kinds
    scene.later(120, kinds.update, {API: kinds.pop(API)})
    scene.sim.demand.scale("server", 1)
    let_it_age(scene)


def a_new_node_is_slow_to_publish_its_slices(scene):
    driver, _ = gpu_nodes(scene, 0, Gpus(4))
    driver.slice_s = 50
    scene.sim.demand.scale("server", 4)
    raises = scene.sim.auditor.raised_at
    must(scene, 250, Rule.THRIFT, lambda: len(raises) == 1, "it did not wait for the slices")
    let_it_age(scene)


CASES = [
    (the_other_nodes_have_cpu_left_and_no_gpu, "device-claims", Rule.FITS),
    (a_claim_comes_for_an_empty_group_and_its_api_only_later, "declared-devices", Rule.CONVERGES),
    (a_new_node_is_slow_to_publish_its_slices, "awaited-slices", Rule.THRIFT),
]


@pytest.mark.parametrize(("scene", "mutant", "rule"), CASES, ids=[c[0].__name__ for c in CASES])
def test_tidemark_comes_through_and_its_mutant_does_not(scene, mutant, rule):
    scenes.play(scene)

    with mutated(mutant), pytest.raises(Violation) as caught:
        scenes.play(scene)

    assert caught.value.rule is rule, caught.value


def test_no_claimant_is_moved_while_claims_are_forbidden_and_one_is_afterwards():
    def direct(scene):
        _, nodes = gpu_nodes(scene, 2)
        serve_on(scene, *nodes)
        scene.storage.forbidden.add(DEVICE_CLAIMS)

        def nodes_in_use():
            return set(server_pods(scene).values())

        must(scene, 150, Rule.FITS, lambda: nodes_in_use() == set(nodes), "a pod moved blindly")
        scene.later(151, scene.storage.forbidden.clear)
        must(scene, 600, Rule.CONVERGES, lambda: len(nodes_in_use()) == 1, "no pod moved")
        scene.at("after", "nodes_judged", lambda _: None)

    scenes.play(direct)


def test_a_pod_whose_template_has_gone_unseen_is_not_evicted():
    def direct(scene):
        _, nodes = gpu_nodes(scene, 2)
        serve_on(scene, *nodes)
        scene.sim.demand.scale("small", 0)
        storage, lag_s = scene.storage, scene.sim.cluster.network.lag_s

        def hide(call):
            if any(each.request.node in nodes for each in scene.sim.auditor.state.removals()):
                before, lag_s[TEMPLATES] = server_pods(scene), 12
                storage.delete(TEMPLATES, "default/server")
                scene.later(40, lag_s.clear)
                must(scene, 40, Rule.FITS, lambda: server_pods(scene) == before, "it was evicted")
                scene.later(41, storage.create, TEMPLATES, gpus.claim_template("server"))
            else:
                scene.at("after", "node_tainted", hide)

        scene.at("after", "node_tainted", hide)

    scenes.play(direct)
