import pytest

from events.observations import ViewConfirmed, WatcherStarted
from tests.unit.builders import NOON, SOURCES, Cluster, minutes, seconds


@pytest.mark.parametrize(("age", "fresh"), [(0, True), (29, True), (30, False), (-60, False)])
def test_a_view_is_fresh_for_thirty_seconds(age, fresh):
    assert Cluster().state.view.is_fresh(NOON + seconds(age)) is fresh


def test_a_view_is_as_old_as_its_oldest_source():
    cluster = Cluster()
    cluster.append(ViewConfirmed(dict.fromkeys(SOURCES, NOON) | {"pods": NOON - minutes(1)}))

    assert not cluster.state.view.is_fresh(NOON)


def test_an_earlier_watchers_word_does_not_count():
    cluster = Cluster()
    cluster.append(WatcherStarted(SOURCES))

    assert not cluster.state.view.is_fresh(NOON)


@pytest.mark.parametrize(("gap", "broken"), [(119, False), (121, True), (-121, True)])
def test_a_gap_of_over_two_minutes_breaks_the_view(gap, broken):
    cluster = Cluster()
    cluster.now += seconds(gap)
    cluster.confirm()

    assert cluster.state.view.unbroken_since == (cluster.now if broken else NOON)
