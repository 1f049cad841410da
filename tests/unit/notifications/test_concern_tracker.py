import random
from collections import Counter

import pytest

from events import notifications
from events.concerns import Concern
from events.concerns import ConcernKind as Kind
from events.notifications import ConcernRaised, NotificationsSent, NotificationsSwitched
from events.orders import PauseLifted
from services.app.notifications.concern_tracker import ConcernTracker
from tests.unit.builders import Cluster, minutes, reloaded

CONTEST = Concern(Kind.GROUP_CONTESTED, "a", "It is contested.")


class Watch:
    """Reviews once a minute, and keeps the minute and the kind of all that is said."""

    def __init__(self):
        self.cluster, self.minute, self.said = Cluster(), 0, []
        self.cluster.append(NotificationsSwitched(True))
        self.restart()

    def restart(self):
        self.cluster.state = reloaded(self.cluster.state)
        self.tracker = ConcernTracker(self.cluster.now)

    def run(self, length, *present):
        cluster = self.cluster
        for _ in range(length):
            events = self.tracker.review(list(present), cluster.state.notifications, cluster.now)
            cluster.append(*events)
            self.said += [(self.minute, isinstance(e, ConcernRaised), e.concern) for e in events]
            cluster.now, self.minute = cluster.now + minutes(1), self.minute + 1


def test_a_concern_is_raised_once_it_has_lasted_and_cleared_once_it_has_stayed_away():
    watch = Watch()
    watch.run(1, CONTEST)
    watch.run(9)
    watch.run(10, CONTEST)
    watch.restart()
    watch.run(10, Concern(CONTEST.kind, "a", "Other words."))
    watch.run(30)

    assert watch.said == [(11, True, CONTEST), (34, False, CONTEST)]


@pytest.mark.parametrize(("on", "off"), [(1, 1), (2, 6), (10, 25), (30, 90)])
def test_a_cause_that_flaps_all_day_is_told_but_only_a_few_times(on, off):
    watch = Watch()
    while watch.minute < 24 * 60:
        watch.run(on, CONTEST)
        watch.run(off)

    assert 1 <= len(watch.said) <= 7
    assert watch.said[-1][1]


def test_a_crowd_at_the_first_start_is_six_notifications_and_brings_no_more_as_it_thins():
    watch = Watch()
    crowd = [Concern(Kind.SETTING_MALFORMED, f"group-{n}", "Bad.") for n in range(200)]
    watch.run(10, *crowd)
    assert len(watch.said) == 6
    assert "group-5, group-6" in watch.said[-1][2].summary

    watch.run(10, *crowd[100:])
    watch.run(10)

    assert Counter(raised for _, raised, _ in watch.said) == {True: 6, False: 6}


@pytest.mark.parametrize("seed", range(5))
def test_each_concern_is_raised_and_cleared_by_turns_and_none_is_left_raised(seed):
    rng, watch = random.Random(seed), Watch()
    every = [Concern(kind, str(n), "") for kind in rng.sample(list(Kind), 2) for n in range(8)]
    for _ in range(15):
        watch.run(rng.choice([1, 4, 40]), *rng.sample(every, rng.randrange(len(every))))
        if rng.random() < 0.3:
            watch.restart()
    watch.run(330)

    for key in {concern.key for _, _, concern in watch.said}:
        turns = [raised for _, raised, concern in watch.said if concern.key == key]
        assert turns == [True, False] * (len(turns) // 2)


def test_the_outbox_has_nothing_from_before_the_webhook_and_is_bounded(monkeypatch):
    monkeypatch.setattr(notifications, "MOST_WAITING", 2)
    cluster = Cluster()
    cluster.append(PauseLifted("old"), NotificationsSwitched(True), *map(PauseLifted, "abc"))
    told = cluster.state.notifications
    assert ([each.event.group for each in told.outbox], told.lost) == (["b", "c"], 1)

    cluster.append(NotificationsSent((told.outbox[1].id,)))

    assert [each.event.group for each in reloaded(cluster.state).notifications.outbox] == ["b"]
