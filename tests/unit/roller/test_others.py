"""Holds and claims: making room for everyone else."""

import pytest

from events.groups import Veto, VetoKind
from events.observations import Problem
from events.outcomes import ForeignWriteSeen
from services.cluster.rollers import STARTED_AT
from services.roller_coordinator import requests
from tests.unit.builders import minutes, seconds
from tests.unit.roller.paper import Rolled

ROLLOUT = Veto(VetoKind.ROLLOUT, "its template has changed", "Cluster API")


def add_one(cluster):
    change_count(cluster, 1)


def change_count(cluster, by, drained=False):
    count, until = cluster.intent.count, cluster.now + minutes(1)
    write = f"f{cluster.state.position}"
    cluster.append(ForeignWriteSeen("a", write, count, count + by, "someone", until, drained))
    cluster.change("groups", "a", count=count + by)


def claim(cluster, extra=2, length=None):
    terms = {"owner": "patcher", "extra": extra, "length": length or minutes(2), "reason": ""}
    cluster.append(requests.take_claim(cluster.state, "a", cluster.now, **terms))


@pytest.mark.parametrize(
    ("kind", "holds"),
    [(VetoKind.ROLLOUT, ["rollout"]), (VetoKind.PAUSED, ["paused"]), (VetoKind.SETTLING, [])],
)
def test_a_rollout_or_a_pause_holds_the_group(kind, holds):
    cluster = Rolled()
    cluster.change("groups", "a", vetoes=(Veto(kind),))
    cluster.think()

    assert list(cluster.intent.holds) == holds


def test_a_hold_is_lifted_only_on_a_fresh_view():
    cluster = Rolled()
    cluster.change("groups", "a", vetoes=(ROLLOUT,))
    cluster.think()
    cluster.change("groups", "a", vetoes=())
    cluster.now += seconds(31)
    cluster.think()
    assert cluster.intent.holds

    assert not cluster.run(seconds(1)).intent.holds


@pytest.mark.parametrize(("outdated", "holds"), [(True, ["rollout"]), (False, [])])
def test_the_update_handlers_mark_counts_only_on_an_outdated_node(outdated, holds):
    cluster = Rolled(roll="false")
    cluster.change("nodes", cluster.old[0], annotations={STARTED_AT: "2030-01-01T00:00:00Z"})
    cluster.change("machines", cluster.old[0], outdated=outdated)
    cluster.think()

    assert list(cluster.intent.holds) == holds


def test_a_roller_that_only_adds_is_named_with_the_fix():
    cluster = Rolled(roll="false")
    cluster.set_template("v2")
    for _ in range(3):
        add_one(cluster)
    cluster.think()

    assert "ROLLER_ORIGINAL_DESIRED_ON_TAG" in cluster.intent.holds["runaway-roller"].detail


@pytest.mark.parametrize(
    ("steps", "max_size", "is_runaway"),
    [
        ([2, 1, 3], 100, True),
        ([1, 1], 5, True),
        ([1, 1], 100, False),
        ([3], 6, False),
        ([1, -1, 1, -1, 1], 100, False),
    ],
    ids=["several in a poll", "near the maximum", "twice", "once", "with removals between"],
)
def test_a_runaway_is_told_by_repeated_increases_that_replace_nothing(steps, max_size, is_runaway):
    cluster = Rolled(roll="false", max_size=max_size)
    cluster.set_template("v2")
    for step in steps:
        change_count(cluster, step, drained=step < 0)
    cluster.think()

    assert ("runaway-roller" in cluster.intent.holds) is is_runaway


def test_a_foreign_claim_outlasts_its_grace_while_the_foreign_roll_runs():
    cluster = Rolled()
    cluster.change("groups", "a", vetoes=(ROLLOUT,))
    add_one(cluster)
    assert cluster.run(minutes(2)).intent.claimed == 1

    cluster.change("groups", "a", vetoes=())
    cluster.think()
    assert (cluster.intent.floor, cluster.intent.claimed) == (4, 0)


def test_a_tools_claim_is_taken_once_and_expires_unless_renewed():
    cluster = Rolled()
    claim(cluster)
    cluster.run(seconds(80))
    claim(cluster)
    assert cluster.run(seconds(80)).intent.claimed == 2

    assert (cluster.run(seconds(40)).intent.floor, cluster.intent.claimed) == (5, 0)


@pytest.mark.parametrize(
    ("terms", "why"), [({"extra": 3}, "room for 2 more"), ({"length": minutes(1441)}, "24h")]
)
def test_a_claim_has_limits(terms, why):
    with pytest.raises(requests.Declined, match=why):
        claim(Rolled(max_size=5), **terms)


@pytest.mark.parametrize(("max_size", "holds"), [(100, []), (6, ["runaway-roller"])])
def test_a_runaway_that_falls_silent_below_the_maximum_was_none(max_size, holds):
    cluster = Rolled(roll="false", max_size=max_size)
    cluster.set_template("v2")
    for _ in range(3):
        add_one(cluster)
    cluster.think()
    cluster.now += minutes(30)

    assert list(cluster.run(seconds(1)).intent.holds) == holds


def test_a_group_that_is_set_aside_keeps_its_claims():
    cluster = Rolled()
    claim(cluster)
    cluster.put("problems", Problem("groups:a", "a typo"))
    cluster.drop("groups", "a")
    cluster.think()

    assert cluster.intent.claimed == 2


@pytest.mark.parametrize(("apart", "is_held_at_first"), [(minutes(1), True), (minutes(50), False)])
def test_two_increases_to_the_maximum_do_not_hold_a_group_for_good(apart, is_held_at_first):
    cluster = Rolled(roll="false", max_size=20)
    cluster.set_template("v2")
    for increase in (7, 10):
        cluster.now += apart
        cluster.confirm()
        change_count(cluster, increase)
        cluster.think()
    assert bool(cluster.intent.holds) == is_held_at_first

    cluster.now += minutes(6 * 60)
    cluster.confirm()
    cluster.think()

    assert (cluster.intent.holds, cluster.intent.claims) == ({}, {})
