"""A cloud's names, lists and answers mislead. Each scene must fail with its safeguard off."""

import dataclasses
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from unittest import mock

import pytest
from msgspec.structs import replace

from events import groups
from events.intents import FloorRaised
from events.outcomes import RemovalAborted, RemovalFinished
from services.actuator.removal import checks
from services.cluster import ownership
from services.providers.azure import groups as azure_groups
from services.providers.azure.api import Azure
from services.providers.azure.deletions import Deletions
from services.providers.azure.provider import LAG_S
from services.providers.cloud.rest import Rest
from services.providers.gce import groups as gce_groups
from services.providers.several import watching
from tests.fakes.azure.manager import BUCKETS
from tests.fakes.cloud import Launches
from tests.fakes.externalgrpc import FRESH
from tests.fakes.gce.model import ZONES
from tests.sim import test_azure as azure
from tests.sim.checks.violation import Violation
from tests.sim.cloud.shop import Shop
from tests.sim.fleet import EMBEDDED, LEISURELY
from tests.sim.process import Trap
from tests.sim.simulation import Simulation
from tests.sim.test_gce import IN_PLACE, settings
from tests.sim.test_safeguards import always, nothing


@contextmanager
def simulated(world):
    with Simulation(0, world) as sim:
        fleet, sim.calm_at = sim.fleet, float("inf")
        fleet.layout, fleet.pace = EMBEDDED, LEISURELY
        fleet.settings = replace(
            fleet.settings,
            scale_down_unneeded_time=timedelta(seconds=20),
            max_node_provision_time=timedelta(seconds=60),
        )
        yield sim


@contextmanager
def open_shop(world, pods, lag_s=2, **fields):
    with simulated(world) as sim:
        cloud = sim.world.cloud
        cloud.pace = dataclasses.replace(cloud.pace, lag_s=lag_s, join_s=20, shutdown_s=2)
        cloud.api_faults.stale_s = 0
        if world == "externalgrpc":
            cloud.kind = FRESH
        shop = Shop(sim, pods, fields)
        shop.until(lambda: shop.rests_at(pods))
        sim.fleet.start()
        shop.until(lambda: shop.group.name in shop.state.intents)
        yield shop


def wait(sim, seconds):
    sim.loop.run_until(sim.loop.now + seconds)


def a_namesake_never_joins(world):
    """Its group has a node already. Otherwise the group might be serving another cluster."""
    with open_shop(world, 1) as shop:
        cloud, [busy] = shop.cloud, shop.group.counted
        far = shop.sim.world.add_group("far", 1, "batch", zones=cloud.zones[1:2], min_size=1)
        far.launches, make = Launches.NEVER_JOIN, cloud.new_machine

        def make_one_namesake(group, zone, *_):
            del cloud.new_machine
            name, provider_id = (e.replace(busy.zone, zone) for e in (busy.name, busy.provider_id))
            return dataclasses.replace(make(group, zone), name=name, provider_id=provider_id)

        cloud.new_machine = make_one_namesake
        shop.sim.demand.add("batch", 2, "3000m", pool="batch")
        wait(shop.sim, 95)

        assert len(shop.logged(FloorRaised)) == 1, "the machine was taken to have joined"
        ended = [each.machine.provider_id for each in cloud.endings]
        assert ended == [busy.provider_id.replace(busy.zone, *far.zones)], "the machine stayed"


def a_node_spells_its_azure_machine_in_lower_case():
    with open_shop("azure", 1, flexible=True) as shop:
        register = shop.cloud.registration
        shop.cloud.registration = lambda group, zone, name="": register(group, zone, name.lower())
        shop.scale(2)
        shop.until(lambda: shop.rests_at(2))
        wait(shop.sim, 90)

        assert shop.cloud.endings == []


def two_providers_find_one_instance():
    """Each has a name of its own for it, and either group could do without it."""
    with simulated("several") as sim:
        storage = sim.cluster.storage
        sim.world.first.add_group("red", count=1, size=(0, 3))
        wait(sim, 60)
        [node] = storage["nodes"]
        sim.world.aws.add_group("red", 1, max_size=3)
        wait(sim, 5)
        [twin] = storage["nodes"].keys() - {node}
        same = {"spec": {"providerID": storage["nodes"][twin]["spec"]["providerID"]}}
        storage.delete("nodes", twin)
        storage.patch("nodes", node, same)
        storage.patch("machines", f"default/{node}", same)
        sim.fleet.start()
        wait(sim, 22)

        assert len(list(sim.auditor.state.removals())) == 1, "both groups remove the node"


def google_keeps_a_canary_at_its_share():
    with open_shop("gce", 2, proactive=True) as shop:
        versions = [{"instanceTemplate": shop.group.template_link(each)} for each in (1, 2)]
        versions[1]["targetSize"] = {"percent": 20}
        shop.cloud.change(shop.group, extra={"versions": versions})
        shop.scale(1)
        wait(shop.sim, 60)
        assert shop.cloud.sent == [], "an instance was deleted"

        shop.cloud.change(shop.group, extra={})
        shop.until(lambda: shop.cloud.sent, patience_s=90)


def google_forgets_a_recreation_whose_answer_was_lost():
    """The instance is still listed under its name, so only its VM's ID tells what happened."""
    even = {"zones": ZONES, "redistributes": True, "min_size": 1, "max_size": 1}
    tags = settings(IN_PLACE | {"roll": "true"})
    with open_shop("gce", 1, keeps_nodes=True, tags=tags, **even) as shop:

        def lose(call):
            call.answer_lost = True
            shop.sim.loop.after(1, shop.sim.world.forget_operations, shop.group.name)

        shop.sim.traps.append(Trap("after", "recreateInstances", lose))
        shop.scale(0)
        shop.cloud.release(shop.group)
        shop.until(lambda: shop.logged(RemovalFinished | RemovalAborted), patience_s=200)

        assert not shop.logged(RemovalAborted), "the removal was given up"


def azure_lists_no_machines_of_a_full_scale_set():
    with open_shop("azure", 1) as shop:
        shop.scale(2)
        shop.until(lambda: shop.cloud.sent)
        shop.cloud.change(shop.group, hides_machines=True)
        wait(shop.sim, 120)

        assert shop.cloud.endings == []


def a_preempted_deletion_is_queued_while_its_scale_set_still_looks_calm():
    with open_shop("azure", 2, preempts=True, queue_s=20) as shop:
        faults = shop.cloud.api_faults
        faults.stale_s, faults.always_stale = shop.cloud.pace.lag_s, True
        shop.scale(1)
        shop.until(lambda: shop.cloud.endings, patience_s=120)

        assert not shop.logged(RemovalAborted), "the removal was given up"


def others_leave_a_scale_set_one_read_at_a_time():
    with (
        mock.patch.dict(BUCKETS, get_set=("get", 12, 1)),
        open_shop("azure", 2, lag_s=LAG_S) as shop,
    ):
        shop.scale(1)
        wait(shop.sim, 120)

        assert shop.cloud.sent == ["delete"], "no deletion was sent"


def _by_its_end_alone(state, machine):
    alike = list(state.nodes_by_id[machine.provider_id.rpartition("/")[2]].values())
    found = [node for node in alike if node.provider_id == machine.provider_id] or alike
    return found[0] if len(found) == 1 else None


def _end(provider_id):
    return provider_id.rpartition("/")[2]


def rewritten(function, substitute):
    """Reaches every module that has imported the function. The substitute may use no global."""
    return function, "__code__", substitute.__code__


_vetoes, _may_yet_show = gce_groups.ObservedGroup.vetoes.fget, Deletions._may_yet_show
_clash = watching._Report._clash


def as_if_with_one_version(seen):
    mig = replace(seen.mig, versions=seen.mig.versions[:1])
    return _vetoes(dataclasses.replace(seen, mig=mig))


def by_name_alone(seen, machine, _uid):
    return machine in map(seen.name_of, seen.staying)


def without_provider_ids(report, group, machines):
    return _clash(report, group, [replace(each, provider_id="") for each in machines])


def trusting_one_calm_reading(deletions, seen, write, operation):
    calm = vars(deletions).setdefault("calm", set())
    if not _may_yet_show(deletions, seen, write, operation):
        calm.add(write.id)
    return write.id not in calm


OWN_SCENES = {
    "the node of an ID that ends alike": (
        partial(a_namesake_never_joins, "externalgrpc"),
        rewritten(ownership.node_of, _by_its_end_alone),
        "taken to have joined",
    ),
    "the node of a namesake in another zone": (
        partial(a_namesake_never_joins, "gce"),
        (ownership, "_name_different_zones", always(False)),
        "taken to have joined",
    ),
    "the case of an Azure machine's name": (
        a_node_spells_its_azure_machine_in_lower_case,
        rewritten(groups.short_id, _end),
        "deleted web000001 under",
    ),
    "one provider for an instance": (
        two_providers_find_one_instance,
        (watching._Report, "_clash", without_provider_ids),
        "both groups",
    ),
    "the hold for Google's canary": (
        google_keeps_a_canary_at_its_share,
        (gce_groups.ObservedGroup, "vetoes", property(as_if_with_one_version)),
        "an instance was deleted",
    ),
    "settling by the VM's ID": (
        google_forgets_a_recreation_whose_answer_was_lost,
        (gce_groups.ObservedGroup, "keeps", by_name_alone),
        "given up",
    ),
    "a second source before a withdrawal": (
        azure_lists_no_machines_of_a_full_scale_set,
        (Azure, "recount", mock.AsyncMock(return_value=0)),
        "from 2 to 0",
    ),
    "a second reading of a calm scale set": (
        a_preempted_deletion_is_queued_while_its_scale_set_still_looks_calm,
        (Deletions, "_may_yet_show", trusting_one_calm_reading),
        "given up",
    ),
    "the list for a throttled scale set": (
        others_leave_a_scale_set_one_read_at_a_time,
        (Rest, "was_throttled_within", always(False)),
        "no deletion",
    ),
}
SAFEGUARDS = OWN_SCENES | {
    "the actuator's knowledge of namesakes": (
        partial(a_namesake_never_joins, "gce"),
        (checks, "belongs_to_namesake", always(False)),
        "the machine stayed",
    ),
    "the machines' bound on a capacity": (
        azure.test_a_capacity_that_is_wrongly_shown_as_0_costs_no_machine,
        (azure_groups.ObservedGroup, "_kept", 0),
        "0 != 4",
    ),
    "the operation of a queued deletion": (
        azure.test_a_node_stays_closed_while_its_deletion_is_queued_across_a_restart,
        (Deletions, "_operation", nothing()),
        "'delete', 'delete'",
    ),
}


@pytest.mark.parametrize("name", OWN_SCENES)
def test_tidemark_comes_through(name):
    OWN_SCENES[name][0]()


@pytest.mark.parametrize("name", SAFEGUARDS)
def test_a_scene_fails_for_the_lack_of(name, monkeypatch):
    scene, patch, harm = SAFEGUARDS[name]
    monkeypatch.setattr(*patch)

    with pytest.raises((AssertionError, Violation), match=harm):
        scene()
