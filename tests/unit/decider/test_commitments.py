"""What is already paid for is filled first, emptied last, and never counted as a saving."""

import json
import math

import pytest

from events.entries import encode
from events.intents import FloorRaised
from events.moves import MovePlan, MoveStarted
from events.reasons import AlreadyPaidFor, Need, Needed
from events.settings import Policies, PoliciesChanged
from services.policies.purchasing import Commitment, Unit, parse_commitment
from tests.unit.builders import HOST, Cluster, minutes, near, of_kind, shape
from tests.unit.decider.move_builders import ON, aged, plans

COMMITTED = Needed(Need.COMMITTED)


def paid(committed, price="1", **tags):
    return {"committed": committed, "price": price, **tags}


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("6", Commitment(6)),
        ("6 Machines", Commitment(6)),
        ("ALL", Commitment(math.inf)),
        ("0", None),
        ("64 vCPUs in M5", Commitment(64, Unit.CORES, "m5")),
        ("12.50/hour in plan", Commitment(12.5, Unit.MONEY, "plan")),
    ],
)
def test_a_commitment_is_read_and_written_back(text, parsed):
    assert parse_commitment(text) == parsed
    assert parsed is None or parse_commitment(str(parsed)) == parsed


@pytest.mark.parametrize(
    "text", ["-1", "1.5", "1.000 cores", "12,50 per hour", "$12 per hour", "50%", "6 in", "true"]
)
def test_a_doubtful_commitment_is_refused(text):
    with pytest.raises(ValueError, match="should be"):
        parse_commitment(text)


@pytest.mark.parametrize("expander", ["cheapest-mix", "least-waste", "price"])
@pytest.mark.parametrize("pod", [shape(3), shape(3, anti_affinity=near(HOST, app="web"))])
def test_a_dear_group_is_filled_up_to_its_commitment_and_no_further(expander, pod):
    cluster = Cluster(expander=expander)
    cluster.group("cheap", price=0.1)
    cluster.group("reserved", tags=paid("3"))
    cluster.pods(pod, 5)

    raises = {each.group: each for each in of_kind(cluster.wait(minutes(1)), FloorRaised)}

    assert cluster.floors() == {"cheap": 2, "reserved": 3}
    assert AlreadyPaidFor() in raises["reserved"].reasons
    assert AlreadyPaidFor() not in raises["cheap"].reasons


@pytest.mark.parametrize("committed", ["3 in m5", "12 cores in m5", "3.20 per hour in m5"])
def test_groups_that_name_one_commitment_share_it(committed):
    cluster = Cluster()
    cluster.append(PoliciesChanged(Policies(groups={"zone-*": {"committed": committed}})))
    cluster.group("cheap", price=0.1)
    [node] = cluster.group("zone-a", 1, price=1, max_size=2)
    cluster.group("zone-b", price=1)
    cluster.pods(shape(3), on=node)
    cluster.pods(shape(3), 6)
    cluster.wait(minutes(1))

    assert cluster.floors() == {"cheap": 4, "zone-a": 2, "zone-b": 1}


def test_pods_do_not_wait_for_a_committed_group_that_cannot_grow():
    cluster = Cluster()
    cluster.group("reserved", tags=paid("all"), stalled="no hosts")
    cluster.group("cloud")
    cluster.pods()

    assert cluster.floors() == {"reserved": 0, "cloud": 1}


def test_the_fuller_node_goes_if_the_emptier_one_is_paid_for():
    cluster = aged()
    [ours] = cluster.group("reserved", 1, tags=paid("1"))
    [rented] = cluster.group("cloud", 1)
    cluster.pods(shape(0.5), on=ours)
    cluster.pods(shape(1.5), on=rented)

    cluster.wait(minutes(11))

    assert cluster.removed() == [rented]


def test_only_the_machines_above_a_commitment_are_drained():
    cluster = aged(max_drain_parallelism=9)
    for node in cluster.group("reserved", 5, tags=paid("3")):
        cluster.pods(shape(0.1), on=node)

    cluster.wait(minutes(30))

    assert len(cluster.removed()) == 2


def test_an_empty_committed_node_goes_only_after_every_node_that_costs_money():
    cluster = aged()
    [ours] = cluster.group("reserved", 1, tags=paid("all"))
    [rented] = cluster.group("cloud", 1)
    pods = cluster.pods(shape(3), on=rented)
    cluster.wait(minutes(30))
    assert (cluster.removed(), cluster.state.verdicts.kept[ours]) == ([], COMMITTED)

    cluster.drop("pods", *pods)
    cluster.wait(minutes(11))
    assert cluster.removed() == [rented]

    cluster.wait(minutes(11))
    assert cluster.removed() == [ours, rented]


def test_no_move_leaves_a_committed_node_for_a_cheaper_one():
    cluster = aged()
    [node] = cluster.group("reserved", 1, tags=paid("1", **ON))
    cluster.group("cheap", price=0.1, tags=ON)
    cluster.pods(shape(1), 3, on=node)

    assert plans(cluster, minutes(60)) == []

    cluster.change("groups", "reserved", tags={"price": "1", **ON})
    assert plans(cluster, minutes(12))[0].buys == {"cheap": 1}


def test_moves_fill_a_dear_groups_commitment_and_no_more():
    cluster = aged()
    cluster.group("reserved", tags=paid("1", **ON))
    for node in cluster.group("cloud", 3, price=0.5, tags=ON):
        cluster.pods(shape(1), 3, on=node)

    [plan] = plans(cluster, minutes(12))

    assert (plan.buys, plan.hourly_saving) == ({"reserved": 1}, 0.5)


def test_no_move_goes_between_groups_that_one_commitment_pays_for():
    cluster = aged()
    [node] = cluster.group("dear", 1, tags=paid("1 in shared", **ON))
    cluster.group("cheap", tags=paid("1 in shared", price="0.1", **ON))
    cluster.pods(shape(1), 3, on=node)

    assert plans(cluster, minutes(12)) == []


@pytest.mark.parametrize("is_estimated", [True, False])
def test_the_json_of_a_move_always_says_whether_its_saving_is_an_estimate(is_estimated):
    plan = MovePlan({"a-1": "a"}, {}, 1, 1, 0, price_is_estimated=is_estimated)

    assert json.loads(encode(MoveStarted("m", plan)))["plan"]["price_is_estimated"] is is_estimated
