"""Which groups are found, and what is said of them."""

import asyncio
from datetime import timedelta

import pytest

from events.groups import MachinePhase, VetoKind
from events.shapes import Taint
from services.common.errors import SetupError
from services.providers.contract import watching
from services.sandbox.aws.cloud import NODE_TEMPLATE
from services.sandbox.aws.model import ZONES, Image
from tests.fakes.rollers import manage_by_eks

GIB = 2**30


async def survey(account, **flags):
    async with watching(account.provider(**flags)) as seen:
        return seen


async def outdated(account, group):
    return [each.outdated for each in (await account.provider().read(group.name)).machines]


async def test_discovery_needs_every_tag_of_every_flag(account):
    account.add_group("both", tags={"team": "a", "scaled": ""})
    account.add_group("other-team", tags={"team": "b", "scaled": ""})
    account.add_group("one", tags={"team": "a"})
    flags = {"discovery": ["asg:tag=team=a", "asg:tag=scaled"]}

    assert list((await survey(account, **flags)).groups) == ["both"]
    assert await account.provider(**flags).read("one") is None


async def test_named_groups_take_the_flags_bounds_within_their_own(account):
    account.add_group("narrow", 2, min_size=1, max_size=20)
    account.add_group("wide", 2, min_size=2, max_size=5)
    account.add_group("unnamed")

    seen = await survey(account, nodes=["2:4:narrow", "0:9:wide", "0:1:typo"], discovery=[])

    bounds = {name: (group.min_size, group.max_size) for name, group in seen.groups.items()}
    assert bounds == {"narrow": (2, 4), "wide": (2, 5)}
    assert "typo is not being sized: no such group" in seen.rejected["typo"]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ({"discovery": []}, "No Auto Scaling groups are named"),
        ({"discovery": ["asg:tag="]}, "write it as asg:tag=KEY"),
        ({"discovery": ["asg:tag=a,,b"]}, "write it as asg:tag=KEY"),
        ({"discovery": ["clusterapi:namespace=x"]}, "write it as asg:tag=KEY"),
        ({"nodes": ["5:1:web"]}, "MIN at most MAX"),
        ({"nodes": ["1:5:web", "1:6:web"]}, "two different sizes"),
    ],
)
async def test_a_bad_flag_is_refused_with_advice(account, flags, advice):
    with pytest.raises(SetupError, match=advice):
        account.provider(**flags)


async def test_every_one_of_many_groups_is_found_through_ragged_pages(account):
    names = [account.add_group(f"group-{number:03}").name for number in range(230)]
    account.api_faults.ragged = True

    assert list((await survey(account)).groups) == names
    named = await survey(account, nodes=[f"0:5:{name}" for name in names], discovery=[])
    assert list(named.groups) == names


async def test_an_empty_group_describes_its_node_by_type_and_tags(account):
    declared = {
        "label/pool": "gpu",
        "taint/gpu": "a:b:NoSchedule",
        "taint/no-effect": "ignored",
        "resources/ephemeral-storage": "100Gi",
        "resources/pods": "29",
        "autoscaling-options/scaledownunneededtime": "3m",
    }
    tags = {f"{NODE_TEMPLATE}/{key}": value for key, value in declared.items()}
    account.add_group("gpu", 0, "g4dn.xlarge", tags=tags | {"tidemark.dev/roll": "true"})

    group = (await survey(account)).groups["gpu"]

    assert group.template.allocatable == {
        "cpu": 4000,
        "memory": 16 * GIB,
        "nvidia.com/gpu": 1,
        "ephemeral-storage": 100 * GIB,
        "pods": 29,
    }
    assert group.template.labels["pool"] == "gpu"
    assert group.template.labels["topology.kubernetes.io/region"] == "eu-west-1"
    assert group.template.taints == (Taint("gpu", "a:b", "NoSchedule"),)
    assert group.options.scale_down_unneeded_time == timedelta(minutes=3)
    assert group.tags == {"roll": "true"}


async def test_a_launch_configuration_gives_the_type_and_dates_the_instances(account):
    group = account.add_group("old", 1, "m6g.xlarge", configuration="v1")
    assert (await survey(account)).groups["old"].template.labels["kubernetes.io/arch"] == "arm64"
    assert await outdated(account, group) == [False]

    account.scaling.configurations["v2"] = Image("m6g.xlarge")
    account.change(group, configuration="v2")
    assert await outdated(account, group) == [True]


async def test_a_mixed_group_promises_only_what_every_type_has(account):
    types = [{"InstanceType": name} for name in ("g4dn.xlarge", "c5.2xlarge", "m5.large")]
    least = {"VCpuCount": {"Min": 6}, "MemoryMiB": {"Min": 1024}}
    account.add_group("mixed", overrides=types)
    account.add_group("by-needs", overrides=[{"InstanceRequirements": least}])

    groups = (await survey(account)).groups

    assert groups["mixed"].template.allocatable == {"cpu": 2000, "memory": 8 * GIB, "pods": 110}
    assert groups["by-needs"].template.allocatable == {"cpu": 6000, "memory": GIB, "pods": 110}


async def test_a_slice_of_a_gpu_is_a_gpu_and_graviton_is_arm(account):
    needs = {"VCpuCount": {"Min": 2}, "CpuManufacturers": ["amazon-web-services"]}
    account.add_group("graviton", overrides=[{"InstanceRequirements": needs}])
    account.add_group("slice", 0, "g6f.xlarge")

    groups = (await survey(account)).groups

    assert groups["slice"].template.allocatable["nvidia.com/gpu"] == 1
    assert groups["graviton"].template.labels["kubernetes.io/arch"] == "arm64"


async def test_an_instance_from_the_own_template_of_a_set_of_requirements_is_current(account):
    group, other = account.add_group("web", 1), account.add_group("other")
    needs = {"InstanceRequirements": {"VCpuCount": {"Min": 2}}}
    own = needs | {"LaunchTemplateSpecification": group.template.ref("$Latest")}
    described = group.described.now | {"LaunchTemplate": None}
    mixed = {"LaunchTemplateSpecification": other.template.ref(1), "Overrides": [needs, own]}
    described["MixedInstancesPolicy"] = {"LaunchTemplate": mixed}
    group.described.set(0, described)
    assert await outdated(account, group) == [False]

    account.release(group)
    group.described.set(0, described)
    assert await outdated(account, group) == [True]


async def test_a_managed_node_group_adds_its_labels_and_taints(account):
    group = account.add_group("managed", labels={"pool": "from-tag"})
    taint = {"key": "spot", "value": "yes", "effect": "NO_EXECUTE"}
    manage_by_eks(account, group, labels={"pool": "from-eks"}, taints=[taint])

    template = (await survey(account)).groups["managed"].template

    assert template.labels["pool"] == "from-eks"
    assert template.labels["eks.amazonaws.com/nodegroup"] == "managed"
    assert template.taints == (Taint("spot", "yes", "NoExecute"),)


async def test_a_tag_declares_devices(account):
    account.add_group("gpu", 0, tags={"tidemark.dev/devices": "[{driver: gpu.io, count: 8}]"})

    [pool] = (await survey(account)).groups["gpu"].template.devices

    assert (pool.driver, len(pool.devices)) == ("gpu.io", 8)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"capacity_type": "memory-mib"}, "counts memory-mib, not machines"),
        ({"overrides": [{"InstanceType": "m5.large", "WeightedCapacity": "2"}]}, "have weights"),
        ({"tags": {f"{NODE_TEMPLATE}/resources/cpu": "lots"}}, "resources/cpu is wrong: 'lots'"),
        ({"tags": {f"{NODE_TEMPLATE}/resources/cpu": "-1"}}, "is negative"),
        ({"tags": {"tidemark.dev/devices": "[{driver: a}]"}}, "needs devices, or a count"),
        ({"version": "7"}, "version 7 of its launch template"),
    ],
)
async def test_a_group_that_cannot_be_sized_is_named_with_the_cause(account, fault, words):
    account.add_group("bad", **fault)
    account.add_group("good")

    seen = await survey(account)

    assert list(seen.groups) == ["good"]
    assert seen.rejected["bad"].startswith("Auto Scaling group bad is not being sized")
    assert words in seen.rejected["bad"]


async def test_a_deleted_launch_template_sets_only_its_group_aside(account):
    account.add_group("bad")
    account.add_group("good")
    del account.templates["bad"]

    seen = await survey(account)

    assert (list(seen.groups), list(seen.rejected)) == (["good"], ["bad"])


@pytest.mark.parametrize(
    ("version", "made_default", "expected"),
    [
        ("$Latest", False, True),
        ("$Default", False, False),
        ("$Default", True, True),
        ("1", True, False),
    ],
)
async def test_a_new_version_outdates_only_groups_that_follow_it(
    account, version, made_default, expected
):
    group = account.add_group("web", 1, version=version)
    account.release(group, default=made_default)

    assert await outdated(account, group) == [expected]


async def test_a_type_that_the_group_no_longer_offers_is_outdated(account):
    group = account.add_group("web", 1, overrides=[{"InstanceType": "m5.large"}])
    account.change(group, overrides=[{"InstanceType": "m5.xlarge"}])

    assert await outdated(account, group) == [True]


@pytest.mark.parametrize(
    ("state", "phases", "veto"),
    [
        ("Pending:Wait", [MachinePhase.COMING], None),
        ("Terminating:Retained", [MachinePhase.GOING], VetoKind.SETTLING),
        ("Detaching", [MachinePhase.GOING], VetoKind.SETTLING),
        ("Standby", [], VetoKind.PROTECTED),
        ("Warmed:Pending", [], VetoKind.PROTECTED),
        ("SomethingNew", [MachinePhase.RUNNING], VetoKind.SETTLING),
    ],
)
async def test_each_lifecycle_state_has_a_phase_and_says_whether_it_may_go(
    account, state, phases, veto
):
    group, provider = account.add_group("web", 1), account.provider()
    before = await provider.read("web")
    group.counted[0].state = state
    account.change(group)
    await asyncio.sleep(1)

    assert [each.phase for each in (await provider.read("web")).machines] == phases
    found = await provider.veto(before, before.machines[0])
    assert (found and found.kind) == veto


async def test_suspended_processes_stall_growth_veto_removal_and_free_the_zones(account):
    account.add_group("usual", zones=ZONES)
    account.add_group("still", zones=ZONES, suspended=["Launch", "Terminate", "AZRebalance"])

    usual, still = map((await survey(account)).groups.get, ("usual", "still"))

    assert (usual.zones, usual.stalled, usual.vetoes) == (ZONES, "", ())
    assert (still.zones, bool(still.stalled), still.vetoes[0].kind) == ((), True, VetoKind.PAUSED)
    assert (usual.launch_zones, still.launch_zones) == ((), ZONES)
