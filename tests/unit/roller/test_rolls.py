import pytest

from events.groups import Keeper, Veto, VetoKind
from events.intents import FLOOR, ClaimTaken, RemovalRequested
from events.reasons import PodBlocks, Rule, Unneeded
from events.rolls import Delay, Delayed, RollPhase
from services.roller_coordinator import requests
from tests.unit.builders import minutes, of_kind, seconds, shape
from tests.unit.roller.paper import Rolled


def outdated(**options):
    cluster = Rolled(**options)
    cluster.set_template("v2")
    return cluster


def ask(cluster, verb):
    cluster.append(requests.ROLL_REQUESTS[verb](cluster.state, "a", cluster.now))


def test_a_roll_replaces_every_machine_and_leaves_the_count_alone():
    cluster = outdated().run()

    assert sorted(cluster.gone) == cluster.old
    assert (cluster.fewest, cluster.most) == (3, 4)
    assert (cluster.intent.floor, cluster.intent.claims, cluster.intent.roll) == (3, {}, None)


def test_a_group_that_has_not_opted_in_is_not_rolled():
    assert outdated(roll="false").run(minutes(2)).most == 3


def test_nothing_goes_until_one_canary_has_stayed_usable():
    cluster = outdated(max_surge="3", canary_time="5m").run(minutes(5))
    assert (cluster.gone, cluster.most) == ([], 4)

    cluster.run(minutes(4))
    assert (len(cluster.gone), cluster.most) == (3, 5)


def test_with_no_surge_one_node_goes_at_a_time():
    cluster = outdated(max_surge="0", pod=shape(cpu=1)).run()

    assert (sorted(cluster.gone), cluster.fewest, cluster.most) == (cluster.old, 2, 3)


def test_a_group_at_its_maximum_makes_room_first():
    cluster = outdated(max_size=3, pod=shape(cpu=1)).run()

    assert (sorted(cluster.gone), cluster.fewest, cluster.most) == (cluster.old, 2, 3)


def test_a_full_group_at_its_maximum_waits_and_says_why():
    cluster = outdated(max_size=3).run(minutes(2))

    assert (cluster.gone, cluster.intent.roll.hindrance.why) == ([], Delay.AT_MAXIMUM)


def test_a_roll_whose_canary_never_joins_halts_and_removes_only_that():
    cluster = outdated(ready_timeout="2m")
    cluster.boots = False
    cluster.run()

    assert cluster.intent.roll.phase is RollPhase.HALTED
    assert (list(cluster.state.machines), len(cluster.gone)) == (cluster.old, 1)
    assert (cluster.intent.desired, cluster.intent.count) == (3, 3)


def test_a_halted_roll_goes_on_when_the_template_is_mended():
    cluster = outdated(ready_timeout="1m")
    cluster.boots = False
    cluster.run(minutes(3))
    cluster.boots = True
    cluster.set_template("v3")
    cluster.run()

    assert {cluster.made_from[name] for name in cluster.state.machines} == {"v3"}


def test_a_reverted_template_takes_back_only_the_new_machines():
    cluster = outdated(canary_time="2m").run(seconds(80))
    cluster.set_template("")
    cluster.run()

    assert (list(cluster.state.machines), cluster.intent.roll) == (cluster.old, None)


def test_a_pod_that_may_not_move_keeps_its_node_and_costs_no_surge():
    cluster = Rolled(nodes=1, pod=shape(controller=""))
    cluster.set_template("v2")
    cluster.run(minutes(2))

    [pod] = cluster.state.pods
    assert (cluster.most, cluster.intent.roll.hindrance) == (1, PodBlocks(pod, Rule.NO_CONTROLLER))


def test_a_roll_waits_for_its_window():
    cluster = outdated(maintenance_windows="12:04-13:00").run(minutes(3))
    assert (cluster.most, cluster.intent.roll.hindrance) == (3, Delayed(Delay.OUTSIDE_WINDOW))

    assert sorted(cluster.run().gone) == cluster.old


def test_nodes_past_their_age_are_replaced_once():
    cluster = Rolled(nodes=2, roll="false", max_node_age="8m").run(minutes(7))
    assert cluster.gone == []

    assert sorted(cluster.run().gone) == cluster.old


def test_a_requested_roll_can_be_paused_and_resumed():
    cluster = Rolled(roll="false")
    ask(cluster, "start")
    ask(cluster, "pause")
    assert cluster.run(minutes(2)).most == 3

    ask(cluster, "resume")
    assert sorted(cluster.run().gone) == cluster.old


def test_an_aborted_roll_gives_back_its_surge_and_stays_ended():
    cluster = outdated().run(seconds(40))
    ask(cluster, "abort")
    cluster.run(minutes(3))

    assert (cluster.gone, cluster.intent.claims, cluster.intent.roll) == ([], {}, None)


@pytest.mark.parametrize(
    "fields",
    [
        {"vetoes": (Veto(VetoKind.ROLLOUT, "refreshing"),)},
        {"vetoes": (Veto(VetoKind.PAUSED),)},
        {"keeper": Keeper("aws-asg-roller", 3)},
        {"tags": {"roll": "true", "max-surge": "lots"}},
    ],
)
def test_a_roll_stands_aside(fields):
    cluster = outdated()
    cluster.change("groups", "a", **fields)

    assert of_kind(cluster.think(), ClaimTaken | RemovalRequested) == []
    with pytest.raises(requests.Declined, match="cannot be rolled"):
        ask(cluster, "start")


def test_nothing_is_rolled_on_a_stale_view():
    cluster = outdated()
    cluster.now += seconds(31)

    assert cluster.roller.decide(cluster.state, cluster.now).events == ()


def test_an_outdated_machine_that_is_still_booting_is_left_until_it_joins_or_fails():
    cluster = outdated(ready_timeout="10m").run(minutes(3))
    cluster.boots = False
    cluster.set_template("v3")
    cluster.run(minutes(1))
    [booting] = [name for name, machine in cluster.state.machines.items() if not machine.node]

    cluster.set_template("v2")
    cluster.run(minutes(5))
    assert booting not in cluster.gone

    cluster.run(minutes(7))
    assert booting in cluster.gone


def test_a_surge_that_made_no_room_at_the_maximum_is_not_bought_again_for_an_hour():
    cluster = Rolled(nodes=2, max_size=3)
    for node in cluster.old:
        cluster.pods(shape(cpu=3), on=node)
    cluster.set_template("v2")
    [useless] = cluster.run().state.nodes.keys() - cluster.old
    cluster.request_removal(useless, FLOOR, Unneeded(0))

    assert cluster.run(minutes(50)).intent.desired == 2
    assert cluster.intent.roll.hindrance.why is Delay.AT_MAXIMUM
    assert cluster.run(minutes(10)).intent.desired == 3
