"""Headroom, schedules, operators' minimums, and pods that are yet to appear."""

import random
from datetime import datetime, timedelta

import numpy as np
import pytest

from events.intents import FloorRaised
from events.orders import MinimumOrdered
from events.reasons import BelowMinimum, Bound, HeadroomShort, Need, Needed, PodsExpected
from events.settings import Policies, PoliciesChanged
from events.shapes import Taint
from services.common.clock import Clock
from services.decider import workloads
from services.decider.demand import ExpectedPods
from services.decider.scale_down.headroom import _thresholds
from services.policies import policy_errors
from services.policies.schedules import parse_schedules
from services.policies.spare import SPARE, parse_headroom
from tests.unit.builders import NOON, Cluster, minutes, of_kind, resources, shape

WORKDAYS = "5 from 0 8 * * mon-fri to 0 18 * * mon-fri Europe/Berlin"


def with_headroom(text, used=(), **options):
    cluster = Cluster(**options)
    nodes = cluster.group(nodes=len(used), tags={"headroom": text})
    for node, cpu in zip(nodes, used, strict=True):
        if cpu:
            cluster.pods(shape(cpu), on=node)
    return cluster


@pytest.mark.parametrize(
    ("headroom", "used", "floor"),
    [
        ("5 x cpu=1", [], 2),
        ("5 x cpu=1", [3, 0], 2),
        ("2 x cpu=2", [3, 3, 3, 3], 5),  # Four cores are free, and no two of them together.
        ("2 X CPU=500m, memory=12Gi", [0], 2),
        ("3 like default/app=web", [3], 4),
        ("3 like default/app=unknown", [3], 1),
        ("1 x cpu=5", [4], 1),
        ("25%", [], 0),
        ("25%", [3, 3], 2),
        ("25 percent", [4, 4, 4], 4),
        ("50%", [4, 4, 4], 6),
        ("0", [4], 1),
    ],
)
def test_a_group_grows_until_its_headroom_is_free(headroom, used, floor):
    assert with_headroom(headroom, used).floors() == {"a": floor}


def test_a_group_that_is_short_of_headroom_keeps_its_nodes_whatever_goes_before_them():
    cluster = Cluster(scale_down_utilization_threshold=1)
    [other] = cluster.group("b", nodes=1)
    full, _ = cluster.group("a", nodes=2, max_size=2, tags={"headroom": "3 x cpu=3"})
    cluster.node("roomy", allocatable=resources(64, pods=110))
    cluster.pods(shape(1.5), on=other)
    cluster.pods(shape(2), on=full)
    cluster.change("nodes", full, created=NOON - minutes(1))

    cluster.settle()

    assert other in cluster.state.verdicts.unneeded_since
    assert cluster.state.verdicts.kept[full] == Needed(Need.HEADROOM, "a")


def test_headroom_that_pending_pods_take_is_bought_again_and_only_once():
    cluster = with_headroom("4 x cpu=1", [0])
    cluster.pods(shape(3))

    [raised] = of_kind(cluster.settle(), FloorRaised)
    cluster.resize()

    assert (raised.after, raised.reasons) == (2, (HeadroomShort(1),))
    assert cluster.floors() == {"a": 2}


def test_at_a_limit_pods_come_before_headroom():
    cluster = with_headroom("8 x cpu=1", max_nodes_total=1)
    cluster.group("big", cpu=8)
    cluster.pods(shape(6))

    assert cluster.floors() == {"a": 0, "big": 1}


def test_scale_down_takes_only_what_the_headroom_can_spare():
    cluster = with_headroom("5 x cpu=1", [0, 0, 0, 0])

    cluster.wait(minutes(11))

    assert len(cluster.removed()) == 2
    assert set(cluster.state.verdicts.kept.values()) == {Needed(Need.HEADROOM, "a")}


@pytest.mark.parametrize(
    ("headroom", "left"), [("1 x cpu=3", 1), ("5 x cpu=1", 2), ("1 x cpu=5", 1)]
)
def test_many_small_pods_do_not_stop_a_group_with_headroom_from_shrinking(headroom, left):
    cluster = with_headroom(headroom, [0] * 5, max_drain_parallelism=9)
    for node in list(cluster.state.nodes):
        cluster.pods(shape(0.01), count=12, on=node)

    cluster.wait(minutes(11))

    assert 5 - len(cluster.removed()) == left


def test_a_share_does_not_keep_the_last_node_of_a_group_whose_pods_fit_in_another():
    cluster = with_headroom("10%", [1])
    cluster.group("b", nodes=1, min_size=1)

    cluster.wait(minutes(11))

    assert cluster.removed() == ["a-1"]


def test_one_tainted_node_does_not_hide_that_pods_can_land_on_the_others():
    cluster = with_headroom("1 x cpu=4", [4, 0])
    cluster.change("nodes", "a-1", taints=(Taint("broken"),))
    cluster.pods(shape(1), on=cluster.group("b", nodes=1)[0])

    cluster.wait(minutes(11))

    assert cluster.removed() == []


def test_new_nodes_that_are_too_small_for_the_headroom_are_not_bought_again_and_again():
    cluster = with_headroom("1 x cpu=3", [4] * 8, check_cold=False)
    assert cluster.floors() == {"a": 9}
    cluster.resize()
    cluster.join(cluster.machine(), allocatable=resources(2, 16, pods=110))

    assert not of_kind(cluster.wait(minutes(11)), FloorRaised)
    assert cluster.removed() == []


@pytest.mark.parametrize("seed", range(10))
def test_no_landing_of_pods_spoils_more_places_than_was_reckoned(seed):
    rng, size = np.random.default_rng(seed), np.array([10, 7])
    for _ in range(30):
        free = rng.integers(0, 60, (4, 2))
        landed = rng.integers(0, free // rng.integers(1, 9) + 1)
        before, after = ((room // size).min(axis=1) for room in (free, free - landed))
        reckoned = sum(
            (_thresholds(free[:, n], before, size[n]) <= landed[:, n].sum()).sum() for n in (0, 1)
        )
        assert (before - after).sum() <= reckoned


def test_a_resource_keeps_the_capitals_of_its_name():
    assert parse_headroom("1 x CPU=1 hugepages-2Mi=1").requests.keys() == {"cpu", "hugepages-2Mi"}


@pytest.mark.parametrize("seed", range(10))
def test_wherever_evicted_pods_land_what_was_removed_is_not_bought_again(seed):
    rng = random.Random(seed)
    used = [rng.choice([0, 0, 0.5, 1, 1.5, 3]) for _ in range(rng.randint(3, 7))]
    headroom = rng.choice(["2 x cpu=3", "3 x cpu=2", "5 x cpu=700m", "30%"])
    cluster = with_headroom(headroom, used, check_cold=False, max_drain_parallelism=9)
    state, before = cluster.state, cluster.floors()["a"]
    cluster.wait(minutes(11))
    removals = state.removals()
    staying = [node for node in state.nodes if node not in cluster.removed()]

    def load(node):
        return sum(state.shape_of(pod).requests["cpu"] for pod in state.pods_on[node].values())

    for request in (each.request for each in removals):
        for pod in list(state.pods_on[request.node]):
            cluster.bind(pod, min(staying, key=load))
        cluster.delete(request)

    assert cluster.floors() == {"a": before - len(removals)}


@pytest.mark.parametrize(
    ("schedule", "moment", "is_open"),
    [
        (WORKDAYS, "2030-03-29 06:54Z", False),
        (WORKDAYS, "2030-03-29 06:55Z", True),
        (WORKDAYS, "2030-03-29 16:59Z", True),
        (WORKDAYS, "2030-03-29 17:00Z", False),
        (WORKDAYS, "2030-03-30 12:00Z", False),
        # Berlin's clocks go forward on 31 March 2030, and back on 27 October.
        (WORKDAYS, "2030-04-01 05:55Z", True),
        (WORKDAYS, "2030-04-01 16:00Z", False),
        ("1 from 30 2 * * * for 1h Europe/Berlin", "2030-03-31 00:54Z", False),
        ("1 from 30 2 * * * for 1h Europe/Berlin", "2030-03-31 01:59Z", True),
        ("1 from 30 2 * * * for 20m Europe/Berlin", "2030-10-27 00:40Z", True),
        ("1 from 30 2 * * * for 20m Europe/Berlin", "2030-10-27 01:40Z", False),
        ("1 from 0 22 * * * to 0 6 * * * Europe/Berlin", "2030-10-27 01:30Z", True),
        ("1 from 0 22 * * * to 0 6 * * * Europe/Berlin", "2030-10-27 04:59Z", True),
        ("1 from 0 22 * * * to 0 6 * * * Europe/Berlin", "2030-10-27 05:00Z", False),
        ("1 from 0 2 * * * to 30 2 * * * Europe/Berlin", "2030-03-31 12:00Z", False),
        ("1 from 0 3 * * * to 30 2 * * * Europe/Berlin", "2030-03-31 12:00Z", True),
        ("1 from 30 2 * * * to 0 6 * * * Europe/Berlin", "2030-10-27 01:10Z", True),
        ("1 from 0 0 * * * to 30 2 * * * Europe/Berlin", "2030-10-27 01:10Z", False),
        # The two need not take turns. 30 March 2030 is a Saturday.
        ("1 from 0 8 * * mon-fri to 0 18 * * *", "2030-03-30 12:00Z", False),
        ("1 from 0 8 * * * to 0 18 * * fri", "2030-03-27 03:00Z", True),
        ("1 from 0 0 * * mon to 0 0 * * *", "2030-03-25 12:00Z", True),
        ("1 from 0 0 * * mon to 0 0 * * *", "2030-03-26 12:00Z", False),
        ("1 from 0 0 29 2 * for 24h", "2032-02-29 23:00Z", True),
    ],
)
def test_a_schedule_goes_by_the_clock_on_the_wall(schedule, moment, is_open):
    [parsed] = parse_schedules(schedule)
    clock = Clock(datetime.fromisoformat(moment))

    assert parsed.is_open(clock, early=minutes(5)) is is_open
    just_before = Clock(clock.wake_at - timedelta(seconds=1))
    assert parsed.is_open(just_before, early=minutes(5)) is is_open


def test_a_schedule_starts_early_by_the_boot_time_that_was_measured():
    cluster = Cluster()
    cluster.append(PoliciesChanged(Policies({"schedules": "3 from 0 13 * * * for 30m"})))
    cluster.group(min_size=1)
    cluster.settle()
    cluster.resize()
    machine = cluster.machine()
    cluster.wait(minutes(8))
    cluster.join(machine)

    assert not of_kind(cluster.wait(minutes(41)), FloorRaised)
    [raised] = of_kind(cluster.wait(minutes(1)), FloorRaised)
    assert (raised.after, raised.reasons) == (3, (BelowMinimum(3, Bound.SCHEDULE),))


def test_an_operators_minimum_holds_until_its_time_is_up():
    cluster = Cluster()
    cluster.group(nodes=3)
    cluster.append(MinimumOrdered("a", 2, NOON + minutes(30)))

    cluster.wait(minutes(29))
    assert len(cluster.removed()) == 1
    assert set(cluster.state.verdicts.kept.values()) == {Needed(Need.ORDERED)}

    cluster.wait(minutes(12))
    assert len(cluster.removed()) == 3


def test_no_minimum_takes_a_group_past_its_maximum():
    cluster = Cluster()
    cluster.group(max_size=4)
    cluster.append(MinimumOrdered("a", 9, NOON + minutes(30)))

    assert cluster.floors() == {"a": 4}


@pytest.mark.parametrize(
    ("key", "text", "complaint"),
    [
        ("headroom", "5", "should be like"),
        ("headroom", "95%", "more than 90%"),
        ("headroom", "2 x cpu", "requests such as"),
        ("headroom", "2 x cpu=lots", "not a quantity"),
        ("headroom", "2 x cpu=0", "more than nothing"),
        ("headroom", "2 x mem=1Gi", "not a resource"),
        ("schedules", "5 from 0 0 */31 2 mon#5 for 1h", "never comes"),
        ("schedules", "5 at eight", "not a schedule such as"),
        ("schedules", "5 from 0 25 * * * for 1h", "no cron expression"),
        ("schedules", "5 from 0 8 * * * for 0", "ends as it begins"),
        ("schedules", "5 from 0 8 * * * for 1h Mars/Base", "not a time zone"),
    ],
)
def test_a_malformed_tag_is_named_and_stops_nothing_else(key, text, complaint):
    cluster = Cluster()
    cluster.group(tags={key: text})
    cluster.pods()

    [(group, error)] = policy_errors(cluster.state)

    assert group == "a" and error.startswith(f"tidemark.dev/{key}: ") and complaint in error
    assert SPARE.or_default(cluster.state.groups["a"], Policies()) == SPARE.parse({})
    assert cluster.floors() == {"a": 1}


def test_expected_pods_get_nodes_and_are_not_bought_for_again_when_they_come(monkeypatch):
    cluster, reason = Cluster(), PodsExpected("default/worker", 5)
    cluster.group()
    expected = [ExpectedPods(reason, shape(2), shape(2).name)]
    monkeypatch.setattr(workloads, "waking_pods", lambda *_: expected)

    [raised] = of_kind(cluster.settle(), FloorRaised)
    expected.clear()
    cluster.pods(shape(2), 5)

    assert (raised.after, raised.reasons[0]) == (3, reason)
    assert cluster.floors() == {"a": 3}


@pytest.mark.parametrize(("most", "floors"), [(2, [2, 4, 5]), (0, [5])])
def test_one_decision_buys_no_more_than_it_may(most, floors):
    cluster = Cluster(max_nodes_per_scaleup=most)
    cluster.group()
    cluster.pods(shape(4), 5)

    assert [each.after for each in of_kind(cluster.settle(), FloorRaised)] == floors


def test_nodes_that_come_cordoned_are_not_bought_without_end():
    cluster = with_headroom("2 x cpu=1")
    cluster.settle()
    cluster.resize()
    cluster.join(cluster.machine(), cordoned=True)

    cluster.wait(minutes(2))

    assert cluster.floors() == {"a": 1}
