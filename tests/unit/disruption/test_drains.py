import pytest
from msgspec.structs import replace

from events.cluster import AttachLimits, Budget, Pod, PodPhase, Volume, VolumeClaim
from events.groups import MachinePhase
from events.intents import FLOOR
from events.reasons import BudgetBlocks, NoRoom, PodBlocks, PodRule, Unneeded
from events.shapes import JOB_INDEX, REPLICA_NAME, Taint, Toleration, Unmodelled
from services.cluster.readiness import Usability
from services.disruption.rules import Method
from tests.unit.builders import HOST, Cluster, minutes, near, resources, selector, shape, spread


def two_nodes():
    cluster = Cluster()
    return cluster, *cluster.group(nodes=2)


@pytest.mark.parametrize(
    ("fields", "rule", "stops_a_roll"),
    [
        ({}, None, False),
        ({"controller": "Node"}, None, False),
        ({"controller": "DaemonSet", "local_storage": True}, None, False),
        ({"controller": "", "safe_to_evict": "true", "local_storage": True}, None, False),
        ({"controller": "", "priority": -11}, None, False),
        ({"safe_to_evict": "false"}, PodRule.NOT_SAFE_TO_EVICT, True),
        ({"safe_to_evict": "false", "priority": -11}, PodRule.NOT_SAFE_TO_EVICT, True),
        ({"safe_to_evict": "on-completion"}, PodRule.AWAITS_COMPLETION, True),
        ({"controller": ""}, PodRule.NO_CONTROLLER, True),
        (
            {"unmodelled": (Unmodelled.DEVICE_CLAIM,), "safe_to_evict": "true"},
            PodRule.UNMODELLED,
            True,
        ),
        ({"controller": "Rollout"}, PodRule.CUSTOM_CONTROLLER, False),
        ({"namespace": "kube-system"}, PodRule.SYSTEM_POD, False),
        ({"local_storage": True}, PodRule.LOCAL_STORAGE, False),
    ],
)
def test_which_pods_keep_their_node(fields, rule, stops_a_roll):
    cluster, node, _ = two_nodes()
    [pod] = cluster.pods(shape(**fields), on=node)
    cluster.request_removal(node, FLOOR, Unneeded(0))

    assert cluster.drain_objection(node) == (rule and PodBlocks(pod, rule))
    assert bool(cluster.drain_objection(node, method=Method.ROLL)) == stops_a_roll


def test_a_system_pod_stops_blocking_once_it_is_an_hour_old():
    cluster, node, _ = two_nodes()
    cluster.pods(shape(namespace="kube-system"), on=node)
    cluster.now += minutes(60)

    assert cluster.drain_objection(node) is None


def test_a_spent_budget_stops_scale_down_even_for_a_safe_pod_but_a_roll_may_wait():
    cluster, node, _ = two_nodes()
    [pod] = cluster.pods(shape(safe_to_evict="true"), on=node)
    cluster.budget(0, app="web")

    assert cluster.drain_objection(node) == BudgetBlocks(pod, "default/budget")
    assert cluster.drain_objection(node, method=Method.ROLL) is None


def test_a_pod_under_two_budgets_can_never_be_evicted():
    cluster, node, _ = two_nodes()
    [pod] = cluster.pods(on=node)
    cluster.budget(9, "default/one", app="web")
    cluster.budget(9, "default/all")

    assert cluster.drain_objection(node, method=Method.ROLL) == PodBlocks(pod, PodRule.TWO_BUDGETS)


def test_a_budget_may_select_one_replica_of_a_stateful_set():
    cluster, node, _ = two_nodes()
    _, second = cluster.pods(shape(controller="StatefulSet"), 2, on=node)
    one_replica = selector(**{REPLICA_NAME: second.removeprefix("default/")})
    cluster.put("budgets", Budget("default/leader", one_replica, 0))

    assert cluster.drain_objection(node) == BudgetBlocks(second, "default/leader")


@pytest.mark.parametrize(("index", "is_kept"), [(0, True), (1, False)])
def test_a_budget_may_select_one_index_of_a_job(index, is_kept):
    cluster, node, _ = two_nodes()
    cluster.pods(job := shape(controller="Job", safe_to_evict="true"), on=node)
    name = f"default/train-{index}-x7k2p"
    cluster.put("pods", Pod(name, job.name, cluster.now, node, PodPhase.BOUND))
    cluster.put("budgets", Budget("default/leader", selector(**{JOB_INDEX: "0"}), 0))

    assert isinstance(cluster.drain_objection(node), BudgetBlocks) == is_kept


@pytest.mark.parametrize(
    ("controller", "allowed", "is_stuck"), [("", 1, True), ("", 2, False), ("Job", 1, False)]
)
def test_pods_that_nothing_replaces_are_not_evicted_in_turns(controller, allowed, is_stuck):
    cluster, node, _ = two_nodes()
    cluster.pods(shape(controller=controller, safe_to_evict="true"), 2, on=node)
    cluster.budget(allowed, app="web")

    assert isinstance(cluster.drain_objection(node), BudgetBlocks) == is_stuck


def test_a_pod_that_the_log_has_not_seen_yet_needs_room_too():
    cluster, node, other = two_nodes()
    cluster.pods(shape(3), on=other)
    late = shape(2, app="late")
    pods = [(Pod("default/late", late.name, cluster.now, node), late)]

    found = cluster.drain_objection(node, pods)
    assert found == NoRoom("default/late")


def test_other_open_removals_have_first_call_on_the_room():
    cluster, node, other = two_nodes()
    cluster.node("spare")
    [pod] = cluster.pods(shape(3), on=node)
    cluster.pods(shape(3), on=other)
    assert cluster.drain_objection(node) is None

    cluster.request_removal(other, FLOOR, Unneeded(0))
    assert cluster.drain_objection(node) == NoRoom(pod)


@pytest.mark.parametrize(
    ("honors_taints", "tolerations", "is_stuck"),
    [(False, (), True), (True, (), False), (True, (Toleration(operator="Exists"),), True)],
)
def test_a_draining_node_still_counts_as_an_empty_domain(honors_taints, tolerations, is_stuck):
    cluster, *nodes = two_nodes()
    evenly = spread(HOST, "web", honors_taints=honors_taints)
    for node in nodes:
        cluster.pods(shape(spread=evenly, tolerations=tolerations), on=node)

    assert bool(cluster.drain_objection(nodes[0])) == is_stuck


def test_pods_that_seek_each_other_move_together():
    cluster, node, _ = two_nodes()
    cluster.pods(shape(2, affinity=near(HOST, app="cache")), on=node)
    cluster.pods(shape(app="cache"), on=node)

    assert cluster.drain_objection(node) is None


def test_a_pod_cannot_move_to_a_node_that_has_no_attachment_left():
    cluster, node, other = two_nodes()
    for name, home in (("one", node), ("two", other)):
        cluster.put("volumes", Volume(name, "csi"))
        cluster.put("volume_claims", VolumeClaim(f"default/{name}", name))
        cluster.pods(on=home, volume_claims=(f"default/{name}",))
    assert cluster.drain_objection(node) is None

    cluster.put("attach_limits", AttachLimits(other, {"csi": 1}))
    assert isinstance(cluster.drain_objection(node), NoRoom)


@pytest.mark.parametrize(
    ("fields", "usable"),
    [
        ({}, True),
        ({"taints": (Taint("dedicated"),)}, True),
        ({"ready": False}, False),
        ({"taints": (Taint("cni"),)}, False),
        ({"allocatable": resources(4, 16)}, False),
    ],
)
def test_a_node_is_usable_once_it_is_ready_untainted_and_has_its_gpus(fields, usable):
    cluster = Cluster(startup_taint=("cni",))
    cluster.group(nodes=1, extra={"nvidia.com/gpu": 1})
    name, state = cluster.join(cluster.machine(), **fields), cluster.state

    assert Usability(state, "a").is_usable(state.machines[name], state.nodes[name]) == usable


def test_a_deleted_node_that_lingers_on_a_finalizer_spends_no_disruption_budget():
    cluster = Cluster()
    idle, busy, stuck = cluster.group(nodes=3)
    cluster.pods(shape(0.2), on=idle)
    cluster.pods(shape(2.5, app="other"), on=busy)
    cluster.pods(shape(0.2), on=stuck)
    cluster.budget(1, app="web")
    cluster.change("nodes", stuck, deleting=True)

    cluster.wait(minutes(11))

    assert cluster.removed() == [idle]


def test_no_drain_counts_on_a_machine_that_is_going_from_a_group_not_yet_adopted():
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    [pod] = cluster.pods(on=node)
    cluster.put("groups", replace(cluster.state.groups["a"], name="b"))
    other = cluster.join(cluster.machine("b"))
    assert cluster.drain_objection(node) is None

    cluster.change("machines", other, phase=MachinePhase.GOING)

    assert cluster.drain_objection(node) == NoRoom(pod)
