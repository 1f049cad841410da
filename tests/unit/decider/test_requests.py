"""ProvisioningRequests: room for all of a request's pods or for none, kept until they come."""

import random

import pytest

from events.apis import ApiStatus, OptionalApi
from events.groups import MachinePhase
from events.intents import ClaimKind, FloorRaised, LogRewound
from events.observations import NamedShape
from events.provisioning_requests import (
    MOST_PODS,
    MOST_PODS_WITH_RULES,
    Ending,
    PodSet,
    PodTemplate,
    PodTemplatesChanged,
    ProvisioningClass,
    ProvisioningRequest,
    ProvisioningRequestsChanged,
    RequestDeferred,
)
from events.reasons import Closed, Closure, LaunchFailed, Need, Needed, NoRoom, TimedOut
from events.settings import Settings, SettingsChanged
from events.shapes import Taint, Unmodelled
from services.actuator.requests.conditions import conditions_of
from services.common.clock import Clock
from tests.unit.builders import HOST, ZONE, minutes, near, of_kind, seconds, selector, shape
from tests.unit.claims import DeviceCluster, asking, exactly, gpus, pool
from tests.unit.decider.test_gangs import zonal_groups

CHECK = ProvisioningClass.CHECK_CAPACITY
TRAIN = "default/train"
WORKER = shape(3, app="train", controller="")
CONSUMER = shape(3, app="train", controller="Job", provisioning_request=TRAIN)


class Requests(DeviceCluster):
    def __init__(self, **settings):
        super().__init__(enable_provisioning_requests=True, **settings)
        self.put("apis", OptionalApi("pod_templates", ApiStatus.SERVED, "v1"))

    def ask(self, *pod_sets, name=TRAIN, kind=ProvisioningClass.ATOMIC_SCALE_UP, **fields):
        """Each pod set is a number of workers, or a shape and a number."""
        sets = []
        for number, each in enumerate(pod_sets):
            pod, count = each if isinstance(each, tuple) else (WORKER, each)
            sets.append(PodSet(f"{name}-{number}", count))
            if pod:
                template = PodTemplate(sets[-1].template, NamedShape(pod.name, pod))
                self.append(PodTemplatesChanged((template,)))
        request = ProvisioningRequest(
            name, fields.pop("uid", "u"), self.now, kind, tuple(sets), **fields
        )
        self.append(ProvisioningRequestsChanged((request,)))
        return self.settle()

    def withdraw(self, name=TRAIN):
        self.append(ProvisioningRequestsChanged(gone=(name,)))

    def deliver(self, machines, group="a", **fields):
        self.resize(group)
        return [self.join(self.machine(group), **fields) for _ in range(machines)]

    def fail(self, group="a"):
        return self.machine(group, phase=MachinePhase.FAILED, failure="sold out")

    def life(self, name=TRAIN):
        self.settle()
        return self.state.request_lives.of[name]

    def claimed(self):
        self.settle()
        return {name: each.claimed for name, each in self.state.intents.items() if each.claimed}

    def says(self, name=TRAIN):
        """The reasons of the true conditions, by type."""
        life, request = self.life(name), self.state.provisioning_requests[name]
        found = conditions_of(self.state, request, life, Clock(self.now))
        return {c.type: c.reason for c in found if c.status == "True" and c.type != "Accepted"}


def provisioned(pods=2, **settings):
    cluster = Requests(**settings)
    cluster.group()
    cluster.ask(pods)
    nodes = cluster.deliver(pods)
    assert cluster.says() == {"Provisioned": "CapacityIsProvisioned"}
    return cluster, nodes


def test_a_request_is_a_claim_and_is_provisioned_only_once_its_last_node_is_ready():
    cluster = Requests()
    cluster.group()
    cluster.ask(4)

    [claim] = cluster.state.intents["a"].claims.values()
    assert (claim.kind, claim.size, claim.owner) == (ClaimKind.REQUEST, 4, TRAIN)
    cluster.deliver(3)
    last = cluster.join(cluster.machine(), ready=False)
    cluster.wait(minutes(12))
    assert (cluster.says(), cluster.removed(), cluster.claimed()) == ({}, [], {"a": 4})

    cluster.change("nodes", last, ready=True)
    assert cluster.says() == {"Provisioned": "CapacityIsProvisioned"}
    assert cluster.floors() == {"a": 0}


def test_pods_that_the_scheduler_never_places_delay_a_request_only_for_a_minute():
    cluster = Requests()
    cluster.group()
    cluster.pods(shape(3, app="stuck"))
    cluster.settle()
    [unused] = cluster.deliver(1)
    cluster.wait(minutes(2))
    cluster.pods(shape(3, app="other"), on=unused)
    cluster.ask(2)

    cluster.deliver(2)
    assert cluster.says() == {}

    cluster.wait(seconds(61))
    assert cluster.says() == {"Provisioned": "CapacityIsProvisioned"}


def test_nothing_is_bought_for_a_request_that_cannot_be_whole_and_it_is_tried_ever_less_often():
    cluster = Requests()
    cluster.group(max_size=3)

    tries = of_kind([*cluster.ask(4), *cluster.wait(minutes(26))], RequestDeferred)

    assert [each.retry_after for each in tries] == list(map(minutes, (1, 2, 4, 8, 10, 10)))
    assert (tries[0].missing, tries[0].rejections[0].reason) == (1, Closed(Closure.AT_MAXIMUM))
    assert cluster.state.intents["a"].desired == 0
    cluster.change("groups", "a", max_size=4)
    cluster.wait(minutes(10))
    assert cluster.claimed() == {"a": 4}


def test_one_group_that_holds_all_workers_is_preferred_to_a_cheaper_mix():
    cluster = Requests()
    cluster.group("cheap", max_size=3)
    cluster.group("dear", cpu=5)
    cluster.ask(4)
    assert cluster.claimed() == {"dear": 4}


def test_groups_are_mixed_when_none_can_hold_the_whole():
    cluster = Requests()
    cluster.group("a", max_size=3)
    cluster.group("b", max_size=3, cpu=5)
    cluster.group("c")
    in_a_or_b = shape(3, node_terms=(selector(group="a"), selector(group="b")))
    cluster.ask((in_a_or_b, 4), (shape(1, node_selector=selector(group="c")), 1))
    assert cluster.claimed() == {"a": 3, "b": 1, "c": 1}


def test_workers_that_must_share_a_zone_get_one_that_can_hold_them():
    cluster = Requests()
    zonal_groups(cluster)
    cluster.ask((shape(3, app="train", affinity=near(ZONE, app="train")), 4))
    assert cluster.claimed() == {"y": 4}
    cluster.deliver(4, "y")
    assert "Provisioned" in cluster.says()


def test_a_request_with_device_claims_gets_nodes_by_their_devices():
    cluster = Requests()
    cluster.gpu_group("gpu", pool(gpus(8)))
    cluster.ask((cluster.claiming(asking(exactly(4))), 5))
    assert cluster.claimed() == {"gpu": 3}


def test_a_part_is_given_back_at_once_and_the_next_group_is_asked_for_the_whole():
    cluster = Requests()
    cluster.group("a")
    cluster.group("b", cpu=5)
    cluster.ask(4)
    came, failed = cluster.deliver(2), cluster.fail()

    assert cluster.claimed() == {"b": 4}
    assert cluster.life().setback.cause == LaunchFailed("sold out")
    assert cluster.state.intents["a"].desired == 3
    assert sorted(cluster.removed()) == sorted([*came, failed])
    cluster.deliver(4, "b")
    assert "Provisioned" in cluster.says()


def test_a_given_back_node_that_has_taken_a_pod_is_not_hurried():
    cluster = Requests()
    cluster.group("a")
    cluster.node("other", allocatable={"cpu": 1000, "pods": 10})
    cluster.ask(3)
    [node] = cluster.deliver(1)
    cluster.pods(shape(0.5), on=node)
    failed = cluster.fail()
    assert cluster.removed() == [failed]
    assert node in cluster.state.verdicts.unneeded_since


def test_after_a_stock_out_the_only_group_is_tried_again_once_its_back_off_ends():
    cluster = Requests()
    cluster.group()
    cluster.ask(2)
    cluster.resize(refusal="sold out")

    assert (cluster.claimed(), cluster.says(), cluster.floors()) == ({}, {}, {"a": 0})
    cluster.wait(minutes(7))
    assert cluster.claimed() == {"a": 2}


def test_machines_that_never_come_are_given_up():
    cluster = Requests()
    cluster.group()
    cluster.ask(2)
    cluster.resize()
    cluster.wait(minutes(15))
    assert (cluster.claimed(), cluster.life().setback.cause) == ({}, TimedOut())


def test_valid_until_seconds_ends_the_retries_and_not_a_try_that_is_under_way():
    cluster = Requests()
    cluster.group()
    cluster.ask(2, valid_for=seconds(30))
    cluster.wait(minutes(2))
    assert cluster.claimed() == {"a": 2}

    cluster.resize(refusal="sold out")
    assert cluster.says() == {"Failed": "Expired"}


def test_machines_that_are_not_as_declared_are_not_added_without_end():
    cluster = Requests()
    cluster.group()
    cluster.ask(1)
    for _ in range(5):
        wanted = cluster.claimed().get("a", 0) - len(cluster.state.machines)
        cluster.deliver(wanted, cordoned=True)
        cluster.wait(seconds(5))
    assert len(cluster.state.machines) == 3
    assert (cluster.claimed(), cluster.life().setback.groups) == ({}, ("a",))


def test_other_pods_get_their_own_nodes_beside_a_request_s_coming_or_booked_ones():
    cluster = Requests()
    cluster.group()
    cluster.ask(2)
    cluster.pods(shape(3))
    assert cluster.floors() == {"a": 1}

    booked, _ = provisioned()
    booked.pods(shape(1, app="small"))
    assert booked.floors() == {"a": 0}
    booked.pods(shape(3))
    assert booked.floors() == {"a": 1}


def test_room_that_a_pod_takes_meanwhile_is_made_up_for():
    cluster = Requests()
    cluster.group()
    cluster.ask(2)
    first, _ = cluster.deliver(2)
    cluster.pods(shape(3), on=first)

    assert (cluster.claimed(), cluster.says()) == ({"a": 3}, {})
    cluster.deliver(1)
    assert "Provisioned" in cluster.says()


def test_two_requests_never_share_room_and_the_older_is_served_first():
    cluster = Requests()
    cluster.group()
    cluster.ask(3)
    cluster.ask(1, name="default/late")
    assert cluster.claimed() == {"a": 4}

    cluster.deliver(2)
    assert cluster.says() == cluster.says("default/late") == {}
    cluster.deliver(1)
    assert ("Provisioned" in cluster.says(), cluster.says("default/late")) == (True, {})
    cluster.deliver(1)
    assert not set(cluster.life().nodes) & set(cluster.life("default/late").nodes)


def test_a_booking_that_ends_calls_off_no_machine_of_a_later_request():
    cluster, nodes = provisioned()
    cluster.ask(2, name="default/late")
    for node in nodes:
        cluster.pods(CONSUMER, on=node)

    assert cluster.life().ended.why is Ending.CONSUMED
    assert (cluster.floors(), cluster.life("default/late").attempt.buys) == ({"a": 2}, {"a": 2})


def test_a_request_that_fits_only_as_it_was_planned_waits_for_the_node_that_is_coming():
    cluster = Requests()
    cluster.group("a", nodes=1, max_size=1)
    cluster.group("b", min_size=1)
    cluster.pods(shape(2, app="other"))
    cluster.settle()

    cluster.ask((shape(3), 1), (shape(2, node_selector=selector(group="a")), 1))

    assert (cluster.claimed(), cluster.life().setback) == ({}, None)


def test_a_request_that_loses_another_s_coming_node_waits_for_its_next_try():
    cluster = Requests()
    cluster.group(min_size=1, max_size=1)
    cluster.settle()
    cluster.ask(1)
    cluster.resize(refusal="sold out")

    life = cluster.life()
    assert (life.setback.groups, life.retry_at) == ((), cluster.now + minutes(1))


def test_requests_wait_while_as_much_is_booked_as_a_decision_can_place(monkeypatch):
    monkeypatch.setattr("services.decider.requests.planner.MOST_BOOKED_WEIGHT", 13)
    cluster = Requests()
    cluster.group()
    apart = shape(anti_affinity=near(HOST, app="web")), 3
    cluster.ask(apart)
    cluster.ask(apart, name="default/late")
    cluster.ask(1, name="default/plain")
    holding = [name for name, life in cluster.state.request_lives.of.items() if life.holds_room]
    assert holding == [TRAIN, "default/plain"]

    cluster.withdraw()
    assert cluster.life("default/late").holds_room


def test_booked_nodes_stay_for_ten_minutes_and_are_then_ordinary():
    cluster, nodes = provisioned(scale_down_unneeded_time=minutes(1))
    cluster.wait(minutes(9))
    assert cluster.state.verdicts.kept == dict.fromkeys(nodes, Needed(Need.BOOKED, TRAIN))

    cluster.wait(minutes(2))
    assert cluster.says()["BookingExpired"] == "CapacityReservationTimeExpired"
    assert (cluster.claimed(), sorted(cluster.removed())) == ({}, nodes)


def test_no_drain_counts_on_booked_room():
    cluster = Requests()
    _, busy = cluster.group(nodes=2)
    [pod] = cluster.pods(shape(2), on=busy)
    assert cluster.drain_objection(busy) is None

    cluster.ask(1, kind=CHECK)
    assert cluster.drain_objection(busy) == NoRoom(pod)


def test_consumers_are_not_bought_for_twice_and_end_the_claim_once_all_have_nodes():
    cluster = Requests()
    cluster.group()
    pods = cluster.pods(CONSUMER, 2)
    assert cluster.floors() == {"a": 0}
    cluster.ask(2)
    nodes = cluster.deliver(2)
    cluster.settle()
    cluster.bind(pods[0], nodes[1])

    assert not of_kind(cluster.wait(minutes(5)), FloorRaised)
    assert cluster.claimed() == {"a": 2}
    cluster.bind(pods[1], nodes[0])
    assert (cluster.life().ended.why, cluster.floors()) == (Ending.CONSUMED, {"a": 2})
    assert cluster.says() == {"Provisioned": "CapacityIsProvisioned"}

    cluster.pods(CONSUMER)
    assert cluster.floors() == {"a": 3}


def test_a_consumer_gets_nothing_if_its_request_failed_and_a_node_if_there_is_none():
    cluster = Requests()
    cluster.group(max_size=1)
    cluster.ask(2, valid_for=seconds(0))
    cluster.pods(CONSUMER, 2)
    cluster.wait(minutes(20))
    assert (cluster.says(), cluster.floors()) == ({"Failed": "Expired"}, {"a": 0})

    cluster.withdraw()
    assert cluster.floors() == {"a": 1}


def test_a_booking_whose_room_is_taken_ends_and_its_pods_get_what_they_lack():
    cluster, nodes = provisioned()
    cluster.pods(CONSUMER, 2)
    cluster.pods(shape(3), on=nodes[0])
    assert cluster.says()["BookingExpired"] == "CapacityIsLost"
    assert cluster.floors() == {"a": 3}


@pytest.mark.parametrize(
    ("pods", "fields", "says"),
    [
        (2, {}, {"Provisioned": "CapacityIsFound"}),
        (3, {}, {}),
        (3, {"no_retry": True}, {"Failed": "CapacityIsNotFound"}),
    ],
)
def test_check_capacity_counts_ready_nodes_only_and_buys_nothing(pods, fields, says):
    cluster = Requests()
    cluster.group(nodes=2, min_size=3)
    cluster.ask(pods, kind=CHECK, **fields)
    assert (cluster.says(), cluster.claimed(), cluster.floors()) == (says, {}, {"a": 3})


def test_a_stale_view_gets_a_request_machines_and_no_answer():
    cluster = Requests()
    cluster.group(nodes=2)
    cluster.settle()
    cluster.now += minutes(1)
    cluster.ask(1)
    cluster.ask(1, name="default/check", kind=CHECK, no_retry=True)
    cluster.ask(2, name="default/large")
    assert (cluster.says(), cluster.says("default/check"), cluster.claimed()) == ({}, {}, {"a": 1})

    cluster.confirm()
    assert "Provisioned" in cluster.says()


@pytest.mark.parametrize(
    ("pod_set", "why"),
    [
        ((None, 1), Ending.NO_TEMPLATE),
        ((shape(unmodelled=(Unmodelled.INLINE_DISK,)), 1), Ending.UNMODELLED),
        (MOST_PODS + 1, Ending.TOO_LARGE),
        ((shape(anti_affinity=near(HOST, app="web")), MOST_PODS_WITH_RULES + 1), Ending.TOO_LARGE),
    ],
)
def test_a_request_that_cannot_be_read_fails_and_stops_no_other(pod_set, why):
    cluster = Requests()
    cluster.group()
    cluster.ask(pod_set)
    cluster.ask(1, name="default/good")
    assert cluster.claimed() == {"a": 1}
    cluster.wait(minutes(1))
    assert (cluster.life().ended.why, cluster.says()) == (why, {"Failed": "FailedToCreatePods"})


def test_a_template_is_not_called_missing_while_templates_cannot_be_read():
    cluster = Requests()
    cluster.put("apis", OptionalApi("pod_templates", ApiStatus.FORBIDDEN))
    cluster.ask((None, 1))
    cluster.wait(minutes(5))
    assert cluster.says() == {}


@pytest.mark.parametrize(
    ("settings", "fields", "is_served"),
    [
        ({}, {"kind": ProvisioningClass.OTHER}, False),
        ({}, {"kind": CHECK, "processor": "x"}, False),
        ({}, {"has_failed": True}, False),
        ({"shadow": True}, {}, False),
        ({"check_capacity_processor_instance": "x"}, {}, False),
        ({"check_capacity_processor_instance": "x"}, {"kind": CHECK, "processor": "x"}, True),
    ],
)
def test_only_open_requests_that_are_addressed_to_tidemark_are_served(settings, fields, is_served):
    cluster = Requests(**settings)
    cluster.ask(1, **fields)
    assert (TRAIN in cluster.state.request_lives.of) == is_served


@pytest.mark.parametrize(
    "end",
    [
        Requests.withdraw,
        lambda cluster: cluster.append(SettingsChanged(Settings())),
        lambda cluster: cluster.ask(1, uid="another", kind=ProvisioningClass.OTHER),
        lambda cluster: cluster.ask(3, has_failed=True),
    ],
)
def test_a_request_that_is_called_off_asks_for_no_more_machines(end):
    cluster = Requests()
    cluster.group()
    cluster.ask(3)
    cluster.deliver(1)
    end(cluster)
    assert (cluster.claimed(), cluster.floors()) == ({}, {"a": 1})


def test_a_request_that_was_provisioned_before_the_log_keeps_the_rest_of_its_booking():
    cluster = Requests()
    nodes = cluster.group(nodes=2)
    cluster.ask(2, provisioned_at=cluster.now - minutes(8))
    assert (sorted(cluster.life().nodes), cluster.claimed()) == (nodes, {})
    cluster.wait(minutes(2))
    assert cluster.life().ended.why is Ending.BOOKING_EXPIRED


def test_a_rewind_that_voids_the_claim_buys_nothing_again():
    cluster = Requests()
    cluster.group()
    cluster.ask(2)
    cluster.resize()
    cluster.append(LogRewound(1))
    cluster.confirm()
    assert (cluster.floors(), cluster.claimed()) == ({"a": 2}, {})
    cluster.deliver(2)
    assert "Provisioned" in cluster.says()


@pytest.mark.parametrize("seed", range(15))
def test_delivered_claims_provision_every_planned_request_within_the_room_there_is(seed):
    rng, cluster = random.Random(seed), Requests(check_cold=False)
    for name in "abc":
        taints = (Taint("x"),) * (rng.random() < 0.2)
        cluster.group(name, rng.randint(0, 2), rng.choice([2, 4, 8]), max_size=6, taints=taints)
    names = [f"default/r{number}" for number in range(4)]
    for name in names:
        sets = [(shape(rng.choice([0.5, 1.5, 3])), rng.randint(1, 5)) for _ in range(2)]
        cluster.ask(*sets, name=name)
    for _ in range(12):
        for group, intent in list(cluster.state.intents.items()):
            cluster.deliver(intent.desired - len(cluster.state.machines_in[group]), group)
        cluster.settle()

    state, lives = cluster.state, [cluster.life(name) for name in names]
    assert all(bool(life.provisioned_at) != bool(life.retry_at) for life in lives)
    assert not any(life.ended for life in lives)
    asked = sum(
        each.count * state.pod_templates[each.template].pod.shape.requests["cpu"]
        for name in names
        if cluster.life(name).provisioned_at
        for each in state.provisioning_requests[name].pod_sets
    )
    assert asked <= sum(node.allocatable["cpu"] for node in state.nodes.values() if not node.taints)
    assert all(intent.desired <= 6 for intent in state.intents.values())
