import random

import pytest
from msgspec.structs import replace

from events.apis import ApiStatus, OptionalApi
from events.cluster import PodPhase
from events.gangs import GangApi, GangLack, GangRef, GangShort, PodGroup
from events.groups import LaunchFailure
from events.reasons import Closed, Closure, Need, Needed, PodBlocks, PodRule, Rejection
from events.shapes import PodClaim, Unmodelled
from events.verdicts import ShapeRefused
from services.decider.steps import StepBudget
from services.disruption.rules import Method
from tests.unit.builders import (
    HOST,
    ZONE,
    Cluster,
    minutes,
    near,
    of_kind,
    seconds,
    selector,
    shape,
)
from tests.unit.claims import DeviceCluster


def member(name="train", cpu=3, api=GangApi.VOLCANO, part="", replica="", **fields):
    return shape(cpu, app=name, gang=GangRef(api, f"{api}:default/{name}", part, replica), **fields)


def declare(cluster, name="train", min_count=4, api=GangApi.VOLCANO, **fields):
    cluster.put("pod_groups", PodGroup(f"{api}:default/{name}", min_count, **fields))
    cluster.put("apis", OptionalApi(api.value, ApiStatus.SERVED, "v1"))


def gang(cluster, name="train", pods=4, min_count=None, **fields):
    declare(cluster, name, min_count or pods)
    return cluster.pods(member(name, **fields), pods)


def verdict(cluster, pod):
    cluster.settle()
    return cluster.state.verdicts.unplaceable.get(cluster.state.pods[pod].subject)


@pytest.mark.parametrize(
    ("pods", "min_count", "max_size", "bought"),
    [(4, 4, 4, 4), (4, 4, 3, 0), (8, 4, 6, 6), (8, 4, 3, 0), (3, 4, 9, 0), (4, 1, 3, 3)],
)
def test_a_gang_gets_nodes_only_if_enough_of_its_pods_would_fit(pods, min_count, max_size, bought):
    cluster = Cluster()
    cluster.group(max_size=max_size)
    gang(cluster, pods=pods, min_count=min_count)

    assert cluster.floors() == {"a": bought}


def test_a_gang_that_is_left_out_says_how_short_it_is_and_is_bought_for_once_it_can_be():
    cluster = Cluster()
    cluster.group(max_size=3)
    [pod, *_] = gang(cluster)

    assert verdict(cluster, pod).gang == GangShort("default/train", GangLack.ROOM, 4, missing=1)
    assert verdict(cluster, pod).rejections == (Rejection(Closed(Closure.AT_MAXIMUM), ("a",)),)

    cluster.change("groups", "a", max_size=4)
    assert (cluster.floors(), verdict(cluster, pod)) == ({"a": 4}, None)


def test_a_gang_may_span_groups_and_free_nodes():
    cluster = Cluster()
    cluster.group("a", nodes=1, max_size=2)
    cluster.group("b", max_size=2)
    gang(cluster)

    assert cluster.floors() == {"a": 2, "b": 2}


def zonal_groups(cluster, most_in_y=4):
    """The cheaper group is too small for four workers."""
    cluster.group("x", max_size=2, labels={ZONE: "x"}, zones=("x",))
    cluster.group("y", max_size=most_in_y, cpu=5, labels={ZONE: "y"}, zones=("y",))


@pytest.mark.parametrize(("most_in_y", "bought"), [(4, 4), (3, 0)])
def test_a_gang_that_must_share_a_zone_gets_one_that_can_hold_it(most_in_y, bought):
    cluster = Cluster()
    zonal_groups(cluster, most_in_y)
    gang(cluster, affinity=near(ZONE, app="train"))
    cluster.pods(shape(cpu=3, node_selector=selector(group="x")))

    assert cluster.floors() == {"x": 1, "y": bought}


def test_of_two_gangs_that_would_each_get_a_part_the_older_gets_all():
    cluster = Cluster()
    cluster.group(max_size=5)
    [older, *_] = gang(cluster, "older", 3)
    cluster.now += seconds(1)
    [newer, *_] = gang(cluster, "newer", 3, cpu=4)
    cluster.pods(shape(cpu=3))

    assert cluster.floors() == {"a": 4}
    assert (verdict(cluster, older), verdict(cluster, newer).gang.missing) == (None, 2)


@pytest.mark.parametrize(("priority", "floor"), [(1, 1), (0, 4)])
def test_only_a_pod_of_higher_priority_goes_before_a_gang(priority, floor):
    cluster = Cluster()
    cluster.group(max_size=4)
    cluster.pods(shape(cpu=3, priority=priority))
    gang(cluster)

    assert cluster.floors() == {"a": floor}


@pytest.mark.parametrize("phase", [PodPhase.WAITING, PodPhase.GATED])
def test_members_that_the_scheduler_has_not_marked_count_unless_they_are_gated(phase):
    cluster = Cluster()
    cluster.group()
    declare(cluster)
    cluster.pods(member(cpu=4))
    cluster.pods(member(), 3, phase=phase)

    assert cluster.floors() == {"a": 4 if phase is PodPhase.WAITING else 0}


def test_members_that_run_or_have_succeeded_count():
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    declare(cluster, succeeded=2)
    cluster.pods(member(), on=node)
    cluster.pods(member())

    assert cluster.floors() == {"a": 2}


@pytest.mark.parametrize(("by_task", "floor"), [({}, 4), ({"launcher": 1}, 0)])
def test_a_task_with_a_minimum_of_its_own_cannot_be_made_up_for(by_task, floor):
    cluster = Cluster()
    cluster.group()
    declare(cluster, by_task=by_task)
    cluster.pods(member(cpu=64, gang_task="launcher"))
    cluster.pods(member(gang_task="worker"), 4)

    assert cluster.floors() == {"a": floor}


def test_each_replica_of_a_workloads_pod_group_is_a_gang():
    cluster = Cluster()
    cluster.group(max_size=3)
    declare(cluster, min_count=0, api=GangApi.WORKLOAD, by_part={"workers": 2})
    for replica in "01":
        cluster.pods(member(api=GangApi.WORKLOAD, part="workers", replica=replica), 2)

    assert cluster.floors() == {"a": 2}


@pytest.mark.parametrize(
    ("api", "status", "at_first", "later"),
    [
        (GangApi.VOLCANO, None, 0, 0),
        (GangApi.VOLCANO, ApiStatus.SERVED, 0, 2),
        (GangApi.POD_GROUP, ApiStatus.SERVED, 0, 0),
        (GangApi.COSCHEDULING, ApiStatus.ABSENT, 2, 2),
        (GangApi.POD_GROUP, ApiStatus.FORBIDDEN, 2, 2),
    ],
)
def test_pods_wait_for_their_pod_group_only_if_it_can_come(api, status, at_first, later):
    cluster = Cluster()
    cluster.group()
    if status:
        cluster.put("apis", OptionalApi(api.value, status))
    cluster.pods(member(api=api), 2)

    assert cluster.floors() == {"a": at_first}
    cluster.wait(seconds(31))
    assert cluster.floors() == {"a": later}


def test_a_cancelled_gang_whose_pod_group_goes_before_its_pods_gets_no_node():
    cluster = Cluster()
    cluster.group(max_size=3)
    [pod, *_] = gang(cluster)
    cluster.wait(minutes(5))

    cluster.drop("pod_groups", *cluster.state.pod_groups)
    cluster.wait(minutes(5))

    assert (cluster.floors(), verdict(cluster, pod).gang.lacks) == ({"a": 0}, GangLack.POD_GROUP)


def test_a_pod_group_with_a_topology_constraint_is_set_aside():
    cluster = Cluster()
    cluster.group()
    declare(cluster, unmodelled=True)
    [pod, *_] = cluster.pods(member(), 4)

    assert (verdict(cluster, pod).unmodelled, cluster.floors()) == (Unmodelled.POD_GROUP, {"a": 0})


def test_a_gang_gets_no_node_while_a_member_s_device_claim_cannot_be_allocated():
    cluster = DeviceCluster()
    cluster.group()
    declare(cluster)
    cluster.pods(member(device_claims=(PodClaim("gpu", template="default/missing"),)))
    [pod, *_] = cluster.pods(member(), 3)

    assert (cluster.floors(), verdict(cluster, pod).gang.missing) == ({"a": 0}, 1)


def half_delivered():
    cluster = Cluster(scale_down_unneeded_time=minutes(1), scale_down_delay_after_add=minutes(0))
    cluster.group()
    gang(cluster)
    cluster.settle()
    cluster.resize()
    return cluster, [cluster.join(cluster.machine()) for _ in range(2)]


def test_the_first_nodes_stay_unused_and_unblamed_while_the_rest_come():
    cluster, first = half_delivered()
    slow = [cluster.machine() for _ in range(2)]

    said = cluster.wait(minutes(12))
    assert [cluster.state.verdicts.kept[node] for node in first] == [Needed(Need.RECEIVES_PODS)] * 2
    for machine in slow:
        cluster.join(machine)
    said += cluster.wait(seconds(30))

    assert (of_kind(said, ShapeRefused), cluster.removed(), cluster.floors()) == ([], [], {"a": 4})


def test_the_first_nodes_go_once_the_rest_cannot_come():
    cluster, first = half_delivered()
    cluster.change("groups", "a", failure=LaunchFailure("1", "no capacity"))
    cluster.settle()
    cluster.resize()

    cluster.wait(minutes(4))

    assert sorted(cluster.removed()) == first


def test_another_group_makes_up_for_what_one_could_not_deliver():
    cluster, _ = half_delivered()
    cluster.group("b")
    cluster.change("groups", "a", failure=LaunchFailure("1", "no capacity"))

    assert cluster.floors() == {"a": 2, "b": 2}


@pytest.mark.parametrize(
    ("min_count", "method", "is_kept"),
    [
        (2, Method.SCALE_DOWN, True),
        (2, Method.CONSOLIDATION, True),
        (2, Method.ROLL, False),
        (2, Method.REPAIR, False),
        (1, Method.SCALE_DOWN, False),
        (None, Method.SCALE_DOWN, True),
    ],
)
def test_no_saving_evicts_a_member_of_a_gang(min_count, method, is_kept):
    cluster = Cluster()
    nodes = cluster.group(nodes=2)
    if min_count:
        declare(cluster, min_count=min_count)
    [[pod], _] = (cluster.pods(member(cpu=1, safe_to_evict="true"), on=node) for node in nodes)

    kept = PodBlocks(pod, PodRule.GANG_MEMBER) if is_kept else None
    assert cluster.drain_objection(nodes[0], method=method) == kept


@pytest.mark.parametrize("seed", range(12))
def test_what_is_bought_is_for_whole_gangs_however_few_the_steps(seed):
    rng = random.Random(seed)
    cluster = Cluster(steps=StepBudget(*[rng.choice([2000, 5000, 300_000])] * 4))
    for name in "ab":
        cluster.group(name, max_size=rng.randint(2, 9))
    gangs = {f"gang-{number}": rng.randint(2, 7) for number in range(5)}
    for name, size in gangs.items():
        pods = member(name, anti_affinity=near(HOST, app=name) if rng.random() < 0.5 else ())
        declare(cluster, name, size)
        cluster.pods(pods, size - 1)
        cluster.pods(replace(pods, grace_seconds=1))

    cluster.wait(seconds(60))

    state = cluster.state
    short = {each.gang.name.partition("/")[2] for each in state.verdicts.unplaceable.values()}
    bought = sum(cluster.floors().values())
    assert bought == sum(size for name, size in gangs.items() if name not in short)
    room = sum(group.max_size for group in state.groups.values()) - bought
    assert all(gangs[name] > room for name in short)
