"""Scenes that judge their own outcome. Each must fail with its safeguard off."""

import dataclasses
from functools import partial
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from services.actuator.removal.checks import RemovalChecks
from services.actuator.removal.deleter import Deleter
from services.actuator.removal.drainer import Drainer
from services.cluster import membership
from services.disruption import rules
from services.kube import nodes
from services.providers.aws import steering
from services.providers.clusterapi import variants
from services.sandbox.clusterapi import api
from services.scheduling.snapshot import Snapshot
from tests.fakes.rollers.asg_roller import TAG
from tests.sim import scenes
from tests.sim import test_clusterapi as clusterapi
from tests.sim import test_devices as devices
from tests.sim import test_scale_down as scale_down
from tests.sim import test_service as service
from tests.sim import test_untidy_clusters as untidy
from tests.sim.aws.rolls import TAGGED
from tests.sim.aws.shop import open_shop
from tests.sim.checks.violation import Rule, Violation

_Node, _companions = nodes.Node, Deleter._companions
ANNOTATED = {"metadata": {"annotations": {f"{api.OPENSHIFT_GROUP}/delete-machine": "true"}}}


def expect_no_eviction(scene):
    def judge():
        if scene.sim.referee.tally["evicted"]:
            raise Violation(Rule.FITS, "a pod was evicted, and its replacement had no real room")

    scene.at("after", "nodes_judged", lambda _: scene.later(120, judge))


def a_pods_template_has_outgrown_the_room_that_is_left(scene):
    scene.sim.demand.amend("small", container={"resources": {"requests": {"cpu": "1500m"}}})
    expect_no_eviction(scene)


def the_only_room_is_on_a_virtual_node(scene):
    scene.sim.demand.add("wide", 0, cpu="1200m")
    scene.sim.demand.bind_new_pod("wide", scene.idle, after_s=0)
    status = scene.storage["nodes"][scene.idle]["status"]
    metadata = {"name": "virtual", "labels": {"type": "virtual-kubelet"}}
    scene.storage.create("nodes", {"metadata": metadata, "spec": {}, "status": status})
    expect_no_eviction(scene)


def another_roller_cuts_the_count_of_a_full_group():
    with open_shop(TAGGED) as shop:
        shop.cloud.change(shop.group, suspended=["Launch"])
        shop.cloud.release(shop.group)
        shop.wait(60)
        shop.cloud.change(shop.group, version="1", tags=shop.group.tags | {TAG: "5"}, desired=5)
        shop.wait(60)

        assert shop.undrained() == []


def never(*_):
    return None


def whatever_the_minimum(deleter, own, reading):
    group = replace(reading.group, min_size=0)
    return _companions(deleter, own, dataclasses.replace(reading, group=group))


def pools_with(kind):
    return variants._POOLS | {kind: variants.Variant.UPSTREAM}


OWN_SCENES = {
    "protection from another roller's cut": (
        another_roller_cuts_the_count_of_a_full_group,
        (steering, "_may_protect", never),
    ),
    "room for the replacement": (
        partial(scenes.play, a_pods_template_has_outgrown_the_room_that_is_left),
        (Snapshot, "_stand_in", never),
    ),
    "no room on a virtual node": (
        partial(scenes.play, the_only_room_is_on_a_virtual_node),
        (nodes, "Node", lambda *args, **fields: replace(_Node(*args, **fields), virtual=False)),
    ),
}
SAFEGUARDS = OWN_SCENES | {
    "groups of another cluster": (
        partial(
            untidy.test_nothing_is_written_to_a_group_whose_nodes_are_in_another_cluster, "aws"
        ),
        (membership, "_may_have_joined", never),
    ),
    "pools that only grow": (
        partial(
            clusterapi.test_a_pool_that_is_not_known_to_delete_by_name_only_grows, api.AWS_POOL_KIND
        ),
        (variants, "_POOLS", pools_with(api.AWS_POOL_KIND)),
    ),
    "an Azure pool's point of no return": (
        clusterapi.test_a_machine_that_an_azure_pool_will_delete_is_never_given_back,
        (variants, "_POOLS", pools_with(api.AZURE_POOL_KIND)),
    ),
    "Rancher's scale subresource": (
        partial(clusterapi.test_a_group_grows_and_keeps_its_count, "rancher"),
        (variants, "RANCHER_POOL", "no/label"),
    ),
    "the Machine that OpenShift prefers": (
        partial(
            clusterapi.test_no_node_is_marked_while_openshift_might_prefer_a_busy_one, ANNOTATED
        ),
        (variants, "other_machine_veto", never),
    ),
    "the rule for a workload's only ready pod": (
        service.test_a_move_leaves_a_single_pod_alone,
        (rules, "is_only_ready", never),
    ),
    "no drain while claims cannot be read": (
        devices.test_no_claimant_is_moved_while_claims_are_forbidden_and_one_is_afterwards,
        (rules, "needs_devices", never),
    ),
    "the fresh read of claims": (
        devices.test_a_pod_whose_template_has_gone_unseen_is_not_evicted,
        (RemovalChecks, "claims_are_logged", AsyncMock()),
    ),
    "the rules for a newcomer": (
        partial(scale_down.test_a_job_that_lands_late_and_runs_on_keeps_its_node, "drain_started"),
        (RemovalChecks, "objection_to", never),
    ),
    "one eviction for a pod that comes back": (
        scale_down.test_a_pod_that_comes_back_after_its_eviction_is_not_evicted_again,
        (Drainer, "_check_for_returns", never),
    ),
    "a batch within the minimum": (
        scale_down.test_a_batch_stops_at_a_minimum_that_has_risen,
        (Deleter, "_companions", whatever_the_minimum),
    ),
}


@pytest.mark.parametrize("name", OWN_SCENES)
def test_tidemark_comes_through(name):
    OWN_SCENES[name][0]()


@pytest.mark.parametrize("name", SAFEGUARDS)
def test_a_scene_fails_for_the_lack_of(name, monkeypatch):
    scene, patch = SAFEGUARDS[name]
    monkeypatch.setattr(*patch)

    with pytest.raises((AssertionError, Violation)):
        scene()
