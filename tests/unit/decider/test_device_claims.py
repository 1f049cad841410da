import pytest
from msgspec.structs import replace

from events.cluster import PodPhase
from events.devices import DeviceClass, DeviceConstraint
from events.hints import NominationRightChecked
from events.reasons import DeviceCause, Filter, NoRoom
from services.decider.steps import StepBudget
from services.scheduling.devices import selectors
from services.scheduling.snapshot import Snapshot
from tests.unit.builders import minutes, selector, shape
from tests.unit.claims import DRIVER, DeviceCluster, asking, exactly, gpus, milli, pool, where
from tests.unit.decider import move_builders

EIGHT, ONE = pool(gpus(8, model="a")), asking(exactly())
SHAREABLE = pool(gpus(2, fields={"capacity": milli(memory=10), "allows_multiple": True}))
TWO_MODELS = pool(gpus(4, model="a"), gpus(4, 4, model="b"))
A, B = "it.model == 'a'", "it.model == 'b'"


def verdict(cluster):
    cluster.settle()
    [unplaceable] = cluster.state.verdicts.unplaceable.values()
    return unplaceable


@pytest.mark.parametrize(
    ("content", "pods", "nodes"),
    [
        (EIGHT, [(ONE, 17)], 3),
        (EIGHT, [(asking(exactly(3)), 8), (asking(exactly(2)), 4)], 4),
        (EIGHT, [(asking(exactly(5)), 4), (ONE, 12)], 4),
        (EIGHT, [(asking(exactly(None)), 2), (ONE, 1)], 3),
        (EIGHT, [(asking(exactly(None, admin_access=True)), 3), (ONE, 8)], 1),
        (TWO_MODELS, [(asking(exactly(1, A)), 12), (asking(exactly(2, B)), 6)], 3),
        (TWO_MODELS, [(asking([exactly(1, A), exactly(1, B)]), 16)], 2),
        (
            TWO_MODELS,
            [
                (asking(exactly(3), constraints=[DeviceConstraint(f"{DRIVER}/model")]), 6),
                (asking(exactly(2)), 1),
            ],
            3,
        ),
        (SHAREABLE, [(asking(exactly(capacity=milli(memory=n))), 6) for n in (6, 4)], 3),
    ],
)
def test_pending_claims_get_the_fewest_nodes_and_only_once(content, pods, nodes):
    cluster = DeviceCluster()
    cluster.group("plain")
    cluster.gpu_group("gpu", content)
    for spec, count in pods:
        cluster.pods(cluster.claiming(spec), count)

    assert cluster.floors() == {"plain": 0, "gpu": nodes}
    cluster.resize("gpu")
    assert cluster.floors() == {"plain": 0, "gpu": nodes}
    assert not cluster.state.verdicts.unplaceable


def test_each_claim_gets_the_group_whose_devices_meet_its_selector():
    cluster = DeviceCluster()
    cluster.gpu_group("a", EIGHT)
    cluster.gpu_group("b", pool(gpus(2, model="b")))
    cluster.gpu_group("unlabelled", pool(gpus(8)))
    cluster.pods(cluster.claiming(asking(exactly(1, A))), 9)
    cluster.pods(cluster.claiming(asking(exactly(1, B))), 5)

    assert cluster.floors() == {"a": 2, "b": 3, "unlabelled": 0}


def test_free_devices_are_used_before_a_node_is_added():
    cluster = DeviceCluster()
    [node], pod_shape = cluster.gpu_group("a", EIGHT, 1), cluster.claiming(ONE)
    cluster.running(cluster.claiming(asking(exactly(5))), node, *range(5))
    cluster.running(pod_shape, node, 5, admin_access=True)
    cluster.pods(pod_shape, 3)
    assert cluster.floors() == {"a": 1}

    cluster.pods(pod_shape)
    assert cluster.floors() == {"a": 2}


def test_a_nominated_pod_keeps_devices_that_it_has_yet_to_be_given():
    cluster = DeviceCluster()
    [node], pod_shape = cluster.gpu_group("a", pool(gpus(1)), 1), cluster.claiming(ONE)
    cluster.pods(pod_shape, on=node, phase=PodPhase.NOMINATED)
    assert cluster.floors() == {"a": 1}

    cluster.pods(pod_shape, on=node, phase=PodPhase.NOMINATED)
    assert cluster.floors() == {"a": 2}


def test_a_daemon_set_takes_its_devices_on_each_new_node():
    cluster = DeviceCluster()
    cluster.gpu_group("a", EIGHT)
    cluster.daemon_set(cluster.claiming(asking(exactly(4)), app="agent"))
    cluster.pods(cluster.claiming(ONE), 12)

    assert cluster.floors() == {"a": 3}


def test_a_group_is_rejected_with_the_request_and_the_selector_that_it_does_not_meet():
    cluster = DeviceCluster()
    cluster.gpu_group("a", EIGHT)
    cluster.pods(cluster.claiming(asking(exactly(1, A), exactly(1, B))))

    [rejection] = verdict(cluster).rejections
    why = rejection.reason.devices
    assert (rejection.reason.filter, why.cause) == (Filter.DEVICE, DeviceCause.SELECTOR)
    assert (why.claim, why.request, why.selector) == ("gpu", "r1", where(B))


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (exactly(1, "it.absent == 1"), DeviceCause.NO_ATTRIBUTE),
        (exactly(1, "isURL(it.model)"), DeviceCause.UNSUPPORTED),
        (exactly(1, "[1].all(a, [1].all(b, [1].all(c, a == b)))"), DeviceCause.TOO_COSTLY),
        (replace(exactly(), device_class="unknown"), DeviceCause.NO_CLASS),
    ],
)
def test_a_bad_claim_sets_its_pod_aside_and_no_other(request_, cause):
    cluster = DeviceCluster()
    cluster.gpu_group("a", EIGHT, 1)
    cluster.pods(cluster.claiming(asking(request_)), 20)
    cluster.pods(cluster.claiming(ONE), 9)

    assert cluster.floors() == {"a": 2}
    assert verdict(cluster).devices.cause is cause


def test_a_selector_does_not_fail_on_nodes_that_its_pod_never_reaches():
    cluster = DeviceCluster()
    cluster.gpu_group("old", pool(gpus(8)), 1)
    cluster.gpu_group("new", EIGHT)
    cluster.pods(cluster.claiming(asking(exactly(1, A)), node_selector=selector(group="new")))

    assert cluster.floors() == {"old": 1, "new": 1}


def test_a_pod_gets_its_node_once_its_template_and_its_class_are_there():
    cluster = DeviceCluster()
    cluster.gpu_group("a", EIGHT)
    cluster.pods(cluster.claiming(ONE))
    [template] = cluster.state.claim_templates.values()
    cluster.drop("claim_templates", template.name)
    assert verdict(cluster).devices.cause is DeviceCause.NO_TEMPLATE

    cluster.put("claim_templates", template)
    cluster.put("device_classes", DeviceClass("gpu", ("false",)))
    assert verdict(cluster).rejections[0].reason.devices.selector == "false"

    cluster.put("device_classes", DeviceClass("gpu"))
    assert cluster.floors() == {"a": 1}


def test_pods_that_share_a_claim_get_one_node_however_many_they_are():
    cluster = DeviceCluster()
    cluster.gpu_group("a", pool(gpus(1)), cpu=4)
    cluster.pods(cluster.sharing(ONE), 9)

    assert cluster.decide().events[0].after == 1
    cluster.settle()
    cluster.resize()
    assert cluster.floors() == {"a": 1}
    assert verdict(cluster).rejections[0].reason.devices.cause is DeviceCause.ELSEWHERE


def test_no_node_is_added_for_a_pod_whose_claim_is_allocated_on_a_full_one():
    cluster = DeviceCluster()
    [node], pod_shape = cluster.gpu_group("a", EIGHT, 1, cpu=1), cluster.sharing(ONE)
    cluster.running(pod_shape, node, 0)
    cluster.pods(pod_shape)

    assert cluster.floors() == {"a": 1}
    assert verdict(cluster).rejections[0].reason.devices.cause is DeviceCause.ELSEWHERE


def test_new_nodes_stop_where_the_devices_of_the_network_run_out():
    cluster = DeviceCluster()
    cluster.group("far", cpu=1)
    cluster.group("near", cpu=1)
    cluster.publish("", pool(gpus(3)), node_terms=(selector(group="near"),))
    cluster.pods(cluster.claiming(ONE), 5)

    assert cluster.floors() == {"far": 0, "near": 3}
    cluster.resize("near")
    assert cluster.floors() == {"far": 0, "near": 3}


@pytest.mark.parametrize(("wanted", "goes"), [(2, True), (3, False)])
def test_a_node_goes_only_if_its_pods_find_devices_elsewhere(wanted, goes):
    cluster = DeviceCluster()
    quiet, busy = cluster.gpu_group("a", EIGHT, 2)
    cluster.running(cluster.claiming(asking(exactly(6))), busy, *range(6))
    pod = cluster.running(cluster.claiming(asking(exactly(wanted)), cpu=60), quiet, *range(wanted))

    assert cluster.drain_objection(quiet) == (None if goes else NoRoom(pod))
    cluster.wait(minutes(25))
    assert cluster.removed() == [quiet] * goes


def test_two_drains_do_not_count_on_the_same_device():
    cluster = DeviceCluster()
    *quiet, busy = cluster.gpu_group("a", pool(gpus(3)), 3)
    cluster.running(cluster.claiming(asking(exactly(2))), busy, 0, 1)
    for node in quiet:
        cluster.running(cluster.claiming(ONE), node, 0)

    cluster.wait(minutes(25))
    assert len(cluster.removed()) == 1


def test_a_named_claim_moves_with_its_pod_unless_another_pod_has_it_too():
    cluster = DeviceCluster()
    (node, _), pod_shape = cluster.gpu_group("a", EIGHT, 2), cluster.sharing(ONE)
    first = cluster.running(pod_shape, node, 0)
    assert cluster.drain_objection(node) is None

    cluster.running(pod_shape, node, 0)
    assert cluster.drain_objection(node) == NoRoom(first)


def test_a_pod_stays_if_its_replacement_could_get_no_claim():
    cluster = DeviceCluster()
    node, _ = cluster.gpu_group("a", EIGHT, 2)
    pod = cluster.running(cluster.claiming(ONE), node, 0)
    cluster.drop("claim_templates", *cluster.state.claim_templates)

    assert cluster.drain_objection(node) == NoRoom(pod)


def test_a_pod_stays_if_its_selector_would_fail_on_any_node_that_it_may_use():
    cluster = DeviceCluster()
    node, _ = cluster.gpu_group("a", EIGHT, 2)
    pod = cluster.running(cluster.claiming(asking(exactly(1, A))), node, 0)
    assert cluster.drain_objection(node) is None

    cluster.gpu_group("old", pool(gpus(1)), 1)
    assert cluster.drain_objection(node) == NoRoom(pod)


def test_a_selector_fails_even_on_nodes_that_another_claim_of_the_pod_rules_out():
    cluster = DeviceCluster()
    [node], shared = cluster.gpu_group("a", EIGHT, 1), cluster.sharing(ONE)
    cluster.gpu_group("old", pool(gpus(1)), 1)
    cluster.running(shared, node, 0)
    [own] = cluster.claiming(asking(exactly(1, A))).device_claims
    cluster.pods(shape(device_claims=(*shared.device_claims, replace(own, name="own"))))

    why = verdict(cluster).devices
    assert (why.cause, why.claim) == (DeviceCause.NO_ATTRIBUTE, "own")


def test_an_evicted_pod_gives_back_its_device_of_the_network():
    cluster = DeviceCluster()
    node, _ = cluster.group(nodes=2)
    cluster.publish("", pool(gpus(1)))
    cluster.running(cluster.claiming(ONE), node, 0, pool="network")

    assert cluster.drain_objection(node) is None


def test_a_node_with_devices_is_as_full_as_its_devices_are():
    cluster = DeviceCluster()
    [whole], [shared] = cluster.gpu_group("a", EIGHT, 1), cluster.gpu_group("b", SHAREABLE, 1)
    cluster.pods(shape(60), on=whole)
    cluster.running(cluster.claiming(asking(exactly(2))), whole, 0, 1)
    cluster.running(cluster.claiming(ONE), shared, 0, consumed=milli(memory=4))

    infos = Snapshot().refresh(cluster.state).node_infos
    assert [infos[node].utilization() for node in (whole, shared)] == [0.25, 0.2]


@pytest.mark.parametrize(("cpu", "goes"), [(3, False), (1, True)])
def test_devices_other_than_gpus_do_not_make_a_busy_node_seem_idle(cpu, goes):
    cluster = DeviceCluster()
    node, other = cluster.gpu_group("a", replace(pool(gpus(1)), driver="dra.net"), 2, cpu=4)
    cluster.pods(shape(cpu), on=node)
    cluster.pods(shape(0.5, controller=""), on=other)

    cluster.wait(minutes(25))
    assert cluster.removed() == [node] * goes


@pytest.mark.parametrize("test", ["it.model != '{}'", "isURL('{}')"])
def test_a_decision_compiles_only_the_selectors_that_it_has_steps_for(test, monkeypatch):
    compiled, compile_ = [], selectors._compile
    monkeypatch.setattr(selectors, "_compile", lambda text: compiled.append(text) or compile_(text))
    cluster = DeviceCluster(check_cold=False, steps=StepBudget(3000, 1000, 1000, 1000))
    cluster.gpu_group("a", EIGHT)
    cluster.settle()
    for number in range(100):
        cluster.pods(cluster.claiming(asking(exactly(1, test.format(number)))))

    cluster.decide()
    assert 0 < len(compiled) < 20


def test_selectors_that_would_take_too_long_to_compile_set_their_pod_aside():
    cluster = DeviceCluster()
    cluster.gpu_group("a", EIGHT)
    tests = (f"it.model != '{number}{'x' * 10_000}'" for number in range(8))
    cluster.pods(cluster.claiming(asking(exactly(1, *tests))))

    assert verdict(cluster).devices.cause is DeviceCause.TOO_COSTLY


def test_an_extended_resource_is_served_by_a_device_class_or_by_a_device_plugin():
    cluster, pod_shape = DeviceCluster(), shape(extra={"example.com/gpu": 2})
    [node] = cluster.gpu_group("dra", EIGHT, 1, max_size=2)
    cluster.running(cluster.claiming(asking(exactly(3))), node, 0, 1, 2)
    cluster.pods(pod_shape, on=node)
    cluster.pods(pod_shape, 8)
    assert verdict(cluster).rejections[0].reason.filter is Filter.UNDECLARED

    cluster.change("device_classes", "gpu", extended_resource="example.com/gpu")
    assert cluster.floors() == {"dra": 2}
    cluster.group("plugin", extra={"example.com/gpu": 2})
    cluster.wait(minutes(1))
    assert cluster.floors() == {"dra": 2, "plugin": 3}


def test_hints_name_only_as_many_pods_as_a_starting_node_will_have_devices_for():
    cluster = DeviceCluster()
    cluster.append(NominationRightChecked(True))
    cluster.gpu_group("a", pool(gpus(4)))
    small, large = (cluster.pods(cluster.claiming(asking(exactly(n))), 2) for n in (1, 3))
    cluster.settle()
    cluster.resize()
    node = cluster.join(cluster.machine())

    cluster.settle()
    hinted = set(cluster.state.hints.nodes[node].pods)
    assert len(hinted & set(small)) == len(hinted & set(large)) == 1


def test_a_group_whose_node_lacks_the_declared_devices_is_not_grown_again():
    cluster = DeviceCluster()
    cluster.gpu_group("a", EIGHT)
    cluster.pods(cluster.claiming(asking(exactly(1, A))))
    cluster.settle()
    cluster.resize()
    cluster.publish(cluster.join(cluster.machine()), pool(gpus(8, model="b")))

    cluster.wait(minutes(3))
    assert cluster.floors() == {"a": 1}


@pytest.mark.parametrize(("devices", "moves"), [(4, 1), (3, 0)])
def test_a_cheaper_node_replaces_a_dear_one_only_if_it_has_the_devices(devices, moves):
    cluster = DeviceCluster(scale_down_delay_after_add=minutes(0))
    [node] = cluster.gpu_group("dear", EIGHT, 1, tags={"price": "3", **move_builders.ON})
    cluster.gpu_group("cheap", pool(gpus(devices)), tags={"price": "2", **move_builders.ON})
    for first in (0, 2):
        cluster.running(cluster.claiming(asking(exactly(2))), node, first, first + 1)

    assert len(move_builders.plans(cluster)) == moves
