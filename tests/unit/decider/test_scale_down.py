import pytest

from events import outcomes
from events.groups import GroupOptions, Veto, VetoKind
from events.intents import FLOOR, Claim, ClaimKind, ClaimTaken, Hold, HoldPlaced, RemovalRequested
from events.reasons import Need, Needed, Unneeded
from events.verdicts import NodesJudged
from tests.unit.builders import Cluster, minutes, of_kind, seconds, selector, shape


def removed_after(cluster, span):
    cluster.wait(span)
    return cluster.removed()


def test_an_empty_node_goes_after_the_unneeded_time_and_not_before():
    cluster = Cluster()
    nodes = cluster.group(nodes=2)

    assert removed_after(cluster, minutes(10) - seconds(1)) == []
    assert removed_after(cluster, seconds(1)) == nodes


def test_a_groups_own_options_outrank_the_flags():
    cluster = Cluster()
    options = GroupOptions(
        scale_down_unneeded_time=minutes(1), scale_down_utilization_threshold=0.8
    )
    [node] = cluster.group(nodes=1, options=options)
    cluster.node("spare")
    pods = cluster.pods(count=3, on=node)

    [request] = of_kind(cluster.wait(minutes(1)), RemovalRequested)
    assert request.pods == tuple(pods)


@pytest.mark.parametrize(
    ("cores", "ignoring", "goes"),
    [(1, False, True), (1.1, False, False), (1.5, True, True), (1.6, True, False)],
)
def test_a_node_may_go_at_or_below_the_threshold(cores, ignoring, goes):
    cluster = Cluster(ignore_daemonsets_utilization=ignoring)
    [node] = cluster.group(nodes=1)
    cluster.node("spare")
    cluster.pods(shape(1, controller="DaemonSet"), on=node)
    cluster.pods(shape(cores), on=node)

    assert bool(removed_after(cluster, minutes(10))) == goes


def test_two_nodes_never_count_on_the_same_room():
    cluster = Cluster(max_drain_parallelism=9)
    for node in cluster.group(nodes=3):
        cluster.pods(shape(2), on=node)

    assert len(removed_after(cluster, minutes(30))) == 1


def test_pods_of_a_node_that_is_going_keep_their_room_though_a_doomed_node_has_some():
    cluster = Cluster()
    going, interrupted, _ = cluster.group(nodes=3, tags={"replace-interrupted": "true"})
    cluster.pods(shape(3), on=going)
    cluster.pods(shape(0.5, safe_to_evict="false"), on=interrupted)
    cluster.request_removal(going, FLOOR, Unneeded(0))
    cluster.change("machines", interrupted, notice="marked-for-termination")
    cluster.pods(shape(3.5), on=cluster.node("nearly-full"))
    cluster.settle()

    assert cluster.state.verdicts.unneeded_since == {}


def test_two_nodes_never_count_on_one_budgets_same_allowance():
    cluster = Cluster(max_drain_parallelism=9)
    cluster.node("spare")
    cluster.budget(2, app="web")
    for node in cluster.group(nodes=3):
        cluster.pods(on=node)

    assert len(removed_after(cluster, minutes(30))) == 2


def test_drains_and_removals_have_their_own_limits():
    cluster = Cluster(max_scale_down_parallelism=4)
    cluster.node("spare")
    nodes = cluster.group(nodes=5)
    for node in nodes[:3]:
        cluster.pods(on=node)
    assert removed_after(cluster, minutes(10)) == [*nodes[3:], nodes[0]]

    cluster.group("b", nodes=2)
    assert len(removed_after(cluster, minutes(10))) == 4


def test_open_removals_count_against_the_minimum_and_outdated_nodes_go_first():
    cluster = Cluster()
    *_, last = cluster.group(nodes=3, min_size=2)
    cluster.change("machines", last, outdated=True)

    assert removed_after(cluster, minutes(30)) == [last]


def test_the_clusters_minimum_of_cores_is_kept():
    cluster = Cluster(cores_total="7:100")
    cluster.group(nodes=3)

    assert len(removed_after(cluster, minutes(30))) == 1


def test_above_its_maximum_a_group_sheds_even_busy_nodes_but_only_down_to_it():
    cluster = Cluster(max_drain_parallelism=9)
    for name in "xyz":
        cluster.node(name)
    for node in cluster.group(nodes=3, max_size=2):
        cluster.pods(shape(3), on=node)

    assert len(removed_after(cluster, minutes(30))) == 1


def test_scale_down_never_eats_a_claim():
    cluster = Cluster()
    [busy] = cluster.group(nodes=1)
    cluster.pods(on=busy)
    cluster.append(ClaimTaken("a", Claim("c", ClaimKind.TOOL, 1, "tool", "")))
    cluster.join(cluster.machine())

    assert removed_after(cluster, minutes(30)) == []


def test_zones_are_kept_even():
    cluster = Cluster()
    nodes = cluster.group(nodes=6, zones=("x", "y"))
    for node, zone in zip(nodes, "xxxyyy", strict=True):
        cluster.change("machines", node, zone=zone)
    for node in nodes[4:]:
        cluster.pods(shape(4), on=node)

    assert removed_after(cluster, minutes(10)) == [nodes[0], nodes[3], nodes[1]]


@pytest.mark.parametrize(
    ("keep", "reason"),
    [
        (lambda c, _: c.append(HoldPlaced("a", Hold("window"))), Needed(Need.HELD, "window")),
        (
            lambda c, _: c.change("groups", "a", vetoes=(Veto(VetoKind.ROLLOUT),)),
            Needed(Need.HELD, "rollout"),
        ),
        (lambda c, _: c.pods(), Needed(Need.RECEIVES_PODS)),
        (
            lambda c, node: c.change(
                "nodes",
                node,
                annotations={"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"},
            ),
            Needed(Need.ANNOTATED),
        ),
    ],
)
def test_what_keeps_a_node_is_logged_once(keep, reason):
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    keep(cluster, node)

    assert len(of_kind(cluster.wait(minutes(30)), (NodesJudged, RemovalRequested))) == 1
    assert cluster.state.verdicts.kept == {node: reason}


def test_a_settling_provider_delays_a_removal_but_resets_no_timer():
    cluster = Cluster()
    nodes = cluster.group(nodes=1, vetoes=(Veto(VetoKind.SETTLING),))
    assert removed_after(cluster, minutes(11)) == []

    cluster.change("groups", "a", vetoes=())
    assert cluster.removed() == nodes


def test_nothing_goes_on_a_stale_view_and_a_long_gap_restarts_the_timer():
    cluster = Cluster()
    nodes = cluster.group(nodes=1)
    cluster.wait(minutes(9))
    cluster.now += minutes(3)
    assert cluster.removed() == []

    cluster.confirm()
    assert removed_after(cluster, minutes(9)) == []
    assert removed_after(cluster, minutes(1)) == nodes


@pytest.mark.parametrize(("local", "waits"), [(False, True), (True, False)])
def test_growth_elsewhere_delays_scale_down_unless_delays_are_local(local, waits):
    cluster = Cluster(scale_down_delay_type_local=local)
    cluster.group(nodes=1)
    cluster.group("b")
    cluster.wait(minutes(5))
    cluster.pods(shape(node_selector=selector(group="b")))

    assert (removed_after(cluster, minutes(9)) == []) == waits
    assert removed_after(cluster, minutes(1))


def test_an_aborted_removal_backs_its_node_off_and_restarts_its_timer():
    cluster = Cluster()
    nodes = cluster.group(nodes=1)
    [request] = of_kind(cluster.wait(minutes(10)), RemovalRequested)
    cluster.append(outcomes.RemovalAborted("a", request.id, outcomes.PodArrived("default/late")))

    assert removed_after(cluster, minutes(14)) == []
    assert removed_after(cluster, minutes(1)) == nodes


def test_an_unready_node_has_its_own_longer_wait():
    cluster = Cluster()
    nodes = cluster.group(nodes=1)
    cluster.wait(minutes(5))
    cluster.change("nodes", nodes[0], ready=False)

    assert removed_after(cluster, minutes(19)) == []
    assert removed_after(cluster, minutes(1)) == nodes


def test_a_large_cluster_rests_between_surveys_and_falls_silent_when_calm():
    cluster = Cluster(check_cold=False)
    [node, *_] = cluster.group(nodes=250, max_size=250)
    cluster.settle()
    cluster.pods(shape(4), on=node)

    assert cluster.settle() == []
    assert [each.kept[0].nodes for each in cluster.wait(minutes(1))] == [(node,)]
