import re
from types import SimpleNamespace
from unittest.mock import AsyncMock

import msgspec
import pytest

from events.groups import Origin
from events.shapes import Taint
from services.kube.objects import Meta, Resource
from services.providers.clusterapi.api import DEPLOYMENT, Api
from services.providers.clusterapi.catalogue import MOST_TYPES, catalogue_of, templates_for
from services.providers.clusterapi.creation import GroupProvisioner
from services.providers.clusterapi.group_objects import GroupObjects
from services.providers.clusterapi.new_deployment import CATALOGUE, NewDeployment
from services.providers.clusterapi.origin import name_for, origin_of
from services.providers.clusterapi.selection import Selection, bound_key
from services.providers.clusterapi.templates import CAPACITY
from services.providers.clusterapi.wire import Infrastructure, Scalable
from services.providers.protocol import Refused
from services.sandbox import manifests
from tests.fakes import builders

X = "cluster.x-k8s.io"
API = Api(None, X, {DEPLOYMENT: Resource(f"{X}/v1beta2", "machinedeployments")})
EVERYTHING = Selection([], [])
CLAIMS = {
    f"topology.{X}/owned": "",
    f"topology.{X}/deployment-name": "md-0",
    "app.kubernetes.io/instance": "prod",
    "kustomize.toolkit.fluxcd.io/name": "prod",
    "argocd.argoproj.io/tracking-id": "prod",
    "rke.cattle.io/rke-machine-pool-name": "base",
}


def base(**options):
    return builders.machine_deployment("base", **options)


def template(name="large", labels=None, notes=None, capacity=True):
    made = manifests.machine_template(name, cpu="16", publish_capacity=capacity)
    made["metadata"] |= {"labels": labels or {CATALOGUE: "base"}, "annotations": notes or {}}
    return msgspec.convert(made, Infrastructure)


def heir_of(manifest, selection=EVERYTHING):
    new = NewDeployment(API, selection, msgspec.convert(manifest, Scalable), template().metadata)
    return new.manifest(manifest["spec"], 5)


def family(manifest):
    return GroupObjects(API, manifest["kind"], msgspec.convert(manifest, Scalable), (), (), None)


def catalogue(manifest, *templates):
    offered = templates_for(family(manifest), templates)
    return catalogue_of(API, EVERYTHING, family(manifest).owner, offered, 5)


def test_nothing_is_inherited_by_which_another_controller_would_claim_the_group():
    role = {"node-role.kubernetes.io/worker": ""}
    own = {
        "price": "1",
        "headroom": "10%",
        "paused": "true",
        "autoprovision": "true",
        "roll": "true",
    }
    manifest = base(
        replicas=3,
        labels=CLAIMS | {f"{X}/watch-filter": "a", "team": "x"},
        annotations=CLAIMS | {f"tidemark.dev/{key}": value for key, value in own.items()},
        machine_labels=CLAIMS | role | {"mine": "base", "checked": "yes"},
    )
    manifest["metadata"] |= {"ownerReferences": [{"kind": "Cluster"}], "finalizers": ["a"]}
    manifest["spec"]["selector"]["matchLabels"] |= role | {"mine": "base"}
    manifest["spec"]["template"]["metadata"]["annotations"] = CLAIMS
    manifest["spec"] |= {"paused": True, "rollout": {"after": "2020-01-01T00:00:00Z"}, "new": 1}

    made = heir_of(manifest)

    meta, spec = made["metadata"], made["spec"]
    selector = {f"{X}/cluster-name": "sandbox", f"{X}/deployment-name": meta["name"]}
    assert not any(claim in str(made) for claim in CLAIMS)
    assert meta.keys() == {"name", "namespace", "labels", "annotations"}
    assert meta["labels"].keys() == {*selector, f"{X}/watch-filter", "tidemark.dev/autoprovisioned"}
    assert [key for key in own if f"tidemark.dev/{key}" in meta["annotations"]] == ["roll"]
    assert spec.keys() == {"clusterName", "replicas", "selector", "template", "new"}
    assert (spec["replicas"], spec["selector"]) == (0, {"matchLabels": selector})
    assert spec["template"]["metadata"] == {"labels": selector | role | {"checked": "yes"}}
    assert spec["template"]["spec"]["infrastructureRef"]["name"] == "large"


@pytest.mark.parametrize(
    ("nodes", "discovery"),
    [
        (["0:9:MachineDeployment/default/base"], []),
        ([], ["clusterapi:namespace=default,clusterName=sandbox,team=x"]),
        ([], [f"clusterapi:app.kubernetes.io/instance=prod,topology.{X}/owned="]),
        ([], [f"clusterapi:{X}/deployment-name=base"]),
    ],
)
def test_the_flags_that_find_the_base_find_its_heir_and_no_others_do(nodes, discovery):
    selection = Selection(nodes, discovery)
    made = heir_of(base(labels=CLAIMS | {"team": "x", f"{X}/deployment-name": "base"}), selection)

    assert selection.bounds(API, family(made)) == (0, 5)
    assert not CLAIMS.keys() & made["metadata"]["labels"].keys()
    assert Selection([], ["clusterapi:team=y"]).bounds(API, family(made)) is None


def test_only_the_very_group_that_was_created_has_an_origin():
    meta = family(heir_of(base())).owner.metadata
    assert origin_of(DEPLOYMENT, meta) == Origin("MachineDeployment/default/base", "large")
    assert origin_of("MachineSet", meta) is None
    assert origin_of(DEPLOYMENT, Meta("copy", "default", annotations=meta.annotations)) is None
    assert origin_of(DEPLOYMENT, Meta(meta.name, "other", annotations=meta.annotations)) is None
    assert origin_of(DEPLOYMENT, Meta(meta.name, "default")) is None


def test_names_are_short_valid_and_distinct():
    pairs = [("a" * 200, "m5.large"), ("a" * 200, "m5-large"), ("a" * 17 + ".b", "c" * 200)]
    names = {name_for("ns", *pair) for pair in pairs}
    assert len(names) == len(pairs)
    assert all(re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", name) and len(name) <= 51 for name in names)


def test_a_type_has_its_own_hardware_and_the_labels_and_taints_of_the_base():
    labels = {
        "pool": "a",
        "node.kubernetes.io/instance-type": "small",
        "kubernetes.io/os": "windows",
    }
    declared = manifests.capacity_annotations("2", labels=labels) | {
        f"{CAPACITY}taints": "team=a:NoSchedule",
        f"{CAPACITY}gpu-type": "nvidia.com/gpu",
        f"{CAPACITY}gpu-count": "1",
    }
    notes = {f"{CAPACITY}labels": "disk=fast", "tidemark.dev/price": "0.5"}

    [group] = catalogue(base(annotations=declared), template(notes=notes)).groups

    assert group.template.allocatable == {"cpu": 16000, "memory": 16 * 2**30, "pods": 110}
    assert {key for key in group.template.labels if "/" not in key} == {"pool", "disk"}
    assert "node.kubernetes.io/instance-type" not in group.template.labels
    assert group.template.labels["kubernetes.io/os"] == "windows"
    assert (group.template.taints, group.tags["price"]) == ((Taint("team", "a"),), "0.5")


def test_a_catalogue_has_only_what_is_labelled_for_it_and_sets_bad_types_aside():
    templates = [
        template("good"),
        template("base"),
        template("shared", {CATALOGUE: "common"}),
        template("unsized", capacity=False),
        template("garbled", notes={f"{CAPACITY}cpu": "many"}),
        template("priceless", notes={"tidemark.dev/price": "nan"}),
    ]
    found = catalogue(base(), *templates)
    assert [each.origin.machine_type for each in found.groups] == ["good"]
    assert [key.rpartition("/")[2] for key in found.rejected] == ["garbled", "priceless", "unsized"]

    [shared] = catalogue(base(annotations={CATALOGUE: "common"}), *templates).groups
    assert shared.origin.machine_type == "shared"
    assert catalogue(builders.machine_set("base"), *templates).groups == []
    assert len(catalogue(base(), *(template(f"t{n}") for n in range(MOST_TYPES + 1))).rejected) == 1


def test_a_catalogue_stays_small_enough_for_one_event():
    bloated = base(annotations={"tidemark.dev/note": "x" * 100_000})
    found = catalogue(bloated, *(template(f"t{n}") for n in range(5)))
    assert (len(found.groups), len(found.rejected)) == (2, 3)


async def test_a_created_group_that_was_switched_off_is_not_reported_as_created_again():
    made = heir_of(base())
    kube = SimpleNamespace(list=AsyncMock(side_effect=lambda *_: [family(made).owner]))
    creation = GroupProvisioner(Api(kube, X, API.resources), EVERYTHING)
    new = NewDeployment(API, EVERYTHING, family(base()).owner, template().metadata)
    assert await creation._exists(new, max_groups=1)

    made["metadata"]["annotations"][bound_key(API, "max")] = "0"

    with pytest.raises(Refused, match="maximum size is 0"):
        await creation._exists(new, max_groups=1)
