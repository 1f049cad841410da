from datetime import timedelta

import pytest

from services.forecast.plan.deploy import WorkloadChange
from services.forecast.plan.outcome import Cost
from services.sandbox.manifests import deployment, pod
from tests.fakes.builders import daemon_set, disruption_budget
from tests.unit.history.dumps import (
    CAPI,
    WORKERS,
    applied,
    claim,
    containers,
    group,
    owned,
    plain,
    plan,
    running,
    workload,
)


def two_full_nodes():
    return [*group(nodes=2), *running("web", "workers-0", "workers-1")]


async def test_a_new_deployment_fills_free_room_and_buys_the_rest_at_a_price():
    made = await plan(*two_full_nodes(), deployment("api", 10, cpu="1"))

    assert (made.grow, made.remove, made.unplaceable) == ({WORKERS: 2}, [], {})
    assert made.hourly_cost == Cost(before=1, after=2, change=1, price_is_estimated=False)
    assert not made.groups[WORKERS].price_is_estimated


@pytest.mark.parametrize(("replicas", "after"), [(0, 0), (3, 0), (5, 1)])
async def test_what_is_already_paid_for_costs_nothing_to_fill_and_saves_nothing(replicas, after):
    reserved = group(nodes=2, notes={"tidemark.dev/committed": "3"})
    web = running("web", "workers-0", "workers-1")

    made = await plan(reserved, web, deployment("web", replicas, cpu="3"))

    assert made.groups[WORKERS].after == replicas
    assert made.hourly_cost == Cost(0, after, after, price_is_estimated=False)


async def test_a_pod_with_no_node_is_demand_unless_it_is_gated_or_finished():
    gated = pod("gated", cpu="4", schedulingGates=[{"name": "quota"}])
    done = pod("done", cpu="4") | {"status": {"phase": "Succeeded"}}

    assert (await plan(group(), pod("new", cpu="4"), gated, done)).grow == {WORKERS: 1}


async def test_only_the_pods_beyond_the_maximum_are_unplaceable():
    made = await plan(group(size=(0, 2)), deployment("web", 3, cpu="3"), pod("huge", cpu="64"))

    assert made.grow == {WORKERS: 2}
    assert made.unplaceable.keys() == {"default/web-2", "default/huge"}
    assert "at its maximum size" in made.unplaceable["default/web-2"]
    assert "too little cpu" in made.unplaceable["default/huge"]


@pytest.mark.parametrize(("replicas", "grow", "remove"), [(2, 0, 0), (5, 3, 0), (1, 0, 1)])
async def test_a_deployment_that_runs_counts_only_by_its_difference(replicas, grow, remove):
    made = await plan(two_full_nodes(), deployment("web", replicas, cpu="3"))

    assert (made.grow.get(WORKERS, 0), len(made.remove)) == (grow, remove)


async def test_a_changed_template_replaces_the_pods_that_run():
    made = await plan(two_full_nodes(), deployment("web", 2, cpu="1500m"))

    assert made.workloads == {"Deployment/default/web": WorkloadChange(added=2, removed=2)}
    assert (made.grow, len(made.remove)) == ({}, 1)


async def test_a_manifest_changes_the_dumped_deployment_whichever_comes_first():
    live, manifest = applied(deployment("web", 2, cpu="3")), deployment("web", 3, cpu="3")

    assert (await plan(two_full_nodes(), live, manifest)).grow == {WORKERS: 1}
    assert (await plan(manifest, two_full_nodes(), live)).grow == {WORKERS: 1}


async def test_a_manifest_with_no_replicas_keeps_those_that_run():
    manifest = workload("Deployment", "web", {}, cpu="3")

    assert (await plan(two_full_nodes(), manifest)).workloads == {}


async def test_new_replicas_get_the_sidecar_that_a_webhook_gave_their_siblings():
    [sibling] = running("web", "workers-0", cpu="2")
    containers(sibling).append({"name": "proxy", "resources": {"requests": {"cpu": "1"}}})

    made = await plan(group(nodes=1), sibling, deployment("web", 3, cpu="2"))

    assert made.workloads == {"Deployment/default/web": WorkloadChange(added=2, removed=0)}
    assert made.grow == {WORKERS: 2}


async def test_a_pod_that_was_resized_in_admission_is_judged_by_its_replica_set():
    replica_set = workload("ReplicaSet", "web-7d9", {"replicas": 2}, cpu="1")
    dumped = [applied(owned(replica_set, "Deployment", "web")), applied(deployment("web", 2))]

    assert (await plan(two_full_nodes(), dumped)).workloads == {}


async def test_requests_that_admission_gave_a_pod_are_no_change_of_template():
    unsized = deployment("web", 2)
    del containers(unsized)[0]["resources"]

    assert (await plan(two_full_nodes(), unsized)).workloads == {}


async def test_pods_with_no_template_hash_are_found_by_the_selector():
    pods = running("web", "workers-0", labels={"pod-template-hash": "other"})

    assert (await plan(group(nodes=1), pods, deployment("web", 1, cpu="3"))).workloads == {}


async def test_a_stateful_set_adds_and_drops_replicas_at_its_end():
    pods = [
        owned(pod(f"db-{n}", cpu="3", nodeName=f"workers-{n}"), "StatefulSet", "db") for n in (1, 0)
    ]

    def scaled(replicas):
        database = workload("StatefulSet", "db", {"replicas": replicas}, cpu="3")
        return plan(group(nodes=2, size=(0, 2)), pods, database)

    assert (await scaled(1)).remove == ["workers-1"]
    assert list((await scaled(3)).unplaceable) == ["default/db-2"]


async def test_a_canarys_pods_are_not_counted_as_the_main_deployments():
    canary = running("web-canary", "workers-0", labels={"app": "web"})

    assert (await plan(group(nodes=1), canary, deployment("web", 1, cpu="3"))).grow == {WORKERS: 1}


async def test_requests_default_from_limits_and_then_from_a_limit_range():
    limited, unsized = deployment("limited", 2), deployment("unsized", 3)
    containers(limited)[0]["resources"] = {"limits": {"cpu": 4}}
    del containers(unsized)[0]["resources"]
    limits = [{"type": "Container", "defaultRequest": {"cpu": "3"}}]

    made = await plan(group(), limited, unsized, plain("LimitRange", "a", spec={"limits": limits}))

    assert made.grow == {WORKERS: 5}


async def test_nothing_is_bought_for_a_manifest_of_an_expendable_priority_class():
    spare = plain("PriorityClass", "spare", "scheduling.k8s.io/v1", value=-100)

    made = await plan(group(), spare, deployment("filler", 3, priorityClassName="spare"))

    assert made.grow == {}
    assert "--expendable-pods-priority-cutoff: here, 3" in made.notes[0]


@pytest.mark.parametrize(
    ("spec", "status", "pods"),
    [
        ({}, {}, 1),
        ({"parallelism": 5, "completions": 3}, {}, 3),
        ({"parallelism": 5, "completions": 9}, {"succeeded": 7}, 2),
        ({"parallelism": 5, "suspend": True}, {}, 0),
        ({}, {"conditions": [{"type": "Failed", "status": "True"}]}, 0),
    ],
)
async def test_a_job_runs_as_many_pods_as_it_may_and_still_needs(spec, status, pods):
    job = workload("Job", "batch", spec, "batch/v1", cpu="3") | {"status": status}

    assert (await plan(group(), job)).grow.get(WORKERS, 0) == pods


async def test_a_stateful_set_goes_where_its_storage_class_reaches():
    zone, labels = "topology.kubernetes.io/zone", "capacity.cluster-autoscaler.kubernetes.io/labels"
    only_b = [{"matchLabelExpressions": [{"key": zone, "values": ["b"]}]}]
    disks = plain("StorageClass", "disks", "storage.k8s.io/v1", provisioner="csi")
    claims = [claim("data", storageClassName="disks")]
    database = workload("StatefulSet", "db", {"replicas": 5, "volumeClaimTemplates": claims})
    groups = [
        group(name, price=price, notes={labels: f"{zone}={name}"}) for name, price in ("a1", "b2")
    ]

    anywhere = await plan(groups, database)
    bound = await plan(groups, database, disks | {"allowedTopologies": only_b})

    assert anywhere.grow == {"MachineDeployment/default/a": 2}
    assert "StorageClass is not given" in anywhere.notes[0]
    assert bound.grow == {"MachineDeployment/default/b": 2}


async def test_a_new_daemon_set_takes_room_on_old_nodes_and_new():
    made = await plan(two_full_nodes(), daemon_set("agent", cpu="1"), deployment("api", 4))

    assert made.grow == {WORKERS: 2}


async def test_timers_and_parallelism_delay_nothing():
    slow = {f"{CAPI}/autoscaling-options-scaledownunneededtime": "3h"}
    nodes = [f"workers-{number}" for number in range(14)]
    cluster = [group(nodes=14, size=(1, 20), notes=slow), running("web", *nodes[:3], cpu="1")]

    assert len((await plan(cluster)).remove) == 13
    assert (await plan(group(), pod("a"), new_pod_scale_up_delay=timedelta(hours=1))).grow


async def test_a_large_cluster_is_not_left_resting_between_surveys():
    assert len((await plan(group(nodes=210, size=(5, 300)))).remove) == 205


async def test_a_budget_keeps_its_nodes_and_settings_are_obeyed():
    idle = [group(nodes=2), running("web", "workers-0", "workers-1", cpu="1")]

    assert len((await plan(idle)).remove) == 1
    assert (await plan(idle, disruption_budget("web"))).remove == []
    assert (await plan(idle, scale_down_enabled=False)).remove == []


async def test_nothing_is_removed_during_a_rollout():
    deployment_, *rest = group(nodes=2)
    deployment_["spec"]["template"]["spec"]["version"] = "v1.35.0"

    made = await plan(deployment_, rest)

    assert made.remove == []
    assert made.kept["workers-0"].detail == "rollout"


@pytest.mark.parametrize("missing", [{"MachineSet"}, {"MachineSet", "Machine"}])
async def test_machines_and_sets_that_the_dump_lacks_are_inferred(missing):
    objects = [each for each in group(nodes=2) if each["kind"] not in missing]

    made = await plan(objects, running("web", "workers-0"))

    assert (made.remove, made.notes) == (["workers-1"], [])


@pytest.mark.parametrize(("declared", "grow"), [("", {WORKERS: 1}), ("gpu=a:NoSchedule", {})])
async def test_a_taint_that_all_nodes_have_is_the_next_ones_only_if_declared(declared, grow):
    notes = {"capacity.cluster-autoscaler.kubernetes.io/taints": declared} if declared else {}
    taints = [{"key": "gpu", "value": "a", "effect": "NoSchedule"}]

    made = await plan(group(nodes=1, size=(1, 5), taints=taints, notes=notes), pod("plain"))

    assert made.grow == grow


async def test_the_nodes_flag_gives_a_group_its_bounds():
    made = await plan(group(size=None), nodes=[f"3:5:{WORKERS}"])

    assert made.grow == {WORKERS: 3}


async def test_bad_objects_are_named_and_the_rest_is_planned():
    bad = [
        pod("typo", cpu="lots"),
        deployment("negative", -1),
        deployment("endless", 10**9),
        group("broken", size=(5, 1)),
        {"kind": "Pod"},
        "words",
        pod("shouted", namespace="DEFAULT"),
    ]

    made = await plan(bad, group(), pod("good"), plain("Service", "web"))

    assert made.grow == {WORKERS: 1}
    assert made.set_aside.keys() == {
        "pods:default/typo",
        "deployments:default/negative",
        "deployments:default/endless",
        "groups:MachineDeployment/default/broken",
        "dump, object 6",
        "dump, object 7",
        "dump, object 8",
    }
    assert made.notes == ["These play no part: 1 Service."]


async def test_the_settings_file_counts_as_tags_do():
    headroom = {"headroom": "2 x cpu=3"}

    assert (await plan(*two_full_nodes(), policies=headroom)).grow == {WORKERS: 2}


@pytest.mark.parametrize(
    ("kind", "fix"), [("deployment", "write Deployment"), ("Deployment.", "use plain letters")]
)
async def test_a_misspelt_kind_is_set_aside_and_not_half_understood(kind, fix):
    made = await plan(*two_full_nodes(), deployment("web", 2, cpu="3") | {"kind": kind})

    [why] = made.set_aside.values()
    assert (fix in why, made.grow) == (True, {})


@pytest.mark.parametrize("price", ["0,19", "$0.19", "nan", "-1"])
async def test_a_price_that_cannot_be_read_is_not_passed_over_in_silence(price):
    made = await plan(*group(price=price), deployment("api", 1, cpu="1"))

    assert made.groups[WORKERS].price_is_estimated
    assert f"tidemark.dev/price: {price!r} is not a price" in " ".join(made.notes)


async def test_a_manifest_with_no_namespace_is_in_the_one_that_is_given():
    pods, manifest = running("web", "workers-0"), deployment("web", 1, cpu="3")
    pods[0]["metadata"]["namespace"] = "shop"
    del manifest["metadata"]["namespace"]

    assert (await plan(group(nodes=1), pods, manifest)).grow == {WORKERS: 1}
    assert (await plan(group(nodes=1), pods, manifest, default_namespace="shop")).workloads == {}


@pytest.mark.parametrize(
    "earlier", [{"priorityClassName": "high"}, {"tolerations": [{"operator": "Exists"}]}]
)
async def test_a_template_that_loses_its_priority_or_a_toleration_replaces_its_pods(earlier):
    live = applied(deployment("web", 2, cpu="3", **earlier))

    made = await plan(two_full_nodes(), live, deployment("web", 2, cpu="3"))

    assert made.workloads == {"Deployment/default/web": WorkloadChange(added=2, removed=2)}
    assert not any("No pod is running" in note for note in made.notes)


async def test_what_the_dump_seems_to_lack_is_noted():
    made = await plan(group(nodes=1), deployment("api", 1, priorityClassName="low"))

    assert any("No pod is running" in note for note in made.notes)
    assert any("PriorityClass is not given" in note for note in made.notes)


@pytest.mark.parametrize("make", [pod, deployment])
async def test_a_negative_request_makes_no_room(make):
    made = await plan(two_full_nodes(), make("odd", cpu="-3"))

    [why] = made.set_aside.values()
    assert "less than no cpu" in why
    assert made.remove == []
