"""Orders to remove, replace, evacuate and retire, and the conditions that announce maintenance."""

import pytest

from events.cluster import SCALE_DOWN_DISABLED, Maintenance, Volume, VolumeClaim
from events.evacuations import EvacuationsAnnotated
from events.groups import Group, Origin, Template
from events.intents import NOBODY, ClaimTaken, FloorRaised
from events.orders import (
    CLUSTER,
    MinimumOrdered,
    Pause,
    PauseAnnotated,
    PauseLifted,
    PauseOrdered,
)
from events.reasons import Closed, Closure, NodesEvacuated
from events.settings import Settings
from events.shapes import Taint
from services.actuator.evacuation_annotations import annotated_evacuations
from services.actuator.outage.memory import OutageMemory
from services.cluster.readiness import WARNINGS
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.disruption.leaving import leaving_nodes
from services.kube.nodes import NodeStatus, WireNode, node_fact
from services.kube.objects import Condition
from services.roller_coordinator import Roller, requests
from services.roller_coordinator.requests import Declined
from services.runtime.rewinds import orders_in, repairs
from tests.unit.builders import (
    ZONE,
    in_zone,
    minutes,
    of_kind,
    reloaded,
    resources,
    selector,
    shape,
    spread,
)
from tests.unit.decider.evacuation_builders import Zoned

ZONE_A = f"{ZONE}=a"


def annotate(cluster, **annotations):
    keyed = {f"tidemark.dev/{key.replace('_', '-')}": text for key, text in annotations.items()}
    cluster.append(EvacuationsAnnotated(annotated_evacuations(keyed)))


def phases(cluster):
    return [(each.verb, each.phase) for each in cluster.status().orders]


def test_a_node_is_removed_only_once_the_room_for_its_pods_has_come():
    cluster = Zoned()
    cluster.order("remove", "a-1")

    [raised] = of_kind(cluster.settle(), FloorRaised)
    assert raised.reasons[0] == NodesEvacuated(("a-1",))
    cluster.launch()
    assert cluster.removed() == []

    cluster.run(2)
    assert (cluster.gone, cluster.homeless, sum(cluster.sizes().values())) == (["a-1"], [], 6)
    assert phases(cluster) == [("remove", "done")]


def test_a_node_whose_pods_fit_elsewhere_is_removed_at_once_even_with_scale_down_off():
    cluster = Zoned(scale_down_enabled=False)
    cluster.drop("pods", *cluster.state.pods_on["b-3"])
    cluster.order("remove", "a-1")

    assert cluster.run(1).gone == ["a-1"]
    assert cluster.sizes() == {"a": 1, "b": 2, "c": 2}


def test_a_replaced_node_waits_for_a_new_one_of_its_own_group_though_there_is_room():
    cluster = Zoned()
    cluster.drop("pods", *cluster.state.pods_on["b-3"])
    cluster.order("replace", "a-1")
    cluster.launch()
    assert (cluster.removed(), cluster.sizes()["a"]) == ([], 3)

    cluster.run(2)
    assert (cluster.gone, cluster.sizes()) == (["a-1"], {"a": 2, "b": 2, "c": 2})
    assert cluster.state.intents["a"].claims == {}


def test_at_its_maximum_a_group_has_its_nodes_replaced_one_at_a_time():
    cluster = Zoned(fields={"a": {"max_size": 2}})
    cluster.drop("pods", *cluster.state.pods)
    cluster.order("replace", "a-1", "a-2")

    assert cluster.removed() == ["a-1"]
    assert cluster.state.removals()[0].request.payer == NOBODY
    assert (cluster.run().gone, cluster.sizes()["a"]) == (["a-1", "a-2"], 2)


def test_a_replacement_that_fails_to_launch_is_given_back_and_the_old_node_stays():
    cluster = Zoned()
    cluster.drop("pods", *cluster.state.pods)
    cluster.order("replace", "a-1")
    cluster.settle()
    cluster.resize("a", refusal="out of stock")

    assert (cluster.removed(), cluster.sizes()["a"]) == ([], 2)
    assert [each.reason for each in cluster.status().orders[0].kept] == ["no_replacement"]


def test_a_later_node_of_the_same_name_is_not_the_one_that_was_ordered_away():
    cluster = Zoned()
    cluster.order("remove", "a-1")
    cluster.change("nodes", "a-1", created=cluster.now + minutes(1))

    assert cluster.run(1).gone == []


@pytest.mark.parametrize("order", [("evacuate", ZONE_A), ("retire", "a")])
def test_a_zone_or_group_is_emptied_into_the_others_and_grows_again_once_cancelled(order):
    cluster = Zoned()
    assert sum(cluster.preview(*order).buys.values()) == 2
    name = cluster.order(*order).id
    assert leaving_nodes(ClusterState(cluster.state, Clock(cluster.now))) == {
        "a-1": name,
        "a-2": name,
    }

    cluster.run()
    assert (cluster.gone, cluster.homeless, len(cluster.state.nodes)) == (["a-1", "a-2"], [], 6)
    [status] = cluster.status().orders
    assert (status.phase, status.gone, status.closed_groups) == ("empty", 2, ["a"])

    cluster.pods(shape(cpu=3, app="tied", node_selector=in_zone("a")))
    assert cluster.sizes()["a"] == 0
    [verdict] = cluster.state.verdicts.unplaceable.values()
    assert Closed(Closure.EVACUATED, name) in [each.reason for each in verdict.rejections]

    cluster.cancel(order[1])
    assert cluster.sizes()["a"] == 1


@pytest.mark.parametrize(
    "wish",
    [
        lambda c: c.change("groups", "a", tags={"headroom": "2 x cpu=3"}),
        lambda c: c.change("groups", "a", min_size=4),
        lambda c: c.append(MinimumOrdered("a", 4, c.now + minutes(9))),
        lambda c: (
            c.change("groups", "a", tags={"roll": "true"})
            or c.change("machines", "a-1", outdated=True)
        ),
    ],
    ids=["headroom", "minimum", "ordered minimum", "roll"],
)
def test_nothing_makes_a_closed_group_grow(wish):
    def size_of_a(is_closed):
        cluster = Zoned(enforce_node_group_min_size=True)
        if is_closed:
            cluster.order("retire", "a")
        wish(cluster)
        for _ in range(2):
            cluster.append(*Roller().decide(cluster.state, cluster.now).events)
        return cluster.sizes()["a"]

    assert size_of_a(is_closed=True) == 2 < size_of_a(is_closed=False)


@pytest.mark.parametrize("is_sent", [False, True])
def test_a_raise_is_taken_back_when_its_group_closes_unless_the_provider_has_it(is_sent):
    cluster = Zoned()
    cluster.pods(shape(cpu=3, app="tied", node_selector=in_zone("a")))
    assert cluster.sizes()["a"] == 3
    if is_sent:
        cluster.resize("a")
    cluster.order("retire", "a")

    assert cluster.sizes()["a"] == 2 + is_sent
    assert not cluster.state.verdicts.of("a").withdrawn


@pytest.mark.parametrize(
    "ailment",
    [
        lambda c: c.change("nodes", "a-1", ready=False),
        lambda c: c.change("nodes", "a-1", taints=(Taint(WARNINGS[0], "", "NoSchedule"),)),
        lambda c: c.drop("nodes", "a-1"),
    ],
    ids=["unready", "warned", "lost"],
)
def test_no_repair_has_the_provider_replace_a_machine_of_a_closed_group(ailment):
    def payers(is_closed):
        tags = {"repair": "true", "repair-max-unready": "100%", "replace-interrupted": "true"}
        cluster = Zoned(fields={"a": {"min_size": 2, "tags": tags}}, check_cold=False)
        cluster.drop("pods", *cluster.state.pods_on["a-1"])
        if is_closed:
            cluster.order("retire", "a")
        ailment(cluster)
        cluster.wait(minutes(40))
        return [each.request.payer for each in cluster.state.removals()]

    assert (payers(is_closed=False), payers(is_closed=True)) == ([NOBODY], [])


def test_no_group_is_created_in_an_evacuated_zone():
    def created(*orders):
        cluster = Zoned()
        large = Template(resources(16, 64, pods=110), {ZONE: "a"})
        catalogue = (Group("large", 0, 9, 0, large, origin=Origin("b", "large")),)
        cluster.change("groups", "b", catalogue=catalogue, tags={"autoprovision": "true"})
        for order in orders:
            cluster.order(*order)
        cluster.pods(shape(cpu=12, app="huge"))
        cluster.wait(minutes(1))
        return list(cluster.state.provisioning.lifecycles)

    assert created() == ["large"]
    assert created(("evacuate", ZONE_A)) == created(("retire", "b")) == []


def test_no_move_buys_a_cheaper_machine_in_an_evacuated_zone():
    def size_of_cheap(is_closed):
        tags = {"consolidate": "true", "move-only-ready-pods": "true"}
        cluster = Zoned(fields={n: {"price": 9.0, "tags": tags} for n in "abc"}, check_cold=False)
        cluster.group("cheap", labels={ZONE: "z"}, price=1.0, tags=tags)
        if is_closed:
            cluster.order("evacuate", f"{ZONE}=z")
        said = cluster.wait(minutes(40))
        return sum(each.group == "cheap" for each in of_kind(said, ClaimTaken))

    assert size_of_cheap(is_closed=True) == 0 < size_of_cheap(is_closed=False)


def test_a_group_that_has_never_had_a_node_is_closed_by_its_failure_domain():
    cluster = Zoned()
    cluster.group("unseen", failure_domain="a")

    assert cluster.preview("evacuate", ZONE_A).closed_groups == ["a", "unseen"]


def test_a_group_that_declares_no_zone_stays_closed_once_its_nodes_there_are_dead_or_gone():
    cluster = Zoned(check_cold=False)
    cluster.group("anywhere")
    for zone in "ab":
        labels = {"group": "anywhere", ZONE: zone}
        cluster.join(cluster.machine("anywhere"), labels=labels, ready=zone != "a")
    cluster.append(FloorRaised("anywhere", 0, 2, ()))
    cluster.resize("anywhere")
    cluster.settle()
    assert cluster.preview("evacuate", ZONE_A).closed_groups == ["a", "anywhere"]

    cluster.order("evacuate", ZONE_A)
    cluster.run()
    cluster.pods(shape(cpu=3, app="tied", node_selector=selector(group="anywhere")), 3)

    assert cluster.sizes()["anywhere"] == 1


def test_a_claim_on_a_closed_group_is_declined():
    cluster = Zoned()
    order = cluster.order("retire", "a")

    with pytest.raises(Declined, match=order.id):
        claim = {"owner": "ci", "extra": 1, "length": minutes(5), "reason": ""}
        requests.take_claim(cluster.state, "a", cluster.now, **claim)


def with_disk(cluster):
    cluster.put("volumes", Volume("pv", node_terms=(in_zone("a"),), claim="default/data"))
    cluster.put("volume_claims", VolumeClaim("default/data", "pv"))
    cluster.pods(shape(cpu=0.5, app="db"), on="a-1", volume_claims=("default/data",))


def with_spread(cluster):
    for node in ("a-1", "b-3", "c-5"):
        cluster.pods(shape(cpu=0.5, app="even", spread=spread(ZONE, "even")), on=node)


def with_pod(**fields):
    return lambda cluster: cluster.pods(shape(cpu=0.5, app="odd", **fields), on="a-1")


@pytest.mark.parametrize(
    ("obstacle", "words"),
    [
        (with_disk, "reaches its volume default/data"),
        (with_spread, f"{ZONE}=a still counting in its spread"),
        (with_pod(node_selector=in_zone("a")), f"selects nodes by {ZONE}"),
        (with_pod(safe_to_evict="false"), "not safe to evict"),
        (with_pod(controller=""), "has no controller"),
        (
            lambda c: c.change("nodes", "a-1", annotations={SCALE_DOWN_DISABLED: "true"}),
            "annotated",
        ),
        (lambda c: c.change("groups", "a", min_size=1), "minimum size"),
    ],
)
def test_what_the_preview_says_cannot_leave_stays_and_gets_no_room(obstacle, words):
    cluster = Zoned()
    obstacle(cluster)
    foreseen = cluster.preview("evacuate", ZONE_A)
    [hindrance] = foreseen.hindrances
    assert words in hindrance.cause
    assert sum(foreseen.buys.values()) == 1

    cluster.order("evacuate", ZONE_A)
    [status] = cluster.run(3).status().orders

    assert (status.phase, status.gone, sum(cluster.sizes().values())) == ("blocked", 1, 6)
    assert [(each.node, each.cause) for each in status.kept] == [(hindrance.node, hindrance.cause)]


def test_the_preview_names_every_pod_that_maximums_leave_without_room():
    cluster = Zoned(fields={"b": {"max_size": 2}, "c": {"max_size": 3}})
    foreseen = cluster.preview("evacuate", ZONE_A)
    assert (foreseen.buys, [each.reason for each in foreseen.hindrances]) == ({"c": 1}, ["no_room"])

    cluster.order("evacuate", ZONE_A)
    assert (len(cluster.run().gone), cluster.homeless) == (1, [])
    assert phases(cluster) == [("evacuate", "blocked")]


def test_no_drain_begins_under_a_budget_that_allows_nothing():
    cluster = Zoned()
    cluster.budget(0, app="web")
    assert "default/budget" in cluster.preview("remove", "a-1").hindrances[0].cause
    cluster.order("remove", "a-1")
    assert cluster.run(2).gone == []

    cluster.budget(1, app="web")
    assert cluster.run(1).gone == ["a-1"]


def test_the_room_that_was_bought_is_not_scaled_down_while_the_drain_waits():
    cluster = Zoned(check_cold=False)
    cluster.budget(0, app="web")
    cluster.order("remove", "a-1")
    cluster.run(1).wait(minutes(30))
    assert cluster.removed() == []

    cluster.cancel("a-1")
    cluster.wait(minutes(11))
    assert len(cluster.removed()) == 1


def test_a_pause_keeps_the_nodes_and_buys_nothing_for_them():
    cluster = Zoned()
    cluster.append(PauseOrdered(CLUSTER, Pause("bob")))
    cluster.order("replace", "a-1")

    assert (cluster.run(1).gone, sum(cluster.sizes().values())) == ([], 6)


def test_a_pause_in_the_middle_of_a_replacement_costs_no_second_machine():
    cluster = Zoned()
    cluster.order("replace", "a-1")
    cluster.launch()
    cluster.append(PauseOrdered(CLUSTER, Pause("bob")))
    cluster.run(1).append(PauseLifted(CLUSTER))

    assert (cluster.run(2).gone, cluster.sizes()["a"]) == (["a-1"], 2)


def test_a_zone_that_has_died_is_evacuated_though_the_cluster_counts_as_unhealthy():
    cluster = Zoned(ok_total_unready_count=0, max_total_unready_percentage=20)
    for node in cluster.nodes["a"]:
        cluster.change("nodes", node, ready=False)
    cluster.order("evacuate", ZONE_A)

    assert (cluster.run().gone, cluster.homeless) == (["a-1", "a-2"], [])


def test_a_group_that_spans_the_zone_is_closed_and_shrinks_only_while_its_zones_stay_even():
    cluster = Zoned()
    cluster.group("wide", zones=("a", "b"))
    for zone in "aabb":
        cluster.join(cluster.machine("wide", zone=zone), labels={ZONE: zone})
    cluster.append(FloorRaised("wide", 0, 4, ()))
    cluster.resize("wide")

    foreseen = cluster.preview("evacuate", ZONE_A)
    assert foreseen.closed_groups == ["a", "wide"]
    assert [each.reason for each in foreseen.hindrances] == ["zone_balance"]

    cluster.change("groups", "wide", zones=("b",))
    foreseen = cluster.preview("evacuate", ZONE_A)
    assert (foreseen.closed_groups, foreseen.hindrances) == (["a"], [])


def test_a_group_whose_new_nodes_turn_out_to_match_is_closed_too():
    cluster = Zoned(fields={"c": {"max_size": 2}})
    cluster.change("nodes", "a-1", labels=cluster.state.nodes["a-1"].labels | {"rack": "7"})
    cluster.order("evacuate", "rack=7")
    cluster.launch()
    [grown] = [name for name, size in cluster.sizes().items() if size == 3]
    cluster.boot(labels={**cluster.state.groups[grown].template.labels, "rack": "7"})

    assert cluster.status().orders[0].closed_groups == [grown]
    assert cluster.run().sizes()[grown] <= 2
    assert "a-1" in cluster.gone


@pytest.mark.parametrize(
    ("order", "words", "is_forcible"),
    [
        (("evacuate", f"{ZONE}=aa"), "is one of a, b, c", False),
        (("evacuate", "a"), "That is a zone", False),
        (("evacuate", "a-1"), "tidemark remove a-1", False),
        (("evacuate", "zone=a"), "no node has the label zone", False),
        (("evacuate", f"{ZONE}!=aa"), "matches every node", False),
        (("evacuate", "!typo"), "matches every node", False),
        (("evacuate", ""), "no label selector", False),
        (("evacuate", "a b"), "no label selector", False),
        (("evacuate", f"!{ZONE}=a"), "no label selector", False),
        (("evacuate", f"!{ZONE} in (a)"), "no label selector", False),
        (("evacuate", f"{ZONE}="), "is one of a, b, c", False),
        (("evacuate", f"{ZONE} notin (a,b,cc)"), "makes an exception", True),
        (("evacuate", f"{ZONE_A},!typo"), "no node has the label typo", True),
        (("evacuate", f"{ZONE}!=a"), "4 of 6 nodes", True),
        (("remove", "a-1", "a-2", "b-3", "b-4"), "4 of 6 nodes", True),
        (("remove", "a-1", "a-22"), "Did you mean a-2?", False),
        (("retire", "d"), "no group 'd'", False),
    ],
)
def test_a_typo_or_a_selector_of_most_nodes_orders_nothing(order, words, is_forcible):
    cluster = Zoned()
    with pytest.raises(Declined, match=words):
        cluster.ask(*order)

    if is_forcible:
        assert cluster.ask(*order, forced=True).order.verb == order[0]
    else:
        with pytest.raises(Declined, match=words):
            cluster.ask(*order, forced=True)


def test_the_last_open_group_is_not_retired():
    cluster = Zoned()
    for name in "abc":
        cluster.change("groups", name, tags={"retire": "true"})

    status = cluster.status()
    assert [each.subject for each in status.orders] == ["a", "b"]
    assert [(each.object, "no group could add" in each.cause) for each in status.ignored] == [
        ("c", True)
    ]


@pytest.mark.parametrize(
    ("verb", "write"),
    [
        ("evacuate", lambda c, on: annotate(c, **({"evacuate": f"{ZONE_A}: PR 7"} if on else {}))),
        (
            "retire",
            lambda c, on: c.change("groups", "a", tags={"retire": "true: PR 7" if on else "false"}),
        ),
        *(
            (
                verb,
                lambda c, on, verb=verb: c.change(
                    "nodes", "a-1", annotations={f"tidemark.dev/{verb}": "true: PR 7"} if on else {}
                ),
            )
            for verb in ("remove", "replace")
        ),
    ],
)
def test_an_annotation_is_an_order_for_as_long_as_it_stands(verb, write):
    cluster = Zoned()
    write(cluster, True)
    [order] = cluster.status().orders
    assert (order.verb, order.who, order.why) == (
        verb,
        f"the annotation tidemark.dev/{verb}",
        "PR 7",
    )
    assert sum(cluster.sizes().values()) > 6
    with pytest.raises(Declined, match="No command can end this"):
        cluster.cancel(order.id)

    write(cluster, False)
    assert phases(cluster) == [(verb, "cancelled")]
    assert not any(intent.claims for intent in cluster.state.intents.values())


@pytest.mark.parametrize(
    ("annotations", "orders", "words"),
    [
        ({"evacuate": "true"}, 0, "matches no node"),
        ({"evacuate": ""}, 0, "no label selector"),
        ({"evacuate": f"{ZONE}!=a"}, 0, "over half"),
        ({"force_evacuate": f"{ZONE}!=a"}, 1, ""),
        ({"force_evacuate": "!typo"}, 0, "matches every node"),
        ({"evacuate.one": ZONE_A, "evacuate.two": f"{ZONE}=b"}, 1, "over half"),
    ],
)
def test_an_annotation_passes_the_same_checks_as_a_command(annotations, orders, words):
    cluster = Zoned()
    annotate(cluster, **annotations)

    status = cluster.status()
    assert len(status.orders) == orders
    assert [words in each.cause for each in status.ignored] == ([True] if words else [])


def test_annotating_every_node_takes_half_of_them_at_a_time():
    cluster = Zoned(check_cold=False)
    old = list(cluster.state.nodes)
    for node in old:
        cluster.change("nodes", node, annotations={"tidemark.dev/remove": "true"})

    assert len(cluster.status().orders) == 3
    assert (sorted(cluster.run(7).gone), cluster.homeless) == (old, [])


@pytest.mark.parametrize(
    ("conditions", "tags", "bought", "gone"),
    [
        ((Maintenance.PLANNED,), {}, 1, ["a-1"]),
        ((Maintenance.PLANNED,), {"replace-for-maintenance": "false"}, 0, []),
        ((Maintenance.PLANNED,), {"replace-for-maintenance": "never"}, 0, []),
        ((Maintenance.PLANNED, Maintenance.DRAINING), {}, 1, []),
        ((Maintenance.PLANNED, Maintenance.IN_PROGRESS), {}, 0, []),
        ((Maintenance.DRAINED,), {}, 0, []),
    ],
)
def test_planned_maintenance_moves_the_pods_unless_the_work_has_begun(
    conditions, tags, bought, gone
):
    cluster = Zoned(fields={"a": {"tags": tags}})
    cluster.change("nodes", "a-1", maintenance=conditions)

    assert sum(cluster.sizes().values()) == 6 + bought
    assert cluster.run(2).gone == gone


def test_the_reason_of_a_maintenance_condition_is_its_orders_why():
    condition = Condition("MaintenancePlanned", "True", "FirmwareUpgrade")
    seen = node_fact(WireNode(status=NodeStatus(conditions=(condition,))))
    cluster = Zoned()
    cluster.change(
        "nodes", "a-1", maintenance=seen.maintenance, maintenance_reason=seen.maintenance_reason
    )

    assert [each.why for each in cluster.status().orders] == ["FirmwareUpgrade"]


def test_a_node_that_is_being_worked_on_is_neither_scaled_down_nor_repaired():
    cluster = Zoned(fields={"a": {"tags": {"repair": "true"}}}, check_cold=False)
    cluster.drop("pods", *cluster.state.pods_on["a-1"])
    cluster.change("nodes", "a-1", maintenance=(Maintenance.IN_PROGRESS,), ready=False)
    cluster.wait(minutes(25))
    assert cluster.removed() == []

    cluster.change("nodes", "a-1", maintenance=())
    assert cluster.removed() == ["a-1"]


def test_a_new_node_that_announces_maintenance_too_does_not_start_an_endless_chain():
    cluster = Zoned(fields={"b": {"max_size": 2}, "c": {"max_size": 2}})
    cluster.change("nodes", "a-1", maintenance=(Maintenance.PLANNED,))
    for _ in range(3):
        cluster.launch()
        cluster.boot(maintenance=(Maintenance.PLANNED,))
        cluster.drain()

    assert cluster.gone == ["a-1"]
    assert ["an hour old" in each.cause for each in cluster.status().ignored] == [True]


def test_orders_tell_of_a_stale_view_and_a_zone_is_cancelled_by_its_name():
    cluster = Zoned()
    cluster.order("evacuate", ZONE_A)
    assert cluster.status().view_fresh

    cluster.now += minutes(1)
    cluster.cancel("a")

    assert (cluster.status().view_fresh, phases(cluster)) == (False, [("evacuate", "cancelled")])


def test_a_restore_neither_loses_an_order_nor_brings_back_a_cancelled_one():
    cluster = Zoned()
    cancelled = cluster.order("remove", "b-3")
    backup = reloaded(cluster.state)
    cluster.cancel(cancelled.id)
    standing = cluster.order("evacuate", ZONE_A)
    known, cluster.state = orders_in(cluster.state), backup

    cluster.append(*repairs(backup, known, 99, {}, voids_intents=True))

    assert cluster.state.evacuations.orders() == [standing]
    assert list(repairs(backup, known, 99, {}, voids_intents=False)) == []


@pytest.mark.parametrize(("is_lifted", "size"), [(False, 2), (True, 3)])
def test_without_sql_a_zone_stays_closed_unless_the_annotation_says_grow_only(is_lifted, size):
    before, outage = Zoned(), Zoned()
    before.order("evacuate", ZONE_A)
    outage.append(*OutageMemory().updated(before.state).as_new_log(Settings()))
    outage.append(PauseAnnotated(Pause("", grow_only=True) if is_lifted else None))
    outage.pods(shape(cpu=3, app="database", node_selector=in_zone("a")))

    assert outage.sizes() == {"a": size, "b": 2, "c": 2}
