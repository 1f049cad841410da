import pytest

from events import intents, outcomes
from events.cluster import AddedRequests, PodPhase, StorageClass, Volume, VolumeClaim
from events.groups import Group, MachinePhase
from events.intents import FLOOR, Claim, ClaimKind, ClaimTaken, FloorRaised
from events.observations import ViewConfirmed, WatcherStarted
from events.reasons import Closed, Closure, Filter, Mismatch, Outbid, Rejection, Unneeded
from events.shapes import Taint, Toleration, Unmodelled
from tests.unit.builders import (
    HOST,
    SOURCES,
    ZONE,
    Cluster,
    in_zone,
    minutes,
    near,
    of_kind,
    seconds,
    selector,
    shape,
    spread,
)


def only_refusal(cluster):
    cluster.settle()
    [unplaceable] = cluster.state.verdicts.unplaceable.values()
    [rejection] = unplaceable.rejections
    return rejection.reason


def test_a_new_group_is_adopted_as_it_stands_and_released_when_it_goes():
    cluster = Cluster()
    cluster.put("groups", Group("a", 0, 9, count=3))
    assert cluster.floors() == {"a": 3}

    cluster.drop("groups", "a")
    assert cluster.floors() == {}


def test_all_groups_grow_in_one_decision_and_only_once():
    cluster = Cluster()
    for name in "abc":
        cluster.group(name)
        cluster.pods(shape(node_selector=selector(group=name)), 40)

    assert [(each.group, each.after) for each in cluster.decide().events] == [
        ("a", 10),
        ("b", 10),
        ("c", 10),
    ]
    assert len(of_kind(cluster.wait(minutes(14)), FloorRaised)) == 3


def test_growth_needs_every_list_but_no_fresh_confirmation():
    cluster = Cluster()
    cluster.group()
    cluster.pods()
    cluster.append(
        WatcherStarted(SOURCES), ViewConfirmed({"pods": cluster.now, "groups": cluster.now})
    )
    assert cluster.floors() == {"a": 0}

    cluster.confirm()
    cluster.now += minutes(5)
    assert cluster.floors() == {"a": 1}


@pytest.mark.parametrize(
    ("pod_shape", "fields"),
    [
        (shape(), {"phase": PodPhase.WAITING}),
        (shape(), {"phase": PodPhase.TERMINATING}),
        (shape(), {"volume_claims": ("default/missing",)}),
        (shape(priority=-11), {}),
        (shape(controller="DaemonSet"), {}),
        (shape(unmodelled=(Unmodelled.DEVICE_CLAIM,)), {}),
    ],
)
def test_some_pending_pods_are_not_demand(pod_shape, fields):
    cluster = Cluster()
    cluster.group()
    cluster.pods(pod_shape, **fields)

    assert cluster.floors() == {"a": 0}


def test_a_pod_waits_out_the_longer_of_its_own_delay_and_the_flag():
    cluster = Cluster(new_pod_scale_up_delay=seconds(10))
    cluster.group()
    cluster.pods(shape(scale_up_delay=seconds(30)))

    assert of_kind(cluster.wait(seconds(29)), FloorRaised) == []
    assert of_kind(cluster.wait(seconds(1)), FloorRaised)


@pytest.mark.parametrize(
    ("pod_shape", "group", "reason"),
    [
        (shape(5), {}, Mismatch(Filter.RESOURCE, "cpu")),
        (shape(1, 2**40), {}, Mismatch(Filter.RESOURCE, "memory")),
        (
            shape(extra={"ephemeral-storage": 1}),
            {},
            Mismatch(Filter.UNDECLARED, "ephemeral-storage"),
        ),
        (shape(node_selector=selector(disk="ssd")), {}, Mismatch(Filter.SELECTOR, "disk")),
        (shape(), {"taints": (Taint("spot"),)}, Mismatch(Filter.TAINT, "spot")),
        (shape(node_selector=in_zone("z")), {"zones": ("x", "y")}, Mismatch(Filter.SELECTOR, ZONE)),
        (shape(affinity=near(HOST, app="db")), {}, Mismatch(Filter.NEIGHBOURS)),
        (shape(), {"max_size": 0}, Closed(Closure.AT_MAXIMUM)),
        (shape(), {"stalled": "paused"}, Closed(Closure.STALLED, "paused")),
        (shape(), {"memory": 0}, Closed(Closure.UNKNOWN_SIZE)),
    ],
)
def test_a_pod_that_gets_no_node_has_its_reason_logged_until_it_goes(pod_shape, group, reason):
    cluster = Cluster()
    cluster.group(**group)
    pods = cluster.pods(pod_shape)
    assert only_refusal(cluster) == reason

    cluster.drop("pods", *pods)
    assert cluster.floors() == {"a": 0}
    assert cluster.state.verdicts.unplaceable == {}


def test_a_raise_records_the_groups_that_were_passed_over():
    cluster = Cluster()
    cluster.group("dear", price=2)
    cluster.group("cheap", price=1)
    cluster.group("tainted", taints=(Taint("spot"),))
    cluster.pods()

    [raised] = cluster.decide().events
    assert raised.group == "cheap"
    assert raised.reasons[1].rejections == (
        Rejection(Outbid(), ("dear",)),
        Rejection(Mismatch(Filter.TAINT, "spot"), ("tainted",)),
    )


def test_a_group_is_raised_to_its_minimum_and_never_past_its_maximum():
    cluster = Cluster()
    cluster.group(min_size=2, max_size=5)
    assert cluster.floors() == {"a": 2}

    cluster.append(ClaimTaken("a", Claim("c", ClaimKind.TOOL, 1, "tool", "")))
    cluster.pods(count=100)
    assert cluster.floors() == {"a": 4}


def test_daemon_sets_take_their_share_only_of_nodes_that_they_run_on():
    cluster = Cluster()
    cluster.group(taints=(Taint("spot"),))
    tolerant = {"tolerations": (Toleration("spot", "Exists"),)}
    cluster.daemon_set(shape(2, **tolerant), "default/tolerant")
    cluster.daemon_set(shape(1), "default/intolerant")
    cluster.pods(shape(**tolerant), 6)

    assert cluster.floors() == {"a": 3}


@pytest.mark.parametrize(
    "enlarged_by", ["a webhook", "a limit range", "an init default", "a runtime class"]
)
def test_a_daemon_set_counts_as_its_pods_will_be_after_admission(enlarged_by):
    cluster = Cluster()
    cluster.group()
    unsized = 0 if enlarged_by == "an init default" else 2
    cluster.daemon_set(shape(0), unsized={"cpu": unsized}, runtime_class="vm")
    if enlarged_by == "a webhook":
        admitted = shape(2, controller="DaemonSet", daemon_set="default/agent")
        cluster.pods(admitted, on=cluster.node("other", cordoned=True))
    elif enlarged_by in ("a limit range", "an init default"):
        cluster.put(
            "limit_ranges", AddedRequests("default/limits", {"cpu": 1000 if unsized else 2000})
        )
    else:
        cluster.put("runtime_classes", AddedRequests("vm", {"cpu": 2000}))
    cluster.pods(count=6)

    assert cluster.floors() == {"a": 3}


def test_pods_that_keep_apart_get_a_node_each():
    cluster = Cluster()
    cluster.group()
    cluster.pods(shape(0.1, anti_affinity=near(HOST, app="web")), 5)

    assert cluster.floors() == {"a": 5}


def test_pods_that_spread_over_zones_grow_each_zones_group():
    cluster = Cluster()
    for zone in "xyz":
        cluster.group(zone, labels={ZONE: zone})
    cluster.pods(shape(spread=spread(ZONE, "web", min_domains=3)), 24)

    assert cluster.floors() == {"x": 2, "y": 2, "z": 2}


def test_a_pod_gets_a_node_where_its_volume_is_or_can_be_made():
    cluster = Cluster()
    for zone in "xyz":
        cluster.group(zone, labels={ZONE: zone})
    cluster.put("volumes", Volume("disk", node_terms=(in_zone("y"),)))
    cluster.put("storage_classes", StorageClass("late", "csi", True, (in_zone("z"),)))
    cluster.put(
        "volume_claims", VolumeClaim("default/old", "disk"), VolumeClaim("default/new", "", "late")
    )
    cluster.pods(volume_claims=("default/old",))
    cluster.pods(volume_claims=("default/new",))

    assert cluster.floors() == {"x": 0, "y": 1, "z": 1}


def test_a_claim_for_one_pod_at_a_time_is_no_demand_while_another_pod_has_it():
    cluster = Cluster()
    cluster.group()
    cluster.put("volumes", Volume("disk"))
    cluster.put("volume_claims", VolumeClaim("default/data", "disk", exclusive=True))
    user = cluster.pods(on=cluster.node("other", cordoned=True), volume_claims=("default/data",))
    cluster.pods(volume_claims=("default/data",))
    assert cluster.floors() == {"a": 0}

    cluster.drop("pods", *user)
    assert cluster.floors() == {"a": 1}


@pytest.mark.parametrize(
    "not_yet",
    [
        {"ready": False},
        {"taints": (Taint("node.cluster.x-k8s.io/uninitialized"),)},
        {"taints": (Taint("cni.example/not-ready"),)},
        {"allocatable": {"cpu": 4000, "memory": 2**34, "pods": 110}},
    ],
)
def test_a_node_that_is_not_usable_yet_is_still_on_its_way(not_yet):
    cluster = Cluster()
    cluster.group(extra={"nvidia.com/gpu": 1})
    cluster.pods(shape(extra={"nvidia.com/gpu": 1}))
    cluster.settle()
    cluster.join(cluster.machine(), **not_yet)

    assert of_kind(cluster.wait(seconds(20)), FloorRaised) == []
    assert cluster.state.verdicts.unplaceable == {}


def test_pods_on_a_machine_that_is_going_count_on_its_replacement():
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    cluster.pods(count=4, on=node)
    cluster.change("machines", node, phase=MachinePhase.GOING)
    assert cluster.floors() == {"a": 1}

    cluster.pods()
    assert cluster.floors() == {"a": 2}


def test_a_machine_holds_its_slot_until_its_deletion_is_recorded_however_it_looks():
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    cluster.request_removal(node, FLOOR, Unneeded(0))
    cluster.change("machines", node, phase=MachinePhase.GOING)
    cluster.pods()

    assert cluster.floors() == {"a": 2}


def test_a_deleted_machine_holds_no_slot_even_before_it_is_seen_going():
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    request = cluster.request_removal(node, FLOOR, Unneeded(0))
    cluster.delete(request)
    cluster.append(outcomes.RemovalFinished("a", request.id))
    cluster.pods()

    assert cluster.floors() == {"a": 1}


def test_demand_that_hides_in_a_rolls_surge_raises_the_floor():
    cluster = Cluster()
    [old] = cluster.group(nodes=1)
    cluster.change("machines", old, outdated=True)
    cluster.pods(count=3, on=old)
    cluster.append(ClaimTaken("a", Claim("c", ClaimKind.ROLL, 1, "roller", "")))
    surge = cluster.join(cluster.machine())
    cluster.pods(on=surge)
    assert cluster.floors() == {"a": 1}

    cluster.pods(on=surge)
    assert cluster.floors() == {"a": 2}


def test_a_contested_group_takes_no_demand_for_ten_minutes():
    cluster = Cluster()
    cluster.group()
    cluster.pods()
    for attempt in "123":
        assert cluster.floors() == {"a": 1}
        cluster.resize()
        cluster.append(outcomes.ForeignWriteSeen("a", attempt, 1, 0, "gitops", cluster.now))

    assert only_refusal(cluster) == Closed(Closure.CONTESTED, "gitops")
    assert of_kind(cluster.wait(minutes(9)), FloorRaised) == []
    assert of_kind(cluster.wait(minutes(1)), FloorRaised)


def test_a_hold_never_blocks_growth():
    cluster = Cluster()
    cluster.group()
    cluster.append(intents.HoldPlaced("a", intents.Hold("rollout")))
    cluster.pods()

    assert cluster.floors() == {"a": 1}


@pytest.mark.parametrize(("phase", "floor"), [(PodPhase.WAITING, 3), (PodPhase.GATED, 1)])
def test_a_refused_pods_twins_count_before_the_scheduler_gets_to_them(phase, floor):
    cluster = Cluster()
    cluster.group()
    cluster.pods(count=1)
    cluster.pods(count=11, phase=phase)
    cluster.pods(shape(app="other"), count=8, phase=phase)

    assert cluster.floors() == {"a": floor}


@pytest.mark.parametrize(("refused", "floor"), [(9, 3), (10, 5)])
def test_in_a_burst_the_schedulers_whole_queue_counts(refused, floor):
    cluster = Cluster()
    cluster.group()
    cluster.pods(count=refused)
    cluster.pods(shape(app="other"), count=8, phase=PodPhase.WAITING)

    assert cluster.floors() == {"a": floor}
