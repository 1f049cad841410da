"""What Cluster API's real controllers do, and what each of its variants does differently."""

import random
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

import pytest
from msgspec.structs import replace

from events.outcomes import ForeignWriteSeen, RemovalAborted, RemovalFinished
from events.verdicts import GroupBackedOff
from services.providers.clusterapi import variants
from services.providers.clusterapi.marks import MARK
from services.sandbox.clusterapi import api
from tests.sim.checks.violation import Rule, Violation
from tests.sim.features.finalizers import Finalizers
from tests.sim.fleet import EMBEDDED, LEISURELY
from tests.sim.kube.storage import key_of
from tests.sim.process import Trap
from tests.sim.runner import run_seed
from tests.sim.simulation import Simulation

VARIANTS = {
    "upstream": {},
    "rancher": {"variant": "rancher"},
    "azure": {"kind": "MachinePool"},
    "openshift": {},
}
COUNT_WRITES = {
    "upstream": "PATCH machinedeployments",
    "rancher": "PATCH scale",
    "azure": "PATCH machinepools",
    "openshift": "PATCH machinesets",
}
every_variant = pytest.mark.parametrize("variant", VARIANTS)


class Stage:
    """A group whose two oldest nodes are full and pinned, and whose third is empty."""

    def __init__(self, sim, **options):
        self.sim, self.world, self.storage = sim, sim.world, sim.cluster.storage
        self.later = sim.loop.after
        self.name = sim.world.add_group("red", 3, **options)
        self.group = sim.world.node_group(self.name)
        self.configure(kubelet_suffix="", reconcile_lag_s=0.05, reconcile_interval_s=1, boot_s=3)
        sim.loop.run_until(60)
        *self.busy, self.idle = sorted(self.storage["nodes"])
        sim.demand.add("big", 0, cpu="3", pinned=True)
        for node in self.busy:
            sim.demand.bind_new_pod("big", node, after_s=0)
        self.made = []
        self.storage.listeners["machines"].append(lambda c: c.old or self.made.append(c.new))

    def configure(self, **behaviour):
        self.later(0, partial(self.world.configure, self.name, **behaviour))

    def at(self, when, write, effect, skip=0):
        self.sim.traps.append(Trap(when, write, effect, skip))

    def run(self, until=400):
        self.sim.fleet.start()
        self.sim.loop.run_until(until)
        assert not self.sim.traps, "a moment that this test waits for never came"

    def logged(self, kind):
        return kind in self.sim.auditor.appended_at

    def edit_machine(self, node, **change):
        self.storage.patch("machines", f"default/{node}", change)

    def assert_only_the_idle_machine_went(self):
        assert (sorted(self.group.nodes()), self.group.count) == (self.busy, 2)
        assert self.made == []
        assert self.world.leftovers() == []
        assert not self.logged(ForeignWriteSeen)


@contextmanager
def staged(variant="upstream", **set_options):
    """`variant` may also be a pool's kind. `set_options` are for an OpenShift MachineSet."""
    with Simulation(1, "openshift" if variant == "openshift" else "clusterapi") as sim:
        fleet, sim.world.set_options = sim.fleet, {"delete_policy": "Oldest", **set_options}
        fleet.layout, fleet.pace = EMBEDDED, LEISURELY
        fleet.settings = replace(
            fleet.settings,
            scale_down_unneeded_time=timedelta(seconds=20),
            max_node_provision_time=timedelta(minutes=15),
        )
        yield Stage(sim, **VARIANTS.get(variant, {"kind": "MachinePool", "variant": variant}))


@every_variant
def test_a_status_that_changes_before_each_write_aborts_no_deletion(variant):
    with staged(variant) as stage:
        deletes = () if variant == "openshift" else ("DELETE machines",)
        for write in ("PATCH machines", *deletes, COUNT_WRITES[variant]):
            for skip in range(2):
                stage.at("before", write, lambda _: stage.world.touch_statuses(stage.name), skip)

        stage.run()

        stage.assert_only_the_idle_machine_went()
        assert not stage.logged(RemovalAborted)


@every_variant
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("write", ["PATCH machines", "the count"])
def test_a_crash_in_a_deletion_costs_no_other_machine_and_buys_none(variant, when, write):
    with staged(variant) as stage:
        write = COUNT_WRITES[variant] if write == "the count" else write
        stage.at(when, write, lambda call: stage.sim.fleet.kill(call.process, down_s=0))

        stage.run(until=900)

        assert (sorted(stage.group.nodes()), stage.group.count) == (stage.busy, 2)
        assert stage.world.leftovers() == []
        # An Azure pool replaces an instance that ends before the successor has lowered the count.
        assert len(stage.made) <= (variant == "azure")


@every_variant
def test_a_group_grows_and_keeps_its_count(variant):
    with staged(variant) as stage:
        stage.later(1, stage.sim.demand.scale, "big", 5)

        stage.run()

        assert len(stage.group.nodes()) == stage.group.count == 5
        assert len(stage.made) == 2


@pytest.mark.parametrize(
    "change",
    [
        {"metadata": {"annotations": {api.PAUSED: ""}}},
        {"status": {"nodeRef": {"name": "another"}}},
    ],
    ids=["paused", "another node"],
)
def test_a_conflict_that_is_more_than_a_status_spares_the_machine(change):
    with staged() as stage:
        stage.configure(reconcile_interval_s=600)
        stage.at("before", "DELETE machines", lambda _: stage.edit_machine(stage.idle, **change))

        stage.run(until=140)

        assert stage.logged(RemovalAborted) and len(stage.group.nodes()) == 3


def test_a_status_that_changes_does_not_stop_a_withdrawal():
    with staged() as stage:
        settings = stage.sim.fleet.settings
        stage.sim.fleet.settings = replace(settings, max_node_provision_time=timedelta(seconds=60))
        stage.configure(preflight_blocked=True)
        stage.later(1, stage.sim.demand.scale, "big", 5)
        write = COUNT_WRITES["upstream"]
        stage.at("before", write, lambda _: stage.world.touch_statuses(stage.name), skip=1)

        stage.run(until=170)

        assert stage.logged(GroupBackedOff) and stage.group.count == 3


def test_slow_controllers_abort_no_removal_and_replace_no_machine():
    """Each deletion begins as the last one ends, so the group hardly ever looks settled."""
    with staged() as stage:
        stage.group.edit(spec={"replicas": 12}, metadata={"annotations": {api.MAX_SIZE: "12"}})
        stage.sim.loop.run_until(100)
        stage.made.clear()
        stage.configure(reconcile_interval_s=12)
        settings = stage.sim.fleet.settings
        stage.sim.fleet.settings = replace(settings, max_scale_down_parallelism=6)

        stage.run(until=700)

        stage.assert_only_the_idle_machine_went()
        assert not stage.logged(RemovalAborted)


def test_a_group_whose_kubelets_add_a_suffix_to_their_version_shrinks():
    with staged() as stage:
        stage.configure(kubelet_suffix="+k0s")

        stage.run()

        stage.assert_only_the_idle_machine_went()
        status = stage.group.stored["status"]
        conditions = status.get("v1beta2", status)["conditions"]
        assert ("RollingOut", "True") in [(each["type"], each["status"]) for each in conditions]


@pytest.mark.parametrize("kind", [api.AWS_POOL_KIND, "AcmeMachinePool"])
def test_a_pool_that_is_not_known_to_delete_by_name_only_grows(kind):
    with staged(kind) as stage:
        stage.later(200, stage.sim.demand.scale, "big", 4)

        stage.run()

        assert set(stage.group.nodes()) > {*stage.busy, stage.idle}
        assert len(stage.made) == 1


def test_a_machine_that_an_azure_pool_will_delete_is_never_given_back():
    with staged("azure") as stage:
        pause = {"annotations": {api.PAUSED: ""}}
        stage.at("after", "PATCH machines", lambda _: stage.group.edit(metadata=pause))
        stage.later(200, lambda: stage.group.edit(metadata={"annotations": {api.PAUSED: None}}))

        stage.run()

        assert stage.idle not in stage.group.nodes() and not stage.logged(RemovalAborted)


def test_rancher_learns_of_a_count_that_is_put_back():
    with staged("rancher") as stage:
        stage.at("before", "PATCH scale", lambda _: stage.configure(reconcile_interval_s=80))

        stage.run(until=180)

        assert stage.sim.referee.tally["lowered"] == stage.sim.referee.tally["raised"] == 1


@pytest.mark.parametrize("policy", ["Random", "Newest", "Oldest"])
def test_openshift_replaces_no_machine_that_is_scaled_down(policy):
    with staged("openshift", delete_policy=policy) as stage:
        stage.run()

        stage.assert_only_the_idle_machine_went()


@pytest.mark.parametrize("lag_s", [8, 45])
def test_openshift_takes_no_busy_machine_when_it_sees_the_annotation_late(lag_s):
    with staged("openshift") as stage:
        stage.at("after", "node_drained", lambda _: stage.configure(machine_cache_lag_s=lag_s))

        stage.run()

        assert set(stage.busy) <= set(stage.group.nodes())
        assert stage.idle not in stage.group.nodes()


def test_a_pod_that_lands_while_openshift_is_awaited_is_not_deleted_with_its_node():
    with staged("openshift") as stage:

        def delay(_call):
            stage.configure(machine_cache_lag_s=20)
            stage.sim.demand.add("late", 0, cpu="300m", pinned=True)
            stage.sim.demand.bind_new_pod("late", stage.idle, after_s=5)

        stage.at("after", "node_drained", delay)

        stage.run(until=900)

        assert stage.idle in stage.group.nodes()
        assert stage.world.leftovers() == []


def test_the_next_lower_count_is_not_spent_on_a_machine_that_openshift_saw_marked_late():
    with staged("openshift") as stage:
        stage.sim.demand.scale("big", 1)
        stage.sim.demand.add("late", 0, cpu="300m", pinned=True)
        spared = []

        def land_on_the_marked_node(_call):
            machines = stage.storage["machines"].values()
            marked = (it["metadata"] for it in machines if MARK in it["metadata"]["finalizers"])
            spared.append(next(marked)["name"])
            stage.sim.demand.bind_new_pod("late", spared[0], after_s=5)

        stage.at("after", "node_drained", lambda _: stage.configure(machine_cache_lag_s=20))
        stage.at("after", "PATCH machines", land_on_the_marked_node)

        stage.run(until=600)

        assert spared[0] in stage.group.nodes()
        assert stage.group.count == 2


def test_a_node_that_lingers_keeps_its_taint_though_the_watch_showed_that_late():
    with staged() as stage:
        Finalizers(stage.sim, random.Random(0)).linger_s = 1000
        lag_s = stage.sim.cluster.network.lag_s
        stage.at("after", "removal_confirmed", lambda _: lag_s.update(nodes=22))

        stage.run(until=200)

        assert stage.idle not in stage.group.nodes()
        assert stage.storage["nodes"][stage.idle]["spec"].get("unschedulable")
        assert not stage.logged(RemovalFinished)


def test_a_node_that_lingers_keeps_its_taint_though_the_log_is_lost():
    with staged() as stage:
        Finalizers(stage.sim, random.Random(0)).linger_s = 1000
        database = stage.sim.database
        stage.at(
            "after", "machine_deleted", lambda _: stage.later(30, database.restore, database.empty)
        )

        stage.run(until=400)

        assert stage.idle not in stage.group.nodes()
        assert stage.storage["nodes"][stage.idle]["spec"].get("unschedulable")


def test_the_simulator_notices_a_count_that_outruns_the_annotation(monkeypatch):
    monkeypatch.setattr(variants, "spare_label", lambda *_: "")

    with pytest.raises(Violation) as caught:
        test_openshift_takes_no_busy_machine_when_it_sees_the_annotation_late(8)

    assert caught.value.rule is Rule.DRAINED


def test_openshift_shrinks_a_set_whose_selector_has_every_label():
    with staged("openshift", machine_labels={}) as stage:
        stage.run()

        stage.assert_only_the_idle_machine_went()


def test_a_machine_that_openshift_was_not_given_in_the_end_has_its_labels_back():
    with staged("openshift") as stage:
        labels = stage.storage["machines"][f"default/{stage.idle}"]["metadata"]["labels"]
        bounds = {"annotations": {stage.group.spelled(api.MIN_SIZE): "3"}}
        stage.at("after", "PATCH machines", lambda _: stage.group.edit(metadata=bounds))

        stage.run(until=900)

        assert stage.storage["machines"][f"default/{stage.idle}"]["metadata"]["labels"] == labels
        assert stage.world.leftovers() == [] and stage.group.count == 3


@pytest.mark.parametrize(
    "change",
    [
        {"metadata": {"annotations": {f"{api.OPENSHIFT_GROUP}/delete-machine": "true"}}},
        {"status": {"errorMessage": "its instance cannot be read"}},
    ],
    ids=["annotated", "failed"],
)
def test_no_node_is_marked_while_openshift_might_prefer_a_busy_one(change):
    with staged("openshift") as stage:
        stage.edit_machine(stage.busy[0], **change)

        stage.run()

        assert len(stage.group.nodes()) == 3 and not stage.sim.referee.tally["tainted"]


def test_a_failure_on_openshift_is_seen_long_before_the_provision_timeout():
    with staged("openshift") as stage:
        stage.configure(failure_message="no capacity")
        stage.later(1, stage.sim.demand.scale, "big", 4)

        stage.run(until=110)

        assert stage.logged(GroupBackedOff) and len(stage.made) == 1
        assert key_of(stage.made[0]) not in stage.storage["machines"]


def test_the_version_is_discovered_again_once_it_is_no_longer_served():
    with staged() as stage:
        stage.later(10, stage.world.retire_version, None)
        stage.at("after", "DELETE machines", lambda _: stage.world.retire_version(None))

        stage.run()

        stage.assert_only_the_idle_machine_went()


def test_a_template_is_followed_into_its_next_version():
    with staged() as stage:
        change = {"status": {"capacity": {"example.com/fpga": "2"}}}
        stage.later(10, stage.world.retire_version, None)
        stage.later(100, stage.storage.patch, "sandboxmachinetemplates", "default/red", change)

        stage.run()

        assert "example.com/fpga" in stage.sim.auditor.state.groups[stage.name].template.allocatable


@pytest.mark.parametrize(("failing_s", "fails"), [(5, False), (90, True)])
def test_a_launch_error_counts_from_when_it_began_and_not_from_the_wait_before(failing_s, fails):
    with staged() as stage:
        stage.configure(launch_reason="WaitingForBootstrapData")
        stage.later(1, stage.sim.demand.scale, "big", 4)
        stage.later(120, lambda: stage.configure(launch_reason="InstanceProvisionFailed"))
        stage.later(120 + failing_s, lambda: stage.configure(launch_reason=None))

        stage.run()

        assert stage.logged(GroupBackedOff) is fails
        assert (key_of(stage.made[0]) not in stage.storage["machines"]) is fails


@pytest.mark.parametrize("seed", range(8))
def test_no_seed_breaks_a_rule_on_openshift(seed):
    result = run_seed(seed, "openshift", squall=True)

    assert not result.failure, result.report()


def test_a_maximum_of_zero_is_named_and_ends_no_machines_life():
    with staged() as stage:
        stage.sim.demand.bind_new_pod("big", stage.idle, after_s=0)
        for after_s, most in ((40, "0"), (70, "5")):
            bounds = {"metadata": {"annotations": {api.MIN_SIZE: "0", api.MAX_SIZE: most}}}
            stage.later(after_s, stage.storage.patch, "machinedeployments", "default/red", bounds)

        stage.run(until=160)

        sql = stage.sim.database.raw.execute
        lives = sql("SELECT gone_at, reason FROM machine_lifetimes").fetchall()
        assert lives == [(None, None)] * 3
        _, released, adopted = sql("SELECT reason, why FROM scaling_history ORDER BY position")
        assert (released, adopted[0]) == (("released", "its maximum size was set to 0"), "adopted")
