import json

import pytest

from events.groups import Group, Veto, VetoKind
from events.settings import Policies
from events.shapes import Taint
from events.state import State
from services.common.clock import Clock
from services.doctor.checks import is_base
from services.doctor.discovery import check_discovery, check_patterns, check_tags
from services.doctor.permissions import scale_to_zero_needs
from services.doctor.prices import check_prices
from services.doctor.templates import check_templates
from services.doctor.writers import check_writers
from services.kube.client import Kube, Response
from services.providers.aws.checks import AwsChecks
from services.providers.protocol import Reading
from services.sandbox import manifests
from services.sandbox.gpus import DRIVER, Gpus
from tests.unit.builders import NOON, Cluster, resources
from tests.unit.cli.test_flags import parse
from tests.unit.gpus import declare, gpu_group


@pytest.mark.parametrize(
    ("node", "level", "words"),
    [
        ({}, "ok", "declares what its nodes have"),
        ({"allocatable": resources(3.9, 14)}, "ok", "declares what"),
        ({"allocatable": resources(2, 16)}, "warning", "declares 4 cpu, and has 2"),
        ({"allocatable": resources(4, 32)}, "warning", "16.0Gi memory, and has 32.0Gi"),
        ({"allocatable": resources(4, 16, **{"nvidia.com/gpu": 1})}, "warning", "0 nvidia.com/gpu"),
        ({"labels": {"group": "b"}}, "warning", "label group=a, which no node has"),
        ({"labels": {"group": "a", "disk": "ssd"}}, "warning", "not declare the label disk=ssd"),
        ({"taints": (Taint("gpu", "", "NoSchedule"),)}, "warning", "not declare the taint gpu"),
        ({"taints": (Taint("node.kubernetes.io/unschedulable", "", "NoSchedule"),)}, "ok", "what"),
        ({"ready": False}, "note", "no ready node"),
    ],
)
def test_a_template_is_held_against_real_nodes(node, level, words):
    cluster = Cluster()
    cluster.group("a")
    cluster.join(cluster.machine("a"), **node)

    [finding] = check_templates(cluster.state, AwsChecks("AWS"))

    assert (finding.level, words in finding.message) == (level, True), finding


@pytest.mark.parametrize(
    ("fields", "percent", "level", "words"),
    [
        ({"price": 1}, 0, "ok", "Every group has a known price"),
        ({}, 0, "note", "of b are estimated from their size."),
        ({"price_doubt": "no permission"}, 0, "warning", "from their size: no permission"),
        ({"price": 1, "price_doubt": "mixed"}, 0, "note", "only approximate: mixed"),
        ({"tags": {"committed": "5 in m5"}}, 0, "warning", "but b says 5 machines in m5"),
        ({"price": 1}, 30, "warning", "every group counts as on-demand"),
    ],
)
def test_estimates_and_purchase_settings_that_cannot_work_are_named(fields, percent, level, words):
    cluster = Cluster(min_on_demand_percentage=percent)
    cluster.group("a", price=1, tags={"committed": "6 in m5"})
    cluster.group("b", **fields)

    finding = list(check_prices(cluster.state))[-1]

    assert (finding.level, words in finding.message) == (level, True), finding


def test_an_empty_group_of_unknown_size_is_an_error():
    cluster = Cluster()
    cluster.group("a", cpu=0)

    [finding] = check_templates(cluster.state, AwsChecks("AWS"))

    assert (finding.level, "node-template" in finding.fix) == ("error", True)


@pytest.mark.parametrize(("zones", "levels"), [(("a", "b"), ["warning"]), ((), [])])
async def test_aws_warns_of_a_group_whose_zones_it_keeps_even(zones, levels):
    reading = Reading(Group("a", 0, 1, 0, zones=zones), ())

    found = await AwsChecks("AWS").check_group(reading, writes=True, creates=False)

    assert [each.level for each in found if "AZRebalance" in each.message] == levels


def test_a_malformed_tag_is_an_error_and_a_misspelt_one_a_warning():
    cluster = Cluster()
    cluster.group("a", tags={"roll": "perhaps", "canary-tme": "1m", "price": "1"})

    malformed, misspelt = check_tags(cluster.state)

    assert (malformed.level, "perhaps" in malformed.message) == ("error", True)
    assert (misspelt.level, misspelt.fix) == ("warning", "Write tidemark.dev/canary-time.")


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({}, []),
        ({"stalled": "pins", "vetoes": (Veto(VetoKind.GROW_ONLY, "pins"),)}, [("error", "pins")]),
        ({"vetoes": (Veto(VetoKind.PAUSED, "paused"),)}, [("warning", "cannot shrink")]),
    ],
)
def test_what_else_decides_a_groups_size_is_named(fields, said):
    cluster = Cluster()
    cluster.group("a", **fields)

    found = list(check_writers(cluster.state.groups["a"], cluster.state, Clock(NOON)))

    assert [each.level for each in found] == [level for level, _ in said]
    assert all(words in each.message for each, (_, words) in zip(found, said, strict=True))


@pytest.mark.parametrize(
    ("opted_in", "expected"),
    [("true", True), ("false", False)],
)
def test_groups_are_created_only_from_one_that_has_opted_in(opted_in, expected):
    cluster, offered = Cluster(), (Group("large", 0, 1, 0),)
    cluster.group("MachineDeployment/team/a", tags={"autoprovision": opted_in}, catalogue=offered)

    assert is_base(cluster.state, cluster.state.groups["MachineDeployment/team/a"]) is expected


@pytest.mark.parametrize(
    ("flags", "opted_in", "verbs"),
    [
        ("--v=1", "true", ["get list watch patch", "patch"]),
        ("--shadow", "true", ["get list watch"]),
        ("--v=1", "false", []),
    ],
)
async def test_a_workload_is_written_only_where_its_hpa_has_opted_in(flags, opted_in, verbs):
    hpa = manifests.hpa(manifests.deployment("web", 1), scale_to_zero=opted_in)

    class Server:
        async def request(self, *_):
            return Response(200, json.dumps({"metadata": {}, "items": [hpa]}).encode())

    needs = await scale_to_zero_needs(parse(flags)[0], Kube(Server()))

    assert [need.verbs for need in needs] == verbs


@pytest.mark.parametrize(
    ("nodes", "words"), [(1, "a: 1 machine, from 0"), (0, "a has 1 machine, and no node in this")]
)
def test_a_groups_only_machine_is_counted_in_the_singular(nodes, words):
    cluster = Cluster()
    cluster.group(nodes=nodes)
    if not nodes:
        cluster.machine()

    [finding] = check_discovery(parse("run"), cluster.state, {})

    assert words in finding.message


def test_a_name_in_the_settings_file_that_matches_no_group_is_pointed_out():
    group = Group("MachineDeployment/default/workers", 0, 1, 0)
    policies = Policies(groups={"work*": {}, "wrokers": {}})

    [finding] = check_patterns(State(groups={group.name: group}, policies=policies))

    assert "groups.wrokers matches no group" in finding.message


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        (Gpus(4), "declares what its nodes have"),
        (Gpus(0), f"declares 0 devices of {DRIVER}, and has 4"),
        (Gpus(4, "large", "80Gi"), f"declares another memory and model than {DRIVER} publishes"),
    ],
)
def test_declared_devices_are_compared_with_the_nodes_slices(declared, words):
    cluster = Cluster()
    gpu_group(cluster, "a", Gpus(4), nodes=1, declares=False)
    declare(cluster, "a", declared)

    [finding] = check_templates(cluster.state, AwsChecks("AWS"))

    assert words in finding.message
