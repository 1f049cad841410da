"""What the chart makes of its values, and what it refuses."""

import json

import pytest
import yaml

from services.runtime.config_file import parse_config
from tests.e2e.deploy.manual import CHART, ROOT, example, helm_values
from tests.e2e.deploy.tools import IMAGE, attempt, component, of_kind, render, run

TRIAL = yaml.safe_load(example("tasks/add-standbys", "A trial of split mode", "yaml"))
PLAIN_ADDRESS = {"name": "TIDEMARK_WEBHOOK_URL", "value": "https://a/hunter2"}


def documented(name, heading):
    return yaml.safe_load(example(name, heading, "yaml"))


def pods(objects):
    deployments = of_kind(objects, "Deployment")
    return {component(each): each["spec"]["template"]["spec"] for each in deployments}


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}


def test_every_example_in_the_docs_passes_helms_lint(tmp_path):
    for text in helm_values():
        (tmp_path / "values.yaml").write_text(text)
        run("helm", "lint", "--strict", CHART, IMAGE, f"--values={tmp_path}/values.yaml")


def test_the_chart_is_for_this_version():
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]

    assert f'\nversion = "{version}"\n' in (ROOT / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"shadwo": True}, "shadwo"),
        ({"shadow": "false"}, "boolean"),
        ({"services": {"decider": {"replica": 3}}}, "replica"),
        ({"mode": "split"}, "just one of database.url"),
        ({"mode": "split", "database": TRIAL["database"]}, "just one of nats.url"),
        ({"database": TRIAL["database"]}, "Set mode=split"),
        (TRIAL | {"database": {"url": "postgresql://a:b@db/c"}}, "holds a password"),
        (TRIAL | {"nats": {"url": "tls://a:b@nats"}}, "holds credentials"),
        (TRIAL | {"nats": {"url": "tls://nats", "user": "a"}}, "Set both nats.user"),
        ({"cloudProvider": "aws"}, "Set aws.region"),
        ({"cloudProvider": "aws", "aws": {"region": "eu-west-1"}}, "No Auto Scaling group"),
        ({"nodeGroups": [{"name": "a", "min": 2, "max": 1}]}, "min of a is above"),
        ({"clusterAPI": {"workloadKubeconfig": {"secret": "a"}}}, "other clusters' groups"),
        ({"clusterAPI": {"managementKubeconfig": {"secret": "a"}}}, "other clusters' groups"),
        ({"extraArgs": {"leader-elect": False}}, "would then both act"),
        ({"extraArgs": {"leader_elect": False}}, "would then both act"),
        ({"extraArgs": {"lease-resource-name": "a"}}, "set lease.name"),
        ({"pods": {"securityContext": {"runAsUser": 0}}}, "runAsUser"),
        ({"extraArgs": {"webhook-url": "https://a/hunter2"}}, "set notifications.urlSecret"),
        ({"services": {"roller": {"env": [PLAIN_ADDRESS]}}}, "Use notifications.urlSecret"),
        ({"traces": {"endpoint": "https://a:hunter2@b"}}, "Use traces.headersSecret"),
        ({"traces": {"endpoint": "collector:4317"}}, "must begin with http"),
        ({"azure": {"resourceGroup": "prod\N{NO-BREAK SPACE}"}}, "azure.resourceGroup has a no-"),
        ({"azure": {"tags": {"team": ""}}}, "azure.tags.team is empty"),
    ],
)
def test_a_mistake_is_refused_by_name(values, complaint):
    done = attempt("helm", "template", CHART, IMAGE, "--values=-", given=json.dumps(values))

    assert done.returncode
    assert complaint in done.stderr and "hunter2" not in done.stderr


def test_flags_and_settings_reach_the_pod_as_they_were_written():
    values = documented("reference/deployment", "Flags and settings")
    values["extraArgs"] |= {"max-nodes-total": 2_000_000, "balancing-label": "a: b # c"}
    objects = render(values | {"cluster": "123"})

    assert {
        "--balance-similar-node-groups=true",
        "--startup-taint=example.com/driver",
        "--startup-taint=example.com/network",
        "--max-nodes-total=2000000",
        "--balancing-label=a: b # c",
    } < set(pods(objects)["all"]["containers"][0]["args"])
    assert variables(pods(objects)["all"])["TIDEMARK_CLUSTER"] == "123"
    [settings] = of_kind(objects, "ConfigMap")
    assert parse_config(settings["data"]["settings.yaml"].encode()).defaults == {
        "max-node-age": "30d"
    }


def test_in_a_management_cluster_rights_cover_only_the_groups_namespace():
    values = documented("start/install", "Cluster API")
    values["clusterAPI"]["workloadKubeconfig"]["watcherSecret"] = "read-only"
    objects = render(values | TRIAL)

    roles = of_kind(objects, "Role", "ClusterRole")
    assert {role["metadata"].get("namespace") for role in roles} == {"fleet"}
    mounted = {
        name: [each["secret"]["secretName"] for each in pod["volumes"] if "secret" in each]
        for name, pod in pods(objects).items()
    }
    assert {name: found for name, found in mounted.items() if found} == {
        "watcher": ["read-only"],
        "actuator": ["prod-kubeconfig"],
    }
    given = variables(pods(objects)["watcher"])
    assert given["TIDEMARK_CLUSTERAPI_CLOUD_CONFIG_AUTHORITATIVE"] == "true"
    discovery = "clusterapi:namespace=fleet,clusterName=prod"
    assert given["TIDEMARK_NODE_GROUP_AUTO_DISCOVERY"] == discovery


@pytest.mark.parametrize(("shadow", "acting"), [(False, "actuator"), (True, "watcher")])
def test_on_aws_only_an_actuator_that_acts_gets_the_role_that_writes(shadow, acting):
    objects = render(documented("start/install", "AWS") | TRIAL | {"shadow": shadow})

    assumed = {
        component(account): arn.rpartition("-")[2]
        for account in of_kind(objects, "ServiceAccount")
        for arn in account["metadata"].get("annotations", {}).values()
    }
    assert assumed == {"watcher": "watcher", "actuator": acting}
    assert "cluster.x-k8s.io" not in str(objects)


def test_each_service_has_a_standby_a_budget_and_a_network_policy_of_its_own():
    objects = render(TRIAL | {"services": {"decider": {"replicas": 3}}}, name="a" * 53)

    def selecting(kind, key, labels):
        found = of_kind(objects, kind)
        return [x for x in found if x["spec"][key]["matchLabels"].items() <= labels.items()]

    replicas, reach_the_api = {}, set()
    for each in of_kind(objects, "Deployment"):
        name, labels = component(each), each["spec"]["template"]["metadata"]["labels"]
        [policy] = selecting("NetworkPolicy", "podSelector", labels)
        if selecting("PodDisruptionBudget", "selector", labels):
            replicas[name] = each["spec"]["replicas"]
        if "443" in str(policy["spec"].get("egress")):
            reach_the_api.add(name)
    assert replicas == {"watcher": 2, "decider": 3, "roller": 2, "actuator": 2}
    assert reach_the_api == {"watcher", "actuator"}
    assert all(len(each["metadata"]["name"]) <= 63 for each in of_kind(objects, "Job", "Service"))


@pytest.mark.parametrize(
    ("values", "may", "is_limited"),
    [
        ({}, True, True),
        ({"rbac": {"admissionPolicies": None}}, True, True),
        ({"workloads": {"enabled": False}}, False, True),
        ({"rbac": {"admissionPolicies": False}}, False, False),
        ({"rbac": {"admissionPolicies": False}, "workloads": {"unrestricted": True}}, True, False),
    ],
)
def test_deployments_may_be_patched_only_under_a_policy_or_by_consent(values, may, is_limited):
    objects = render(values)
    rules = [rule for role in of_kind(objects, "ClusterRole") for rule in role["rules"]]
    verbs = {verb for rule in rules if "deployments" in rule["resources"] for verb in rule["verbs"]}

    assert "list" in verbs
    assert ("patch" in verbs) == may
    assert bool(of_kind(objects, "ValidatingAdmissionPolicyBinding")) == is_limited


def test_every_pod_may_reach_dns_on_openshifts_port_too():
    policies = [each["spec"] for each in of_kind(render(TRIAL), "NetworkPolicy")]
    dns = [each["egress"][0] for each in policies if "egress" in each]
    ports = [{"port": port, "protocol": way} for port in (53, 5353) for way in ("UDP", "TCP")]

    assert dns == [{"ports": ports}] * 6


@pytest.mark.parametrize(
    ("values", "has_hook"),
    [
        ({}, True),
        ({"releaseOnUninstall": None}, True),
        ({"releaseOnUninstall": False}, False),
        ({"shadow": True}, False),
    ],
)
def test_an_uninstall_releases_unless_that_is_turned_off_or_nothing_was_written(values, has_hook):
    parts = [x for x in of_kind(render(values), "Job", "NetworkPolicy") if component(x) != "all"]

    assert sorted(each["kind"] for each in parts) == ["Job", "NetworkPolicy"] * has_hook


def test_the_uninstall_hook_has_the_actuators_account_groups_and_cluster_but_no_store():
    values = documented("start/install", "Cluster API") | TRIAL
    values["extraArgs"] = {"nodes": ["0:3:MachineSet/fleet/a"], "max-nodes-total": 9}
    values["services"] = {"actuator": {"nodeSelector": {"role": "system"}}}
    objects = render(values)
    [job, policy] = (
        each
        for kind in ("Job", "NetworkPolicy")
        for each in of_kind(objects, kind)
        if component(each) == "uninstall"
    )
    hook, actuator = job["spec"]["template"]["spec"], pods(objects)["actuator"]

    assert hook["containers"][0]["args"] == [
        "release",
        "--take-lease",
        "--node-group-auto-discovery=clusterapi:namespace=fleet,clusterName=prod",
        "--nodes=0:3:MachineSet/fleet/a",
    ]
    for key in ("serviceAccountName", "nodeSelector", "tolerations", "securityContext"):
        assert hook[key] == actuator[key]
    assert hook["volumes"] == actuator["volumes"][:-1], "all but the settings"
    stores = ("TIDEMARK_DATABASE", "PGPASSWORD", "TIDEMARK_NATS")
    needed = {k: v for k, v in variables(actuator).items() if not k.startswith(stores)}
    assert variables(hook) == needed
    assert [rule["ports"][0]["port"] for rule in policy["spec"]["egress"]] == [53, 443]


@pytest.mark.parametrize(
    ("flag", "shadow", "verbs"),
    [
        (False, False, set()),
        ("false", False, set()),
        (True, True, {"get", "list", "watch"}),
        (True, False, {"get", "list", "watch", "patch"}),
    ],
)
def test_the_flag_for_provisioning_requests_brings_their_rights(flag, shadow, verbs):
    objects = render({"shadow": shadow, "extraArgs": {"enable-provisioning-requests": flag}})
    rules = [rule for role in of_kind(objects, "ClusterRole") for rule in role["rules"]]
    ours = [rule for rule in rules if "provisioningrequests" in str(rule["resources"])]

    assert {verb for rule in ours for verb in rule["verbs"]} == verbs


@pytest.mark.parametrize(
    ("values", "reporters"), [({}, {"all"}), (TRIAL, {"roller"}), ({"shadow": True}, set())]
)
def test_only_a_live_roller_gets_the_webhook_the_collector_and_a_way_out(values, reporters):
    values = values | documented("reference/notifications", "Switch them on")
    values |= documented("reference/traces", "Switch them on")
    values["traces"]["headersSecret"] = {"name": "otlp-key"}
    objects = render(values)

    def having(text, *kinds):
        return {component(each) for each in of_kind(objects, *kinds) if text in str(each)}

    for text in ("tidemark-webhook", "TIDEMARK_WEBHOOK_URL_FILE", "collector", "otlp-key"):
        assert having(text, "Deployment", "Job") == reporters
    assert having("4318", "NetworkPolicy") == reporters
    for name in reporters:
        [volume] = (each for each in pods(objects)[name]["volumes"] if each["name"] == "webhook")
        assert volume["secret"]["optional"], "a missing Secret must not stop scaling"
