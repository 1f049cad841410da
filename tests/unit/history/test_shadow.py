import pytest

from events.entries import Entry
from events.intents import Hold, HoldPlaced
from events.observations import WatcherStarted
from events.state import State
from services.actuator.takeover.handover import fresh_start
from services.actuator.takeover.shadow import follow
from services.common.clock import Clock
from services.history.shadow.report import ShadowTracker
from tests.unit.builders import SOURCES, Cluster, minutes, seconds, shape


class Shadowed(Cluster):
    def __init__(self):
        self.tracker = ShadowTracker(State())
        super().__init__(shadow=True, group_price=("a=1.2", "b=6"))

    def append(self, *events):
        for event in events:
            previous = self.state.token
            super().append(event)
            state = self.state
            self.tracker.see(Entry(state.position, state.token, previous, self.now, "test", event))

    def settle(self):
        self.append(*follow(self.state, Clock(self.now)))
        return super().settle()

    def other_buys(self, group, pod):
        self.change("groups", group, count=self.state.groups[group].count + 1)
        self.bind(pod, self.join(self.machine(group)))

    def other_removes(self, node):
        self.change("groups", "a", count=self.state.groups["a"].count - 1)
        self.drop("machines", node)
        self.drop("nodes", node)

    def rows(self):
        self.wait(seconds(30))
        found = self.tracker.report("test").differences
        return [(each.group, each.outcome, each.change, each.seconds, each.cost) for each in found]


def wishing_for_a_node():
    cluster = Shadowed()
    cluster.group("a")
    cluster.group("b")
    [pod] = cluster.pods()
    cluster.wait(seconds(5))
    assert cluster.floors() == {"a": 1, "b": 0}
    cluster.wait(minutes(30))
    return cluster, pod


def outcomes(cluster):
    return [row[:3] for row in cluster.rows()]


@pytest.mark.parametrize("holds", [(), (Hold("paused"),)])
def test_a_handover_drops_what_was_only_wished_and_keeps_a_hold(holds):
    cluster, _ = wishing_for_a_node()
    cluster.append(*(HoldPlaced("a", hold) for hold in holds))
    cluster.append(*fresh_start(cluster.state))

    intent = cluster.state.intents["a"]
    assert (intent.floor, tuple(intent.holds.values())) == (0, holds)


def test_the_same_purchase_later_is_a_lead_with_its_cost():
    cluster, pod = wishing_for_a_node()
    cluster.other_buys("a", pod)

    [(*what, lead_s, cost)] = cluster.rows()

    assert what == ["a", "tidemark_first", 1]
    assert 1800 <= lead_s <= 1805
    assert round(cost, 2) == 0.6


def test_a_purchase_from_another_group_ends_the_wish_and_both_prices_show():
    cluster, pod = wishing_for_a_node()
    cluster.other_buys("b", pod)

    assert outcomes(cluster) == [("a", "only_tidemark", 1), ("b", "only_other", 1)]
    totals = cluster.tracker.report("test").purchases
    assert (totals.only_tidemark_hourly_cost, totals.only_other_hourly_cost) == (1.2, 6)


def test_a_wish_ends_with_its_pods():
    cluster, pod = wishing_for_a_node()
    cluster.drop("pods", pod)

    assert outcomes(cluster) == [("a", "only_tidemark", 1)]


def test_what_changed_while_the_shadow_was_down_is_no_disagreement():
    cluster, pod = wishing_for_a_node()
    cluster.append(WatcherStarted(SOURCES))
    cluster.other_buys("b", pod)
    cluster.confirm()

    assert outcomes(cluster) == [("a", "open", 1)]


def test_removals_are_wished_past_the_parallelism_and_each_keeps_its_own_time():
    cluster = Shadowed()
    first, second, *_ = cluster.group("a", nodes=12)
    cluster.wait(minutes(40))
    cluster.other_removes(first)
    cluster.wait(minutes(30))
    cluster.pods(shape(3), on=second)

    assert sorted(cluster.rows()) == [
        ("a", "only_tidemark", -1, 3600, -1.2),
        ("a", "open", -10, 3630, -12.1),
        ("a", "tidemark_first", -1, 1800, -0.6),
    ]


def test_a_node_that_tidemark_was_still_timing_is_no_disagreement():
    cluster = Shadowed()
    [node] = cluster.group("a", nodes=1)
    cluster.wait(minutes(5))
    cluster.other_removes(node)

    assert outcomes(cluster) == [("a", "other_first", -1)]
