import pytest

from services.sandbox.clusterapi import split
from services.sandbox.clusterapi.split import Counts, Limits

ONE_SURGE = Limits(surge=1, unavailable=0)


def healthy(size):
    return Counts(size, size, size)


@pytest.mark.parametrize(
    ("rolling", "expected"),
    [
        ({}, Limits(1, 0)),
        ({"maxSurge": "25%", "maxUnavailable": "25%"}, Limits(3, 2)),
        ({"maxSurge": 0, "maxUnavailable": 0}, Limits(0, 1)),
    ],
)
def test_surge_rounds_up_and_unavailability_rounds_down(rolling, expected):
    assert split.limits({"rollingUpdate": rolling}, 10) == expected


def test_an_old_set_shrinks_only_once_the_surge_is_available():
    assert split.rolling_update(3, [healthy(3)], Counts(1, 1, 0), ONE_SURGE) == [3, 1]
    assert split.rolling_update(3, [healthy(3)], healthy(1), ONE_SURGE) == [2, 1]


def test_a_deleting_machine_still_takes_up_the_surge():
    assert split.rolling_update(3, [Counts(2, 3, 2, 1)], healthy(1), ONE_SURGE) == [2, 1]


def test_a_decrement_during_a_rollout_lands_in_the_oldest_set():
    assert split.rolling_update(4, [healthy(2), healthy(1)], healthy(2), ONE_SURGE) == [1, 1, 2]


def test_unavailable_replicas_go_before_those_of_an_older_set():
    old = [healthy(2), Counts(2, 2, 1)]

    assert split.rolling_update(3, old, Counts(0, 0, 0), ONE_SURGE) == [2, 1, 0]


def test_on_delete_replaces_only_what_someone_has_deleted():
    assert split.on_delete(3, [healthy(3)], healthy(0)) == [3, 0]
    assert split.on_delete(3, [Counts(3, 3, 2, 1)], healthy(0)) == [2, 0]
    assert split.on_delete(3, [healthy(2)], healthy(0)) == [2, 1]


def test_a_paused_rollout_scales_its_sets_in_proportion():
    assert split.while_paused(11, [healthy(4), healthy(2)], ONE_SURGE) == [8, 4]
    assert split.while_paused(5, [healthy(3), healthy(0)], ONE_SURGE) == [5, 0]
