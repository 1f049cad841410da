import pytest

from events.groups import ForeignRoller, MachinePhase, Veto, VetoKind
from events.intents import (
    FLOOR,
    ClaimTaken,
    FloorRaised,
    GroupAdopted,
    GroupReleased,
    LogRewound,
    RemovalRequested,
)
from events.outcomes import Held, RemovalAborted
from events.reasons import NoRoom, PodBlocks, PodRule, Unneeded
from events.rolls import Delay, Delayed, RollPhase
from services.app.roll_status import roll_statuses
from services.roller_coordinator import requests
from tests.unit.builders import minutes, of_kind, seconds, selector, shape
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


def test_a_halted_roll_spares_a_machine_whose_failed_launch_is_being_tried_again():
    cluster = outdated()
    cluster.boots = False
    [canary] = cluster.run(seconds(40)).state.machines.keys() - cluster.old
    cluster.change("machines", canary, phase=MachinePhase.FAILED)
    cluster.append(*cluster.decide().events)
    assert canary in cluster.state.verdicts.failed

    cluster.change("machines", canary, phase=MachinePhase.COMING)

    assert (cluster.run(minutes(2)).intent.roll.phase, cluster.gone) == (RollPhase.HALTED, [])
    assert cluster.run(minutes(15)).gone == [canary]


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
    assert (cluster.most, cluster.intent.roll.hindrance) == (
        1,
        PodBlocks(pod, PodRule.NO_CONTROLLER),
    )


def test_a_roll_waits_for_its_window():
    cluster = outdated(maintenance_windows="12:04-13:00").run(minutes(3))
    assert (cluster.most, cluster.intent.roll.hindrance) == (3, Delayed(Delay.OUTSIDE_WINDOW))

    assert sorted(cluster.run().gone) == cluster.old


class Lagging(Rolled):
    """Its API server's clock is an hour behind the database's."""

    def node(self, name, **fields):
        return super().node(name, created=self.now - minutes(60), **fields)


def test_a_node_that_was_seen_to_join_is_not_old_whatever_the_clusters_clock_says():
    cluster = Lagging(nodes=2, roll="false", max_node_age="8m")

    assert cluster.run(minutes(7)).gone == []
    assert cluster.run(minutes(7)).gone == cluster.old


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


def in_mid_drain(nodes=1):
    cluster = Rolled(nodes=nodes, roll="false")
    ask(cluster, "start")
    cluster.run(seconds(80))
    while not cluster.state.removals():
        cluster.now += seconds(20)
        cluster.confirm()
        cluster.think()
    return cluster


def stop_with(cluster, stop):
    stop(cluster)
    [removal] = cluster.state.removals()
    cluster.append(RemovalAborted("a", removal.request.id, Held("stopped")))
    cluster.run(seconds(40))
    assert (cluster.gone, cluster.intent.claims) == ([], {})


def tag(**tags):
    return lambda cluster: cluster.change("groups", "a", tags=tags)


def counts(cluster):
    [status] = roll_statuses(cluster.state, "a", cluster.now)
    return status.old, status.new


@pytest.mark.parametrize(
    ("stop", "go_on"),
    [
        (lambda cluster: ask(cluster, "pause"), lambda cluster: ask(cluster, "resume")),
        (tag(paused="true"), tag()),
        (tag(**{"max-surge": "lots"}), tag()),
        (tag(**{"maintenance-windows": "Sun 01:00-02:00 UTC"}), tag()),
    ],
    ids=["roll paused", "group paused", "bad policy", "window closed"],
)
def test_a_roll_that_is_stopped_in_mid_drain_goes_on_with_the_surge_that_it_had(stop, go_on):
    cluster = in_mid_drain()
    stop_with(cluster, stop)

    go_on(cluster)
    cluster.run()

    assert (cluster.gone, cluster.most, cluster.intent.desired) == (cluster.old, 2, 1)


def test_a_resumed_roll_waits_out_no_back_off_for_the_drain_that_its_pause_stopped():
    cluster = in_mid_drain()
    stop_with(cluster, lambda cluster: ask(cluster, "pause"))
    ask(cluster, "resume")

    assert cluster.run(seconds(40)).gone == cluster.old


def test_surge_that_is_scaled_down_during_a_pause_is_no_old_node_and_is_bought_again():
    cluster = in_mid_drain()
    stop_with(cluster, lambda cluster: ask(cluster, "pause"))
    [surge] = cluster.state.machines.keys() - cluster.old
    cluster.request_removal(surge, FLOOR, Unneeded(0))
    assert counts(cluster) == (1, 0)

    cluster.run(seconds(40))
    ask(cluster, "resume")
    cluster.run()
    assert (cluster.gone, cluster.fewest, cluster.intent.desired) == ([surge, *cluster.old], 1, 1)


def test_a_paused_roll_that_comes_back_after_a_restore_still_knows_its_new_nodes():
    cluster = in_mid_drain(nodes=2)
    stop_with(cluster, lambda cluster: ask(cluster, "pause"))
    restore(cluster)

    assert counts(cluster.run(seconds(80))) == (2, 1)


def test_an_aborted_roll_gives_back_its_surge_and_stays_ended():
    cluster = outdated().run(seconds(40))
    ask(cluster, "abort")
    cluster.run(minutes(3))

    assert (cluster.gone, cluster.intent.claims, cluster.intent.roll) == ([], {}, None)


def restore(cluster):
    cluster.append(LogRewound(1, cluster.state.stopped_rolls()))


def set_aside(cluster):
    cluster.append(GroupReleased("a"), GroupAdopted("a", cluster.intent.count))


@pytest.mark.parametrize("lose", [restore, set_aside])
@pytest.mark.parametrize("go_on", [lambda it: ask(it, "start"), lambda it: it.set_template("v3")])
def test_an_aborted_roll_stays_ended_when_its_intent_is_lost_until_it_is_asked_for(lose, go_on):
    cluster = outdated().run(seconds(40))
    ask(cluster, "abort")
    for _ in range(2):
        lose(cluster)
        cluster.run(minutes(3))
        assert (cluster.gone, cluster.intent.roll) == ([], None)

    go_on(cluster)
    assert set(cluster.run().run().gone) >= set(cluster.old)
    assert cluster.state.stopped_rolls() == {}


@pytest.mark.parametrize("lose", [restore, set_aside])
def test_a_paused_roll_comes_back_paused_and_a_new_template_does_not_resume_it(lose):
    cluster = outdated().run(seconds(40))
    ask(cluster, "pause")
    for revision in ("v2", "v3"):
        lose(cluster)
        cluster.set_template(revision)
        cluster.run(minutes(3))
        assert (cluster.gone, cluster.intent.roll.phase) == ([], RollPhase.PAUSED)

    ask(cluster, "resume")
    assert set(cluster.run().run().gone) >= set(cluster.old)
    assert cluster.state.stopped_rolls() == {}


def test_a_roll_that_was_running_starts_again_after_a_restore():
    cluster = outdated().run(seconds(40))
    cluster.append(LogRewound(1, cluster.state.stopped_rolls()))

    assert sorted(cluster.run().gone) == cluster.old


@pytest.mark.parametrize(
    "fields",
    [
        {"vetoes": (Veto(VetoKind.ROLLOUT, "refreshing"),)},
        {"vetoes": (Veto(VetoKind.PAUSED),)},
        {"foreign_roller": ForeignRoller("aws-asg-roller", 3)},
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


@pytest.mark.parametrize(("max_size", "kept"), [(5, 0), (6, 1)])
def test_a_useless_surge_is_given_back_if_the_maximum_leaves_no_launch_for_each_zone(
    max_size, kept
):
    cluster = Rolled(nodes=2, max_size=max_size, pod=shape(cpu=5))
    cluster.change("groups", "a", launch_zones=("x", "y", "z"))
    cluster.set_template("v2")

    assert len(cluster.run().intent.claims) == kept
    assert (cluster.most, cluster.gone) == (3, [])


def test_room_that_scale_down_gives_back_starts_no_new_try_but_a_higher_maximum_does():
    cluster = Rolled(nodes=2, max_size=6, pod=shape(cpu=5))
    cluster.change("groups", "a", launch_zones=("x", "y", "z"))
    cluster.set_template("v2")
    cluster.run()
    cluster.append(FloorRaised("a", 2, 3, ()))
    for useless in sorted(cluster.run().state.nodes.keys() - cluster.old):
        cluster.request_removal(useless, FLOOR, Unneeded(0))

    assert cluster.run().intent.desired == 2
    cluster.change("groups", "a", max_size=7)
    assert cluster.run().intent.claimed == 1


def test_a_surge_is_not_held_for_a_pod_that_fits_no_new_node():
    cluster = outdated(nodes=2, pod=shape(cpu=5))
    assert cluster.run(minutes(15)).intent.claimed == 1

    assert (cluster.run(minutes(5)).intent.claimed, cluster.gone) == (0, [])
    assert isinstance(cluster.run(minutes(50)).intent.roll.hindrance, NoRoom)
    assert cluster.run(minutes(10)).intent.claimed == 1
    assert cluster.most == 3


def test_an_old_machine_whose_node_was_just_deleted_gets_time_to_register_again():
    cluster = Rolled(nodes=0, ready_timeout="10m")
    cluster.change("groups", "a", count=1)
    cluster.append(GroupReleased("a"), GroupAdopted("a", 1))
    name = cluster.machine(provider_id="aws:///z/i-1", phase=MachinePhase.RUNNING)
    cluster.made_from[name] = ""
    cluster.pods(shape(3), on=cluster.node("ip-1", provider_id="aws:///z/i-1"))
    cluster.wait(minutes(40))
    cluster.drop("nodes", "ip-1")
    cluster.set_template("v2")

    assert cluster.run(minutes(9)).gone == []
    assert cluster.run(minutes(9)).gone == [name]


@pytest.mark.parametrize(("instance", "nodes_id"), [("aws:///z/i-1", ""), ("", "aws:///z/i-1")])
def test_a_roll_leaves_a_machine_that_a_busy_node_could_be(instance, nodes_id):
    cluster = Rolled(nodes=1)
    cluster.settle()  # Its first node shows that the group is this cluster's.
    cluster.drop("pods", *cluster.state.pods)
    cluster.drop("machines", *cluster.old)
    cluster.drop("nodes", *cluster.old)
    name = cluster.machine(provider_id=instance, phase=MachinePhase.RUNNING)
    cluster.made_from[name] = ""
    cluster.pods(shape(3), on=cluster.node("stray", provider_id=nodes_id))
    cluster.wait(minutes(40))
    cluster.set_template("v2")
    cluster.run()

    assert cluster.gone == []
    assert cluster.intent.roll.hindrance == Delayed(Delay.UNMATCHED, name)


@pytest.mark.parametrize("change", [{"cordoned": True}, {"ready": False}])
def test_a_roll_names_the_current_node_that_leaves_it_short(change):
    cluster = Rolled(nodes=4, pod=shape(1))
    cluster.made_from[cluster.old[0]] = "v2"
    cluster.change("nodes", cluster.old[0], **change)
    cluster.run(minutes(1)).set_template("v2")

    assert cluster.run().intent.roll.hindrance == Delayed(Delay.NOT_SERVING, cluster.old[0])


def test_a_kept_node_does_not_stop_the_others_from_ageing_out_again():
    cluster = Rolled(nodes=2, max_node_age="1h")
    cluster.pods(shape(0.1, safe_to_evict="false"), on=cluster.old[0])
    for _ in range(3):
        cluster.now += minutes(61)
        cluster.run()

    assert len(cluster.gone) == 3
    assert cluster.old[0] not in cluster.gone


def test_a_node_whose_pod_fits_nowhere_else_does_not_stop_the_others_from_ageing_out_again():
    cluster = Rolled(nodes=3, max_node_age="1h")
    pet = cluster.old[0]
    cluster.change("nodes", pet, labels=cluster.state.nodes[pet].labels | {"pet": "yes"})
    cluster.pods(shape(0.1, app="pet", node_selector=selector(pet="yes")), on=pet)
    for _ in range(2):
        cluster.now += minutes(61)
        cluster.run()

    assert len(cluster.gone) > 2
    assert pet not in cluster.gone


def test_nodes_that_come_of_age_one_after_another_do_not_restart_the_canary():
    cluster = Rolled(nodes=0, max_node_age="24h", canary_time="5m")
    cluster.change("groups", "a", count=8)
    cluster.append(GroupReleased("a"), GroupAdopted("a", 8))
    began = cluster.now
    for index in range(8):
        cluster.made_from[node := cluster.machine()] = ""
        cluster.join(node)
        cluster.pods(shape(3, safe_to_evict="" if index else "false"), on=node)
        cluster.now += minutes(4)
        cluster.confirm()
    cluster.now = began + minutes(24 * 60)

    cluster.run(minutes(28))

    assert cluster.gone
    assert cluster.intent.count <= 9


def test_room_is_bought_for_the_node_that_can_roll_and_not_for_a_kept_one():
    cluster = Rolled(nodes=2, pod=shape(0.5))
    cluster.pods(shape(1.5, app="pet", safe_to_evict="false"), on=cluster.old[0])
    cluster.pods(shape(3, app="big"), on=cluster.old[1])
    cluster.set_template("v2")
    [surge] = cluster.run(seconds(70)).state.nodes.keys() - cluster.old
    cluster.pods(shape(2, app="new"), on=surge)

    assert cluster.run().gone == [cluster.old[1]]
