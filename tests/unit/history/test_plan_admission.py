"""What a plan expects the API server and the controllers to make of manifests."""

import pytest

from services.forecast.plan.deploy import WorkloadChange
from services.sandbox.manifests import deployment, pod
from tests.fakes.builders import daemon_set, disruption_budget
from tests.unit.history.dumps import (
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

LABELS = "capacity.cluster-autoscaler.kubernetes.io/labels"
WEB = "Deployment/default/web"


def unsized(manifest):
    del containers(manifest)[0]["resources"]
    return manifest


def limit_range(kind="Container", **bounds):
    return plain("LimitRange", "sizes", spec={"limits": [{"type": kind, **bounds}]})


def quota(**hard):
    return plain("ResourceQuota", "budget", spec={"hard": hard})


def runtime_class(name, **fields):
    return plain("RuntimeClass", name, "node.k8s.io/v1", **fields)


def storage_class(name, **fields):
    return plain("StorageClass", name, "storage.k8s.io/v1", provisioner="csi", **fields)


def with_metadata(manifest, **fields):
    return manifest | {"metadata": manifest["metadata"] | fields}


def with_spec(manifest, **fields):
    return manifest | {"spec": manifest["spec"] | fields}


def database(replicas, *claims, **options):
    spec = {"replicas": replicas, "volumeClaimTemplates": list(claims)}
    return workload("StatefulSet", "db", spec, **options)


def two_full_nodes():
    return [*group(nodes=2), *running("web", "workers-0", "workers-1")]


@pytest.mark.parametrize(
    ("bounds", "nodes"),
    [
        ({"max": {"cpu": "800m"}}, 2),
        ({"min": {"cpu": "2"}}, 4),
        ({"min": {"cpu": "100m"}, "default": {"cpu": "1200m"}, "max": {"cpu": "4"}}, 3),
    ],
)
async def test_a_limit_ranges_default_request_follows_from_its_other_fields(bounds, nodes):
    made = await plan(group(), limit_range(**bounds), unsized(deployment("web", 7)))

    assert (made.grow, made.remove) == ({WORKERS: nodes}, [])


async def test_a_runtime_class_selects_and_tolerates_nodes_and_adds_its_overhead():
    taint = "capacity.cluster-autoscaler.kubernetes.io/taints"
    safe = group("safe", price="2", notes={LABELS: "vm=yes", taint: "vm=:NoSchedule"})
    scheduling = {"nodeSelector": {"vm": "yes"}, "tolerations": [{"key": "vm"}]}
    kata = runtime_class("kata", scheduling=scheduling, overhead={"podFixed": {"cpu": "2"}})

    made = await plan(group(), safe, kata, deployment("web", 2, runtimeClassName="kata"))

    assert made.grow == {"MachineDeployment/default/safe": 2}


async def test_a_claim_template_takes_the_place_of_a_volume_of_its_name():
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    late = storage_class("late", volumeBindingMode="WaitForFirstConsumer")

    made = await plan(
        group(), late, database(3, claim("data", storageClassName="late"), volumes=volumes)
    )

    assert (made.grow, made.unplaceable, made.notes) == ({WORKERS: 1}, {}, [])


@pytest.mark.parametrize(
    ("setting", "options", "why"),
    [
        (limit_range(max={"cpu": "500m"}), {}, "requests 1 cpu, over its limit of 500m"),
        (limit_range(min={"memory": "1Gi"}), {}, "a request of at least 1Gi memory"),
        (limit_range("Pod", max={"cpu": "8"}), {}, "the pod to have a limit of at most 8 cpu"),
        (limit_range(default={"cpu": 3}, maxLimitRequestRatio={"cpu": 2}), {}, "at most 2 times"),
        (quota(pods=0), {}, "ResourceQuota budget has 0 left"),
        (quota(**{"limits.cpu": 9}), {}, "to state limits.cpu"),
        (applied(plain("Namespace", "kube-system")), {}, "the namespace default does not exist"),
        (plain("Namespace", "default", status={"phase": "Terminating"}), {}, "is being deleted"),
        (
            applied(plain("ServiceAccount", "default")),
            {"serviceAccountName": "x"},
            "Account x does",
        ),
        (applied(runtime_class("other")), {"runtimeClassName": "x"}, "RuntimeClass x does not"),
        (
            runtime_class("x", scheduling={"nodeSelector": {"a": "1"}}),
            {"runtimeClassName": "x", "node_selector": {"a": "2"}},
            "conflicts with a=1",
        ),
        (
            applied(plain("PriorityClass", "system-node-critical", "scheduling.k8s.io/v1")),
            {"priorityClassName": "x"},
            "PriorityClass x does not exist",
        ),
        (
            with_metadata(
                plain("Namespace", "default"),
                labels={"pod-security.kubernetes.io/enforce": "baseline"},
            ),
            {"hostNetwork": True},
            "forbids host namespaces",
        ),
        ([], {"tolerations": [{"key": "a", "operator": "exists"}]}, "write Equal or Exists"),
        ([], {"overhead": {"cpu": 1}}, "only a RuntimeClass may set that"),
    ],
)
@pytest.mark.parametrize("make", [pod, deployment, daemon_set])
async def test_what_would_be_refused_buys_nothing_and_is_named(make, setting, options, why):
    manifest = make("web", cpu="1", **options)

    made = await plan(group(), setting, manifest)

    [note] = made.notes
    assert note.startswith(f"{manifest['kind']}/default/web starts no pod")
    assert why in note
    assert (made.grow, list(made.refused)) == ({}, [f"{manifest['kind']}/default/web"])


async def test_what_a_dump_may_have_left_out_is_taken_to_exist():
    names = {"serviceAccountName": "a", "priorityClassName": "b", "runtimeClassName": "c"}
    unrelated = [plain("Namespace", "other"), plain("ServiceAccount", "x"), runtime_class("y")]

    made = await plan(group(), unrelated, deployment("web", 1, namespace="shop", **names))

    assert (made.grow, made.refused) == ({WORKERS: 1}, {})


@pytest.mark.parametrize(
    ("manifest", "why"),
    [
        (deployment("web", 0), "it has 0 replicas"),
        (with_spec(deployment("web"), paused=True), "it is paused"),
        (with_spec(deployment("web"), selector={"matchLabels": {"a": "b"}}), "does not match"),
        (deployment("web", schedulingGates=[{"name": "queue"}]), "schedulingGates"),
        (deployment("web") | {"apiVersion": "extensions/v1beta1"}, "write apps/v1"),
        (deployment("web") | {"apiVersion": "apps/v1beta2"}, "write apps/v1"),
        (workload("Job", "web", {"suspend": True}, "batch/v1"), "it is suspended"),
        (workload("Job", "web", {"managedBy": "a.io/b"}, "batch/v1"), "managed by a.io/b"),
        (workload("Job", "web", {}, "batch/v1", restartPolicy="Always"), "Never or OnFailure"),
        (plain("CronJob", "web", "batch/v1"), "waits for its schedule"),
        (workload("Rollout", "web", {}, "argoproj.io/v1alpha1"), "does not know its kind"),
        (daemon_set("web"), "no node of today"),
    ],
)
async def test_whatever_starts_no_pod_gets_a_note(manifest, why):
    made = await plan(group(), manifest)

    [note] = made.notes
    assert note.startswith(f"{manifest['kind']}/default/web starts no pod")
    assert (why in note, made.grow) == (True, {})


async def test_a_quota_counts_what_runs_and_what_other_workloads_free():
    shared = [two_full_nodes(), quota(cpu=9), deployment("api", 4, cpu="3")]

    tight, freed = await plan(shared), await plan(shared, deployment("web", 0, cpu="3"))

    assert "Deployment/default/api starts 1 of its 4 new pods" in tight.notes[0]
    assert freed.workloads["Deployment/default/api"].added == 3


@pytest.mark.parametrize(("strategy", "removed"), [("RollingUpdate", 0), ("Recreate", 2)])
async def test_a_rolling_update_whose_pods_are_refused_leaves_the_old_ones(strategy, removed):
    manifest = with_spec(deployment("web", 2, cpu="1", priority=5), strategy={"type": strategy})
    default = plain("PriorityClass", "usual", "scheduling.k8s.io/v1", value=1, globalDefault=True)

    made = await plan(two_full_nodes(), default, manifest)

    assert (len(made.remove), list(made.refused)) == (removed, [WEB])


async def test_a_refused_manifest_leaves_its_workload_as_it_is():
    moved = deployment("web", 5, cpu="3", labels={"tier": "a"})
    moved = with_spec(moved, selector={"matchLabels": {"tier": "a"}})

    made = await plan(two_full_nodes(), applied(deployment("web", 2, cpu="3")), moved)

    assert (made.workloads, made.refused) == ({}, {WEB: "its selector cannot be changed"})


async def test_a_new_limit_range_replaces_no_running_pod_but_sizes_the_next():
    pods = running("web", "workers-0", annotations={"kubernetes.io/limit-ranger": "set"}, cpu="1")
    settings = [group(nodes=1), pods, limit_range(max={"cpu": 4})]

    made = await plan(settings, unsized(deployment("web", 3)))

    assert (made.workloads, made.grow) == ({WEB: WorkloadChange(2, 0)}, {WORKERS: 2})


@pytest.mark.parametrize(
    ("replicas", "started"), [({}, 3), ({"replicas": 9}, 5), ({"replicas": 0}, 0)]
)
async def test_an_hpa_holds_the_replicas_within_its_bounds_unless_they_are_zero(replicas, started):
    target = {"kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 5}
    hpa = plain("HorizontalPodAutoscaler", "web", "autoscaling/v2", spec=spec)

    made = await plan(group(), hpa, workload("Deployment", "web", replicas, cpu="3"))

    assert made.grow.get(WORKERS, 0) == started


@pytest.mark.parametrize(
    ("spec", "change"),
    [
        ({}, (2, 2)),
        ({"updateStrategy": {"type": "OnDelete"}, "replicas": 3}, (1, 0)),
        ({"updateStrategy": {"rollingUpdate": {"partition": 1}}}, (1, 1)),
        ({"updateStrategy": {"type": "OnDelete"}, "ordinals": {"start": 1}}, (1, 1)),
    ],
)
async def test_a_stateful_set_replaces_the_ordinals_that_its_strategy_says(spec, change):
    pods = [owned(pod(f"db-{n}", nodeName="workers-0"), "StatefulSet", "db") for n in (0, 1)]

    made = await plan(group(nodes=1), pods, with_spec(database(2, cpu="2"), **spec))

    assert made.workloads == {"StatefulSet/default/db": WorkloadChange(*change)}


async def test_a_stateful_set_keeps_its_old_ordinals_while_the_new_ones_are_refused():
    first = owned(pod("db-0", nodeName="workers-0"), "StatefulSet", "db")
    moved = with_spec(database(1), ordinals={"start": 1})

    made = await plan(group(nodes=1), first, quota(pods=1), moved)

    assert (made.workloads, list(made.refused)) == ({}, ["StatefulSet/default/db"])


async def test_a_paused_deployment_scales_its_old_pods():
    made = await plan(two_full_nodes(), with_spec(deployment("web", 3, cpu="1"), paused=True))

    assert (made.workloads, made.grow) == ({WEB: WorkloadChange(1, 0)}, {WORKERS: 1})


async def test_a_replication_controller_adopts_the_bare_pods_that_it_selects():
    controller = workload("ReplicationController", "web", {"replicas": 3}, "v1", cpu="3")
    del controller["spec"]["selector"]

    made = await plan(group(nodes=1), pod("web", cpu="3", nodeName="workers-0"), controller)

    assert made.grow == {WORKERS: 2}


async def test_match_label_keys_see_the_labels_that_a_controller_adds():
    term = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {},
        "matchLabelKeys": ["job-name"],
    }
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    jobs = [workload("Job", name, {"parallelism": 2}, "batch/v1", affinity=apart) for name in "ab"]

    assert (await plan(group(), jobs)).grow == {WORKERS: 2}


async def test_a_daemon_set_is_admitted_and_its_changed_pods_are_replaced():
    old = applied(owned(pod("agent-a", cpu="100m", nodeName="workers-0"), "DaemonSet", "agent"))
    heavy = runtime_class("heavy", overhead={"podFixed": {"cpu": "1"}})
    agent = daemon_set("agent", cpu="1", runtimeClassName="heavy")

    made = await plan(group(nodes=1), old, heavy, agent, deployment("web", 6))

    assert made.grow == {WORKERS: 2}


async def test_a_claim_gets_the_newest_default_class_unless_it_asks_for_none():
    def default(name, year, zone):
        only = [{"matchLabelExpressions": [{"key": "zone", "values": [zone]}]}]
        notes = {"storageclass.kubernetes.io/is-default-class": "true"}
        made = applied(storage_class(name, allowedTopologies=only))
        return with_metadata(made, annotations=notes, creationTimestamp=f"{year}-01-01T00:00:00Z")

    zones = [group(zone, notes={LABELS: f"zone={zone}"}) for zone in "ab"]
    cluster = [zones, default("first", 2020, "a"), default("second", 2021, "b")]

    usual = await plan(cluster, database(1, claim("data")))
    classless = await plan(cluster, database(1, claim("data", storageClassName="")))

    assert usual.grow == {"MachineDeployment/default/b": 1}
    assert (classless.grow, list(classless.unplaceable)) == ({}, ["default/db-0"])


async def test_claims_are_bound_to_the_free_volumes_that_suit_them():
    def volume(name, size):
        spec = {"capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"]}
        return plain("PersistentVolume", name, spec=spec)

    cluster = [group(), applied(storage_class("other")), volume("a", "1Gi"), volume("b", "9Gi")]

    made = await plan(cluster, database(2, claim("data", "5Gi")))

    assert (made.grow, list(made.unplaceable)) == ({WORKERS: 1}, ["default/db-1"])


async def test_a_stateful_set_stops_at_the_first_claim_that_is_refused():
    made = await plan(group(), quota(**{"requests.storage": "2Gi"}), database(4, claim("data")))

    assert made.workloads["StatefulSet/default/db"].added == 2
    assert "its claim data-db-2 is refused" in made.refused["StatefulSet/default/db"]


@pytest.mark.parametrize(
    ("spec", "removed"),
    [({"maxUnavailable": 1}, 1), ({"minAvailable": "50%"}, 1), ({"minAvailable": "51%"}, 0)],
)
async def test_a_new_budget_allows_what_its_controller_would(spec, removed):
    idle = [group(nodes=2), running("web", "workers-0", "workers-1", cpu="1")]
    budget = disruption_budget("web")
    budget["spec"] = spec | {"selector": budget["spec"]["selector"]}

    assert len((await plan(idle, budget)).remove) == removed


async def test_a_budget_allows_less_once_its_workload_has_shrunk():
    nodes = [group(nodes=2), running("web", "workers-0", "workers-1", "workers-1", cpu="1")]
    spec = {"minAvailable": 2, "selector": {"matchLabels": {"app": "web"}}}
    budget = disruption_budget("web") | {"spec": spec, "status": {"disruptionsAllowed": 1}}

    assert (await plan(nodes, budget)).remove == ["workers-0"]
    assert (await plan(nodes, budget, deployment("web", 2, cpu="1"))).remove == []


async def test_affinity_can_select_a_namespace_by_the_label_of_its_name():
    by_name = {"matchLabels": {"kubernetes.io/metadata.name": "default"}}
    term = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {},
        "namespaceSelector": by_name,
    }
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    made = await plan(group(), plain("Namespace", "default"), deployment("web", 3, affinity=apart))

    assert made.grow == {WORKERS: 3}
