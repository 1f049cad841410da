"""One group's whole life, struck at each of its writes, and with each safeguard off in turn."""

from datetime import timedelta
from itertools import count

import pytest
from msgspec.structs import replace

from services.kube.client import Kube
from services.providers.clusterapi import creation, new_deployment, origin
from services.providers.clusterapi import groups as wire_groups
from tests.sim.checks.violation import Rule, Violation
from tests.sim.cluster import fork
from tests.sim.features.provisioning import Provisioning
from tests.sim.fleet import EMBEDDED, LEISURELY
from tests.sim.process import Trap
from tests.sim.simulation import Simulation

CREATE, DELETE = "POST machinedeployments", "DELETE machinedeployments"
TIMERS = ("scale_down_unneeded_time", "scale_down_delay_after_add", "foreign_claim_grace")
_delete = Kube.delete


def play(when, write, mishap):
    """A pod that needs a new group comes, and later goes. Returns the writes of whole groups."""
    with Simulation(1) as sim:
        fleet, sim.calm_at, sprung = sim.fleet, 250, []
        feature = Provisioning(sim, fork(sim.rng))
        sim.features, fleet.layout, fleet.pace = [feature], EMBEDDED, LEISURELY
        soon = dict.fromkeys(TIMERS, timedelta(0))
        fleet.settings = replace(fleet.settings, max_autoprovisioned_node_group_count=2, **soon)
        feature.empty_elastic_pool(None)
        sim.demand.scale("whale", 1)
        sim.loop.after(90, feature.empty_elastic_pool, None)
        sim.traps.append(Trap(when, write, lambda call: sprung.append(mishap(feature, call))))
        fleet.start()
        sim.loop.run_until(sim.calm_at)
        assert sprung, "the write never came"
        sim.settle(until=750)
        return sim.referee.tally["created the group"], sim.referee.tally["deleted the group"]


def crash(feature, call):
    feature.sim.fleet.kill(call.process, down_s=2)


def lose_answer(_feature, call):
    call.answer_lost = True


def lose_the_database(feature, call):
    crash(feature, call)
    feature.sim.loop.after(1, feature.sim.database.restore, feature.sim.database.empty)


def grow_by_hand(feature, _call):
    [key] = feature.group_checker.created
    feature.storage.patch("machinedeployments", key, {"spec": {"replicas": 1}})


def copy_by_hand(feature, _call):
    feature.copy_created_group(None)


@pytest.mark.parametrize(
    ("when", "write", "mishap"),
    [
        *((when, write, crash) for when in ("before", "after") for write in (CREATE, DELETE)),
        *(("after", write, lose_answer) for write in (CREATE, DELETE)),
        ("after", "group_created", crash),
        ("after", CREATE, lose_the_database),
        ("before", DELETE, grow_by_hand),
        ("after", "group_created", copy_by_hand),
    ],
)
def test_the_group_is_created_once_and_deleted_once(when, write, mishap):
    assert play(when, write, mishap) == (1, 1)


def test_a_deletion_without_preconditions_is_caught(monkeypatch):
    def delete(kube, path, options=None):
        return _delete(kube, path, None if "machinedeployments" in path else options)

    monkeypatch.setattr(Kube, "delete", delete)
    with pytest.raises(Violation, match="which was not empty") as caught:
        play("before", DELETE, grow_by_hand)
    assert caught.value.rule is Rule.DRAINED


def test_trusting_the_annotations_alone_is_caught(monkeypatch):
    def credulous(kind, meta):
        name = origin.name_for(meta.namespace, "base", "large")
        return origin.origin_of(kind, replace(meta, name=name))

    for module in (creation, wire_groups):
        monkeypatch.setattr(module, "origin_of", credulous)
    with pytest.raises(Violation, match="which it did not create"):
        play("after", "group_created", copy_by_hand)


def test_a_group_under_another_name_than_was_logged_is_caught(monkeypatch):
    manifest, numbers = new_deployment.NewDeployment.manifest, count()

    def with_a_new_name(template, *arguments):
        made = manifest(template, *arguments)
        made["metadata"]["name"] += f"x{next(numbers)}"
        return made

    monkeypatch.setattr(new_deployment.NewDeployment, "manifest", with_a_new_name)
    with pytest.raises(Violation, match="which was never logged"):
        play("after", CREATE, crash)
