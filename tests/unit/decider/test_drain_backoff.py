"""A drain after which the group must grow back is not repeated for ever."""

import pytest

from events.cluster import PodPhase
from events.groups import Veto, VetoKind
from events.intents import FloorRaised
from events.moves import MoveFailure
from events.outcomes import RemovalAborted, Vetoed
from events.reasons import Need, Needed, NodesInterrupted, PodsPending
from services.disruption.backoffs import drain_backoff_ends_at
from services.history.why import inquire, why_node
from tests.unit.builders import minutes, resources, seconds, shape
from tests.unit.decider.move_builders import ON, aged, carry_out, deliver, plans
from tests.unit.history.logs import Diary

BY_SCALE_DOWN = {"cpu": 1, "tags": {}}
HASTY = {"move-cooldown": "1s", "move-after": "1m", "move-only-ready-pods": "true"}
BY_A_MOVE = {"cpu": 3, "tags": ON | HASTY}


class Seesaw(Diary):
    """A group of one node, whose one pod would fit on a node outside it."""

    def __init__(self, cpu, tags):
        super().__init__(scale_down_delay_after_add=minutes(0))
        self.shape = shape(cpu)
        [self.last] = self.group("a", 1, tags=tags)
        [self.pod] = self.pods(self.shape, on=self.last)
        self.node("spare", allocatable=resources(4, pods=110))

    def minutes_to_next_drain(self):
        for waited in range(5, 200, 5):
            self.wait(minutes(5))
            if any(removal.stage == 0 for removal in self.state.removals()):
                return waited
        return None

    def drain_and_grow_back(self, pending):
        carry_out(self, onto="spare")
        self.settle()
        self.append(FloorRaised("a", 0, 1, (PodsPending(pending),)))
        self.resize("a")
        self.last = self.join(self.machine("a"))
        self.bind(self.pod, self.last)

    def waits(self, *purchases):
        self.minutes_to_next_drain()
        waited = []
        for pending in purchases:
            self.drain_and_grow_back(pending)
            waited.append(self.minutes_to_next_drain())
        return waited


@pytest.mark.parametrize(("how", "usual"), [(BY_SCALE_DOWN, 10), (BY_A_MOVE, 5)])
def test_each_stranding_in_a_row_after_the_first_doubles_the_rest(how, usual):
    cluster = Seesaw(**how)
    own, others = {cluster.shape.name: 1}, {shape(2).name: 1}

    waits = cluster.waits(own, own, own, own, others, own)

    assert [wait - usual for wait in waits] == [0, 20, 40, 80, 0, 0]


def test_a_purchase_for_more_pods_than_were_evicted_is_new_demand():
    cluster = Seesaw(**BY_SCALE_DOWN)

    assert cluster.waits(*[{cluster.shape.name: 2}] * 3) == [10, 10, 10]


async def test_a_resting_group_says_until_when_and_still_sheds_empty_nodes():
    cluster = Seesaw(**BY_SCALE_DOWN)
    own = {cluster.shape.name: 1}
    cluster.waits(own)
    cluster.drain_and_grow_back(own)
    cluster.settle()

    assert cluster.state.verdicts.kept[cluster.last] == Needed(Need.RESTING)
    answer = await why_node(await inquire(cluster.log(), None), cluster.last)
    assert "The group rests until 2030-01-01 12:40:00 UTC (in 20m)." in answer.sentences

    cluster.bind(cluster.pod, "spare")
    assert cluster.minutes_to_next_drain() == 10


@pytest.mark.parametrize(
    ("node", "priority", "phase"),
    [
        ({"ready": False}, 0, PodPhase.BOUND),
        ({}, -100, PodPhase.BOUND),
        ({}, 0, PodPhase.TERMINATING),
    ],
)
def test_a_node_that_may_go_during_a_rest_does_not_end_it(node, priority, phase):
    cluster = Seesaw(**BY_SCALE_DOWN)
    own = {cluster.shape.name: 1}
    cluster.waits(own, own, own)
    cluster.drain_and_grow_back(own)
    until = drain_backoff_ends_at(cluster.state, "a")
    cluster.append(FloorRaised("a", 1, 2, ()))
    other = deliver(cluster, "a")
    [pod] = cluster.pods(shape(0.2, priority=priority), on=other)
    cluster.change("pods", pod, phase=phase)
    cluster.wait(minutes(1))
    cluster.change("nodes", other, **node)

    cluster.minutes_to_next_drain()

    assert carry_out(cluster, onto="spare").node == other
    assert cluster.now < until == drain_backoff_ends_at(cluster.state, "a")


def test_a_drain_that_is_vetoed_does_not_end_the_series():
    cluster = Seesaw(**BY_SCALE_DOWN)
    cluster.waits({cluster.shape.name: 1})
    [removal] = [each for each in cluster.state.removals() if each.stage == 0]
    cluster.append(RemovalAborted("a", removal.request.id, Vetoed(Veto(VetoKind.SETTLING, ""))))
    cluster.wait(seconds(5))

    cluster.drain_and_grow_back({cluster.shape.name: 1})

    assert drain_backoff_ends_at(cluster.state, "a") == cluster.now + minutes(20)


@pytest.mark.parametrize(
    ("bought_after", "made_after", "other_reasons", "is_blamed"),
    [
        (0, 0, (), True),
        (30, 0, (), True),
        (30, 30, (), False),
        (30, -30, (), False),
        (0, 0, (NodesInterrupted(("spare",)),), False),
    ],
)
def test_a_drain_is_blamed_only_for_pods_that_it_may_have_made(
    bought_after, made_after, other_reasons, is_blamed
):
    cluster = Seesaw(**BY_SCALE_DOWN)
    cluster.minutes_to_next_drain()
    carry_out(cluster, onto="spare")
    pending = PodsPending({cluster.shape.name: 1}, newest=cluster.now + minutes(made_after))
    cluster.now += minutes(bought_after)

    cluster.append(FloorRaised("a", 0, 1, (*other_reasons, pending)))

    assert ("a" in cluster.state.drain_history.series) == is_blamed


def test_a_move_drains_no_more_nodes_once_their_group_rests():
    cluster, pods = aged(), shape(3)
    for node in cluster.group("a", 4, tags=ON | {"price": "1"}):
        cluster.pods(pods, on=node)
    cluster.group("big", cpu=16, tags={"price": "3.1"}, max_size=1)
    [plan] = plans(cluster)
    new = deliver(cluster, "big")

    for _ in range(2):
        cluster.wait(seconds(20))
        carry_out(cluster, onto=new)
        floor = cluster.state.intents["a"].floor
        cluster.append(FloorRaised("a", floor, floor + 1, (PodsPending({pods.name: 1}),)))
        cluster.resize("a")
    cluster.wait(seconds(20))

    [move] = cluster.state.verdicts.moves.past
    assert (len(plan.nodes), len(move.requested), move.end.setback) == (
        4,
        2,
        MoveFailure.NOT_ALLOWED,
    )
